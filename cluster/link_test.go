package cluster_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// link is the network between one pool and the API server.
type link struct {
	next                 http.RoundTripper
	writes, reads, lists atomic.Int64

	mu sync.Mutex
	// faults each take one write, in order. After them, standing takes every write.
	faults   []fault
	standing fault
	passes   chan struct{} // nil until the GameServer watch is frozen; each value lets one event through
	expired  bool
}

// A fault stands between a write and the API server. It may send the write at any time, or never.
type fault func(ctx context.Context, send func() (*http.Response, error)) (*http.Response, error)

var errLost = errors.New("the connection was lost")

func loseReply(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
	commit(send)
	return nil, errLost
}

func loseRequest(context.Context, func() (*http.Response, error)) (*http.Response, error) {
	return nil, errLost
}

// commit sends a write whose sender is no longer listening, and returns its status.
func commit(send func() (*http.Response, error)) int {
	response, err := send()
	if err != nil {
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

func replyWith(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body))}
}

func refuse(code int, message string) fault {
	return func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
		return replyWith(code, `{"kind":"Status","message":"`+message+`"}`), nil
	}
}

// A gate holds one write until it is told what becomes of it.
type gate struct {
	reached chan struct{}
	then    chan fault
}

func (l *link) hold() gate {
	g := gate{reached: make(chan struct{}), then: make(chan fault, 1)}
	l.inject(func(ctx context.Context, send func() (*http.Response, error)) (*http.Response, error) {
		close(g.reached)
		select {
		case then := <-g.then:
			return then(ctx, send)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return g
}

func (g gate) open() {
	g.then <- func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) { return send() }
}

func (l *link) inject(faults ...fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, faults...)
}

func (l *link) always(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.standing = f
}

// freezeWatch holds back GameServer events, so that the pool goes stale.
func (l *link) freezeWatch() (thaw func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	passes := make(chan struct{})
	l.passes = passes
	return func() { close(passes) }
}

func (l *link) deliverEvents(n int) {
	for range n {
		l.passes <- struct{}{}
	}
}

// expireWatch cuts a frozen GameServer watch, and tells the next that its version is too old.
func (l *link) expireWatch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expired = true
	close(l.passes)
}

func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	switch {
	case request.Method == http.MethodPatch:
		return l.write(request)
	case strings.Contains(request.URL.Path, "/gameservers/"):
		l.reads.Add(1)
	case !strings.HasSuffix(request.URL.Path, "/gameservers"):
	case request.URL.Query().Has("watch"):
		return l.openWatch(request)
	default:
		return l.list(request)
	}
	return l.next.RoundTrip(request)
}

// A capacity of garbled reaches the pool as text, as from a CRD that checks less than Billet's.
const garbled = 666

func garble(text []byte) []byte {
	return bytes.ReplaceAll(text, fmt.Appendf(nil, `"capacity":%d`, garbled), []byte(`"capacity":"many"`))
}

func (l *link) list(request *http.Request) (*http.Response, error) {
	l.lists.Add(1)
	response, err := l.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	garbledResponse := replyWith(response.StatusCode, string(garble(text)))
	garbledResponse.Header = response.Header
	return garbledResponse, err
}

func (l *link) write(request *http.Request) (*http.Response, error) {
	l.writes.Add(1)
	l.mu.Lock()
	f := l.standing
	if len(l.faults) > 0 {
		f, l.faults = l.faults[0], l.faults[1:]
	}
	l.mu.Unlock()
	if f == nil {
		return l.next.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	return f(request.Context(), func() (*http.Response, error) {
		again := request.Clone(context.Background())
		again.Body = io.NopCloser(bytes.NewReader(body))
		return l.next.RoundTrip(again)
	})
}

func (l *link) openWatch(request *http.Request) (*http.Response, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expired {
		l.expired = false
		return replyWith(http.StatusOK, `{"type":"ERROR","object":{"kind":"Status","metadata":{},"status":"Failure","code":410}}`), nil
	}
	response, err := l.next.RoundTrip(request)
	if err == nil {
		response.Body = &watchBody{Closer: response.Body, events: bufio.NewReader(response.Body), link: l, done: request.Context().Done()}
	}
	return response, err
}

type watchBody struct {
	io.Closer
	events *bufio.Reader
	unread bytes.Buffer
	link   *link
	done   <-chan struct{}
}

func (w *watchBody) Read(p []byte) (int, error) {
	if w.unread.Len() > 0 {
		return w.unread.Read(p)
	}
	event, err := w.events.ReadBytes('\n')
	w.link.mu.Lock()
	passes := w.link.passes
	w.link.mu.Unlock()
	if passes != nil {
		select {
		case <-passes:
		case <-w.done:
		}
	}
	w.link.mu.Lock()
	defer w.link.mu.Unlock()
	if err != nil || w.link.expired {
		return 0, cmp.Or(err, errLost)
	}
	w.unread.Write(garble(event))
	return w.unread.Read(p)
}
