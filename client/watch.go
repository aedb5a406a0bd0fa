package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client/internal/picture"
)

const (
	verbWatch = "watch matches"
	// longestSilence is three of an allocator's heartbeats. A proxy that is alive can hold a stream that is not.
	longestSilence = 15 * time.Second
	// recapTimeout allows for the allocator's own limit, and for a turn's wait before it.
	recapTimeout = time.Minute
)

// WatchMatches yields the running matches, SYNCED, and then each start, change and end, once. It reconnects by itself,
// through any entry region, and makes up for what it missed. CLUSTER_LOST and CLUSTER_FOUND with no cluster stand for all.
//
// It ends with an *Error when ctx ends, the Client is closed or the request is refused. Events must not be changed.
func (c *Client) WatchMatches(ctx context.Context, request *billetv1.WatchMatchesRequest) iter.Seq2[*billetv1.MatchEvent, error] {
	return func(yield func(*billetv1.MatchEvent, error) bool) {
		w := &watch{Client: c, request: &billetv1.WatchMatchesRequest{}, picture: picture.New(time.Now()), yield: yield}
		proto.Merge(w.request, request)
		w.request.Recap = nil
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.life, cancel)()
		if err := w.run(ctx); !w.left {
			yield(nil, err)
		}
	}
}

// watch is one pass of the iterator. Only its own goroutine uses it.
type watch struct {
	*Client
	request *billetv1.WatchMatchesRequest
	picture *picture.Picture
	yield   func(*billetv1.MatchEvent, error) bool
	// left is set once the user has left the loop.
	left bool
	// overdue fires when a broken stream has taken long to replace, and trouble says what broke it.
	overdue <-chan time.Time
	trouble error
}

// stream is an open call of WatchMatches.
type stream struct {
	grpc.ServerStreamingClient[billetv1.WatchMatchesResponse]
	at    *entry
	conn  *grpc.ClientConn
	first *billetv1.WatchMatchesResponse
	end   context.CancelCauseFunc
}

func (w *watch) run(ctx context.Context) error {
	for pause := time.Duration(0); ; {
		began := time.Now()
		err := w.follow(ctx, pause)
		failure, unopened := errors.AsType[*Error](err)
		switch {
		case w.left:
			return nil
		case w.life.Err() != nil:
			return &Error{verb: verbWatch, stopped: errClosed}
		case unopened && (failure.final || ctx.Err() != nil):
			return failure
		case ctx.Err() != nil:
			return &Error{verb: verbWatch, stopped: ctx.Err()}
		}
		w.trouble = err
		w.picture.Break()
		if unopened || errors.Is(err, errSilent) {
			w.tell(w.picture.Blind(err.Error()))
		} else if w.overdue == nil {
			w.overdue = time.After(w.patience / 2)
		}
		// A stream that lasted is replaced at once. Watchers that are cut off together must not all return together.
		if pause = 0; time.Since(began) < 5*time.Second {
			pause = 100*time.Millisecond + rand.N(400*time.Millisecond)
		}
		if unopened {
			pause += failure.RetryAfter
		}
	}
}

// recapResult is the answer to a picture.Question.
type recapResult struct {
	question picture.Question
	events   []*billetv1.MatchEvent
	err      error
}

// follow opens one stream after a pause, and passes its news on until it breaks. An *Error means that none could be opened.
func (w *watch) follow(ctx context.Context, pause time.Duration) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	opened, messages := make(chan *stream), make(chan *billetv1.WatchMatchesResponse)
	broken, recaps := make(chan error, 1), make(chan recapResult, 1)
	helpers.Go(func() { broken <- w.read(ctx, pause, w.request, opened, messages) })
	var s *stream
	for !w.left {
		select {
		case s = <-opened:
		case err := <-broken:
			return err
		case <-w.overdue:
			w.tell(w.picture.Blind(w.trouble.Error()))
		case message := <-messages:
			w.tell(w.picture.Hear(message.GetEvents(), time.Now()))
		case got := <-recaps:
			if got.err != nil {
				return got.err
			}
			w.tell(w.picture.CatchUp(got.question, got.events, time.Now()))
		}
		if w.picture.Overflows() {
			return errors.New("a cluster's recap is taking too long")
		}
		if w.picture.Connected() {
			w.overdue = nil
		}
		if question, wanted := w.picture.Ask(time.Now()); wanted {
			request, conn := question.Request(w.request), s.conn
			helpers.Go(func() {
				events, err := recap(ctx, conn, request)
				recaps <- recapResult{question, events, err}
			})
		}
	}
	return nil
}

