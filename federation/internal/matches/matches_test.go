package matches

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

// fakeCluster pages through names, a few at a time, and streams what the test sends it.
type fakeCluster struct {
	peers.Local
	names   []string
	most    int
	updates chan *peerv1.MatchUpdate
	err     error
}

func (*fakeCluster) APIServerFault() string { return "" }

func (c *fakeCluster) PageMatches(_ context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	page := &peerv1.PageMatchesResponse{}
	for _, name := range c.names {
		if page.More = len(page.Matches) == min(c.most, int(request.GetLimit())); page.More {
			break
		}
		if name >= request.GetFrom() {
			page.Matches = append(page.Matches, &billetv1.Match{ServerName: name})
		}
	}
	return page, c.err
}

func (c *fakeCluster) FollowMatches(ctx context.Context, _ *peerv1.StreamMatchesRequest, send func(*peerv1.MatchUpdate) error) error {
	for err := c.err; ; {
		if err != nil {
			return err
		}
		select {
		case update := <-c.updates:
			err = send(update)
		case <-time.After(time.Second):
			err = send(&peerv1.MatchUpdate{Complete: true})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
}

func (c *fakeCluster) atlas(name string) Atlas {
	return Atlas{Self: name, Directory: peers.NewDirectory(peers.Config{Local: c, Logger: slog.New(slog.DiscardHandler)})}
}

func TestPagesGiveEachMatchOnceInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sources []Source
		var want, got []string
		for _, name := range []string{"asia", "eu", "us"} {
			names := rapid.SliceOfDistinct(rapid.StringMatching("[ab]{1,3}"), rapid.ID).Draw(t, name)
			slices.Sort(names)
			cluster := &fakeCluster{names: names, most: rapid.IntRange(1, 5).Draw(t, "most")}
			sources = append(sources, cluster.atlas(name).Sources(Scope{Namespace: "games"})...)
			for _, server := range names {
				want = append(want, server+" "+name)
			}
		}
		slices.Sort(want)
		request := &billetv1.ListMatchesRequest{PageSize: rapid.Uint32Range(1, 6).Draw(t, "size")}
		for more := true; more; more = request.GetPageToken() != "" {
			page, err := List(t.Context(), sources, request)
			require.NoError(t, err)
			require.LessOrEqual(t, len(page.GetMatches()), int(request.GetPageSize()))
			for _, match := range page.GetMatches() {
				got = append(got, match.GetServerName()+" "+match.GetCluster())
			}
			require.LessOrEqual(t, len(got), len(want))
			request.PageToken = page.GetNextPageToken()
		}
		assert.Equal(t, want, got)
	})
}

func TestAnOlderClusterIsNamed(t *testing.T) {
	older := &fakeCluster{err: status.Error(codes.Unimplemented, "unknown method")}
	page, err := List(t.Context(), older.atlas("eu").Sources(Scope{Namespace: "games"}), &billetv1.ListMatchesRequest{})
	require.NoError(t, err)
	assert.Equal(t, []string{"eu"}, page.GetUnreachable())
	assert.Contains(t, page.GetWarnings()[0], "too old")
}

func running(server string, claim uint64) *peerv1.MatchState {
	return &peerv1.MatchState{
		Match:   &billetv1.Match{ServerName: server, StartedAt: timestamppb.Now()},
		Lineage: &peerv1.Lineage{Uid: server, Claim: claim, AllocatedAt: int64(claim)},
	}
}

func crashed(server string, claim uint64) *peerv1.MatchState {
	state := running(server, claim)
	state.End = &billetv1.MatchEnd{Reason: billetv1.MatchEnd_CRASHED}
	return state
}

func TestReopening(t *testing.T) {
	type states = []*peerv1.MatchState
	for name, tc := range map[string]struct {
		heard, opening states
		want           string
	}{
		"nothing happened":                  {states{running("a", 1)}, states{running("a", 1)}, ""},
		"an end that was heard":             {states{running("a", 1), crashed("a", 1)}, states{crashed("a", 1)}, ""},
		"an end that is remembered":         {states{running("a", 1)}, states{crashed("a", 1)}, "-CRASHED"},
		"an end that is not":                {states{running("a", 1)}, nil, "-REASON_UNSPECIFIED"},
		"a whole match":                     {nil, states{crashed("a", 1)}, "+ -CRASHED"},
		"the server's next match":           {states{running("a", 1)}, states{running("a", 2)}, "-BACK_TO_READY +"},
		"the end of the server's last":      {states{running("a", 2)}, states{crashed("a", 1), running("a", 2)}, ""},
		"a replica that has yet to see Pod": {states{running("a", 1), crashed("a", 1)}, states{running("a", 1)}, ""},
	} {
		k := newKnown("eu")
		k.follow(tc.heard)
		var got []string
		for _, c := range k.reopen(tc.opening, timestamppb.Now()) {
			if c.end != nil {
				got = append(got, "-"+c.end.GetReason().String())
			} else {
				got = append(got, "+")
			}
		}
		assert.Equal(t, tc.want, strings.Join(got, " "), name)
	}
}

func TestASlowWatcherIsCutOffAndSlowsNobody(t *testing.T) {
	for name, limits := range map[string]limits{
		"stalled": {stall: time.Second, backlog: 1 << 30},
		"behind":  {stall: time.Hour, backlog: 1000},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := &fakeCluster{updates: make(chan *peerv1.MatchUpdate)}
				hub := NewHub(cluster.atlas("eu"))
				hub.limits = limits
				watch := func(ctx context.Context, send func(*billetv1.WatchMatchesResponse) error) <-chan error {
					ended := make(chan error, 1)
					go func() {
						ended <- hub.Watch(ctx, Watch{
							Scope: Scope{Namespace: "games"}, Send: send,
							Allows: func(string) bool { return true }, Admits: func(*billetv1.Match) bool { return true },
						})
					}()
					return ended
				}
				var events atomic.Int64
				ctx, leave := context.WithCancel(t.Context())
				quick := watch(ctx, func(m *billetv1.WatchMatchesResponse) error { events.Add(int64(len(m.GetEvents()))); return nil })
				reads := make(chan struct{})
				slow := watch(t.Context(), func(*billetv1.WatchMatchesResponse) error { <-reads; return nil })

				cluster.updates <- &peerv1.MatchUpdate{Complete: true}
				const starts = 30
				for n := range starts {
					time.Sleep(100 * time.Millisecond)
					cluster.updates <- &peerv1.MatchUpdate{Complete: true, Matches: []*peerv1.MatchState{running(fmt.Sprint(n), 1)}}
				}
				synctest.Wait()
				assert.EqualValues(t, 1+starts, events.Load())
				leave()
				assert.ErrorIs(t, <-quick, context.Canceled)
				synctest.Wait()
				assert.Zero(t, hub.Streams(), "the slow watcher is detached while its Send still blocks")
				close(reads)
				assert.ErrorIs(t, <-slow, ErrTooSlow)
			})
		})
	}
}
