package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// ListMatches has three pages of one match each. The second lacks asia, if that is asked for.
func (r *region) ListMatches(ctx context.Context, request *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	number, _ := strconv.Atoi(request.PageToken)
	page := &billetv1.ListMatchesResponse{Matches: []*billetv1.Match{{ServerName: fmt.Sprint("server-", number)}}}
	if number < 2 {
		page.NextPageToken = fmt.Sprint(number + 1)
	}
	if number == 1 && request.Cluster == "asia" {
		page.Unreachable, page.Warnings = []string{"asia"}, []string{"it is far away"}
	}
	return page, r.serve(ctx, "list "+request.PageToken)
}

// WatchMatches has the match "a" running in the region eu, and ended in any other.
func (r *region) WatchMatches(request *billetv1.WatchMatchesRequest, stream billetv1.Allocator_WatchMatchesServer) error {
	match := &billetv1.Match{ServerName: "a", Id: "1"}
	events := []*billetv1.MatchEvent{{Type: billetv1.MatchEvent_PRESENT, Cluster: "asia", Match: match}, {Type: billetv1.MatchEvent_SYNCED}}
	if request.Recap != nil {
		return stream.Send(&billetv1.WatchMatchesResponse{Events: []*billetv1.MatchEvent{
			{Type: billetv1.MatchEvent_ENDED, Cluster: "asia", Match: match, End: &billetv1.MatchEnd{Reason: billetv1.MatchEnd_CRASHED}},
			{Type: billetv1.MatchEvent_CLUSTER_FOUND, Cluster: "asia"},
		}})
	}
	if r.name != "eu" {
		events = events[1:]
	}
	if err := r.serve(stream.Context(), "watch"); err != nil {
		return err
	}
	if err := stream.Send(&billetv1.WatchMatchesResponse{Events: events}); err != nil {
		return err
	}
	return hang(stream.Context(), 0)
}

func names(matches iter.Seq2[*billetv1.Match, error]) (names []string, last error) {
	for match, err := range matches {
		if last = err; err == nil {
			names = append(names, match.ServerName)
		}
	}
	return names, last
}

func TestMatchesReadsEveryPageAndHidesNoSilentCluster(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", func(_ context.Context, try int) error {
		if try == 2 {
			return status.Error(codes.Unavailable, "reset")
		}
		return nil
	})
	c, all := f.client(patient, eu, f.region("us", nil)), []string{"server-0", "server-1", "server-2"}
	got, err := names(c.Matches(t.Context(), nil))
	require.NoError(t, err)
	assert.Equal(t, all, got, "a page that fails is read elsewhere")

	request := &billetv1.ListMatchesRequest{Cluster: "asia"}
	got, err = names(c.Matches(t.Context(), request))
	assert.Equal(t, all, got)
	assert.Equal(t, &client.IncompleteError{Clusters: []string{"asia"}, Warnings: []string{"it is far away"}}, err)
	assert.Empty(t, request.PageToken)
}

func TestAListThatFailsIsNeverUnknown(t *testing.T) {
	f := newFederation(t)
	_, err := names(f.client(patient, f.region("eu", hang)).Matches(within(t, 300*time.Millisecond), nil))
	require.Error(t, err)
	assert.NotErrorIs(t, err, client.ErrUnknown)
}

// nextOfMatch skips the news of clusters, which depends on how fast the machine is.
func nextOfMatch(t *testing.T, next func() (*billetv1.MatchEvent, error, bool)) string {
	for {
		event, err, _ := next()
		require.NoError(t, err)
		if !strings.HasPrefix(event.Type.String(), "CLUSTER") {
			return fmt.Sprint(event.Type, " ", event.GetMatch().GetServerName(), " ", event.GetEnd().GetReason())
		}
	}
}

