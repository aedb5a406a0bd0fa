package federation

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// slowAPI holds back a replica's GameServer watch, and its lists too if frozen is set.
type slowAPI struct {
	lagging, frozen atomic.Bool
	caughtUp        chan struct{}
	// lists counts those begun. The next refusals of them get 429.
	lists, refusals atomic.Int32
}

type slowTransport struct {
	*slowAPI
	next http.RoundTripper
}

func (s slowTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	servers, watch := strings.HasSuffix(request.URL.Path, "/gameservers"), request.URL.Query().Has("watch")
	if servers && !watch {
		s.lists.Add(1)
		if s.refusals.Add(-1) >= 0 {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody}, nil
		}
		s.holdIf(request.Context(), &s.frozen)
	}
	response, err := s.next.RoundTrip(request)
	if err == nil && servers && watch {
		response.Body = slowBody{response.Body, s.slowAPI, request.Context()}
	}
	return response, err
}

func (s *slowAPI) holdIf(ctx context.Context, held *atomic.Bool) {
	if held.Load() {
		select {
		case <-s.caughtUp:
		case <-ctx.Done():
		}
	}
}

type slowBody struct {
	io.ReadCloser
	*slowAPI
	ctx context.Context
}

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.holdIf(b.ctx, &b.lagging)
	return n, err
}

// handOver has the owner claim a key locally, unseen by the replica that then takes over.
// By then the preferred region, us, has room.
func handOver(t *testing.T) (eu *region, api *slowAPI, match, server string) {
	w := newWorld(t)
	us := w.region("us", 0)
	eu = w.region("eu", 3, func(r *region) { r.options.GossipAddr = w.address() })
	eu.use(us, 1)
	eu.use(eu, 2)
	apis := []*slowAPI{{caughtUp: make(chan struct{})}, {caughtUp: make(chan struct{})}}
	eu.stop()
	var pair []*replica
	for i, gossip := range []string{eu.options.GossipAddr, w.address()} {
		pair = append(pair, eu.start(w.address(), func(o *Options) {
			o.GossipAddr, o.GossipJoin = gossip, []string{eu.options.GossipAddr}
			o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return slowTransport{apis[i], next} })
		}))
	}
	owner := 0
	w.eventually("they agree on an owner", func() bool {
		owner = len(pair[0].federation.group.PreferredOwners(eu.namespace))
		return owner+len(pair[1].federation.group.PreferredOwners(eu.namespace)) == 1 && len(pair[owner].federation.group.Names()) == 2
	})
	match = keyOf(pair[owner], eu.namespace)
	api, eu.replica = apis[1-owner], pair[owner]
	api.lagging.Store(true)
	first := eu.mustAllocate(key(match))
	require.Equal(t, "eu", first.GetCluster())

	us.seed(1, nil)
	eu.stop()
	eu.replica = pair[1-owner]
	w.eventually("the other has taken over", func() bool { return len(eu.federation.group.PreferredOwners(eu.namespace)) == 0 })
	eu.awaitAvailable("us", 1)
	return eu, api, match, nameOf(first)
}

func TestANewOwnerCatchesUpBeforeItPlansAKey(t *testing.T) {
	eu, api, match, server := handOver(t)
	lists := api.lists.Load()
	api.refusals.Store(2) // a probe and a catch-up: one failure is not silence
	var asking sync.WaitGroup
	defer asking.Wait()
	defer close(api.caughtUp)
	asking.Go(func() {
		again, err := eu.allocate(key(match))
		assert.NoError(t, err)
		assert.Equal(t, "eu/"+server, again.GetCluster()+"/"+nameOf(again))
	})
	eu.eventually("it asks its API server how far behind it is", func() bool { return api.lists.Load() > lists+2 })
}

func TestANewOwnerWhoseAPIServerIsSilentStillServesFromOtherRegions(t *testing.T) {
	eu, api, _, _ := handOver(t)
	defer close(api.caughtUp)
	api.frozen.Store(true)
	assert.Equal(t, "us", eu.mustAllocate(key("another")).GetCluster())
}

func TestOneOfTwoOwnersDoesNotDenyTheOthersKey(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 1, func(r *region) { r.options.GossipAddr = w.address() })
	api := &slowAPI{caughtUp: make(chan struct{})}
	survivor := eu.start(w.address(), func(o *Options) {
		o.GossipAddr, o.GossipJoin = w.address(), []string{eu.options.GossipAddr}
		o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return slowTransport{api, next} })
	})
	w.eventually("two replicas", func() bool { return len(survivor.federation.group.Names()) == 2 })
	eu.stop()
	w.eventually("one replica", func() bool { return len(survivor.federation.group.Names()) == 1 })
	_, err := survivor.api().Lookup(t.Context(), eu.keyRequest("match"))
	w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND)

	eu.replica = eu.start(w.address(), func(o *Options) { o.GossipAddr = "" }) // as if it were only cut off
	api.lagging.Store(true)
	eu.mustAllocate(key("match"), hereOnly)
	lists := api.lists.Load()
	var asking sync.WaitGroup
	defer asking.Wait()
	defer close(api.caughtUp)
	asking.Go(func() {
		_, err := survivor.api().Lookup(t.Context(), eu.keyRequest("match"))
		assert.NotEqual(t, codes.NotFound, status.Code(err))
	})
	w.eventually("it asks its API server how far behind it is", func() bool { return api.lists.Load() > lists })
}