func (w *watch) tell(events []*billetv1.MatchEvent) {
	for _, event := range events {
		w.left = w.left || !w.yield(event, nil)
	}
}

// read opens a stream, and passes on it and then its messages. Time spent waiting for the user does not count as silence.
func (c *Client) read(
	ctx context.Context, pause time.Duration, request *billetv1.WatchMatchesRequest,
	opened chan<- *stream, messages chan<- *billetv1.WatchMatchesResponse,
) error {
	sleep(ctx, pause)
	s, err := c.open(ctx, request)
	if err != nil {
		return err
	}
	defer s.end(nil)
	select {
	case opened <- s:
	case <-ctx.Done():
		return ctx.Err()
	}
	for message := s.first; err == nil; message, err = s.receive(ctx, c.patience) {
		select {
		case messages <- message:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if errors.Is(err, errSilent) {
		s.at.setAside(err.Error())
		return fmt.Errorf("%s: %w", s.at.endpoint, err)
	}
	return fmt.Errorf("%s: %s", s.at.endpoint, status.Convert(err).Message())
}

// open goes round the entry regions like any call, until one sends a first message. The stream then lasts as long as ctx.
func (c *Client) open(ctx context.Context, request *billetv1.WatchMatchesRequest) (*stream, error) {
	s := &stream{}
	opening, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	err := c.do(opening, call{
		verb: verbWatch, reads: true, recent: true,
		linked: func(e *entry, conn *grpc.ClientConn) { s.at, s.conn = e, conn },
		send: func(try context.Context, api billetv1.AllocatorClient, _ grpc.CallOption) (err error) {
			lasting, end := context.WithCancelCause(withTrace(ctx))
			s.end = end
			outlast := context.AfterFunc(try, func() { end(nil) })
			if s.ServerStreamingClient, err = api.WatchMatches(lasting, request); err == nil {
				s.first, err = s.Recv()
			}
			if !outlast() {
				return status.FromContextError(try.Err()).Err()
			}
			if err != nil {
				end(nil)
			}
			return err
		},
	})
	return s, err
}

// receive fails with errSilent if the stream is quiet and its entry region gives no sign of life, or if it stays quiet.
func (s *stream) receive(ctx context.Context, patience time.Duration) (*billetv1.WatchMatchesResponse, error) {
	waiting, cancel := context.WithTimeout(ctx, longestSilence+patience)
	defer cancel()
	silent := make(chan bool, 1)
	watchdog := time.AfterFunc(patience, func() {
		for probe(waiting, s.conn, patience) != codes.DeadlineExceeded && sleep(waiting, patience) {
		}
		dead := !errors.Is(waiting.Err(), context.Canceled)
		if silent <- dead; dead {
			s.end(errSilent)
		}
	})
	message, err := s.Recv()
	if cancel(); !watchdog.Stop() && <-silent {
		return nil, errSilent
	}
	return message, err
}

// recap asks the watch's own entry region what has ended lately, and what runs now.
func recap(ctx context.Context, conn *grpc.ClientConn, request *billetv1.WatchMatchesRequest) (events []*billetv1.MatchEvent, err error) {
	ctx, cancel := context.WithTimeout(ctx, recapTimeout)
	defer cancel()
	answer, err := billetv1.NewAllocatorClient(conn).WatchMatches(ctx, request)
	for err == nil {
		var message *billetv1.WatchMatchesResponse
		message, err = answer.Recv()
		events = append(events, message.GetEvents()...)
	}
	if errors.Is(err, io.EOF) || billetv1.FailureOf(err).GetReason() == billetv1.Failure_NO_POLICY {
		return events, nil
	}
	return nil, fmt.Errorf("asking what was missed: %s", status.Convert(err).Message())
}

// sleep reports whether the pause ended before ctx did.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