func TestAWatchMovesOnAndLearnsWhatItMissed(t *testing.T) {
	for name, fail := range map[string]func(*region){"it dies": func(r *region) { r.server.Stop() }, "it falls silent": (*region).freeze} {
		t.Run(name, func(t *testing.T) {
			f := newFederation(t)
			// us refuses until the watch has begun in eu, however slow the machine.
			eu, begun := f.region("eu", nil), make(chan struct{})
			us := f.region("us", func(context.Context, int) error {
				select {
				case <-begun:
					return nil
				default:
					return failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_NOT_READY})
				}
			})
			c := f.client(client.Options{Patience: 500 * time.Millisecond}, eu, us)
			next, stop := iter.Pull2(c.WatchMatches(within(t, time.Minute), nil))
			defer stop()
			assert.Equal(t, "PRESENT a REASON_UNSPECIFIED", nextOfMatch(t, next))
			assert.Equal(t, "SYNCED  REASON_UNSPECIFIED", nextOfMatch(t, next))
			close(begun)
			fail(eu)
			assert.Equal(t, "ENDED a CRASHED", nextOfMatch(t, next))
		})
	}
}

func TestAWatchSaysWhenItSeesNothing(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", nil)
	c := f.client(client.Options{Patience: 300 * time.Millisecond}, eu)
	var last error
	for event, err := range c.WatchMatches(within(t, time.Minute), nil) {
		switch last = err; {
		case event.GetType() == billetv1.MatchEvent_SYNCED:
			eu.server.Stop()
		case event.GetType() == billetv1.MatchEvent_CLUSTER_LOST:
			assert.Empty(t, event.Cluster)
			assert.Contains(t, event.Message, eu.Addr().String())
			c.Close()
		}
	}
	assert.ErrorContains(t, last, "the client is closed")
}

func TestARefusalEndsAWatch(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", always(failing(codes.PermissionDenied, &billetv1.Failure{Reason: billetv1.Failure_NOT_ALLOWED})))
	next, stop := iter.Pull2(f.client(patient, eu).WatchMatches(within(t, time.Minute), nil))
	defer stop()
	_, err, _ := next()
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
	_, _, more := next()
	assert.False(t, more)
}

func TestAnOlderEntryRegionIsNotSentWhatItWouldIgnore(t *testing.T) {
	f := newFederation(t)
	old, us := f.olderRegion("old"), f.region("us", nil)
	c := f.client(patient, old, us)
	for _, request := range []*billetv1.AllocateRequest{
		{Cluster: "us"}, {ServerName: "a"}, {AllOrNothing: true}, {SelectorsFirst: true}, {AcknowledgeWithin: durationpb.New(time.Second)},
	} {
		got, err := c.Allocate(t.Context(), request)
		require.NoError(t, err)
		assert.Equal(t, "us", got.Cluster)
	}
	assert.Equal(t, "old", mustAllocate(t, c).Cluster, "it is not set aside")

	alone := f.client(patient, old)
	_, err := alone.Allocate(within(t, time.Hour), &billetv1.AllocateRequest{AllOrNothing: true})
	assert.ErrorIs(t, err, client.ErrNothingAllocated)
	assert.ErrorContains(t, err, "older Billet")
	for _, err := range alone.WatchMatches(t.Context(), nil) {
		assert.ErrorContains(t, err, "older Billet")
	}
	assert.Len(t, old.seen(), 1)
}

func TestATryHasTimeForASilentGameAndTheNext(t *testing.T) {
	f := newFederation(t)
	left := make(chan time.Duration, 1)
	eu := f.region("eu", func(ctx context.Context, _ int) error {
		deadline, _ := ctx.Deadline()
		left <- time.Until(deadline)
		return nil
	})
	request := &billetv1.AllocateRequest{AcknowledgeWithin: durationpb.New(10 * time.Minute)}
	_, err := f.client(patient, eu, f.region("us", nil)).Allocate(t.Context(), request)
	require.NoError(t, err)
	assert.InDelta(t, 20, (<-left).Minutes(), 1)
}

func TestLookupSaysHowAMatchEnded(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", always(failing(codes.NotFound, &billetv1.Failure{
		Reason: billetv1.Failure_KEY_NOT_FOUND, Ended: &billetv1.EndedMatch{End: &billetv1.MatchEnd{Reason: billetv1.MatchEnd_CRASHED}},
	})))
	_, err := f.client(patient, eu).Lookup(t.Context(), "games", "k")
	failure, ok := errors.AsType[*client.Error](err)
	require.True(t, ok, "%v", err)
	assert.Equal(t, billetv1.MatchEnd_CRASHED, failure.Ended.GetEnd().GetReason())
}
