// Package routing tests failover, replicas and keys with every part in a process of its own,
// so that regions can be killed and frozen. The finer rules are tested in package federation.
package routing

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// world has callers enter at us. They prefer eu, which has three replicas, and then old, which is stock Agones.
type world struct {
	*sandbox.Federation
	eu, us, old *sandbox.Region
	entry       billetv1.AllocatorClient
}

func TestRegions(t *testing.T) {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Priority: 1, Allocators: 3, NoController: true},
		sandbox.RegionOptions{Name: "old", Priority: 2, StockAgones: true, NoController: true},
		sandbox.RegionOptions{Name: "us", Priority: 3, NoController: true},
	)
	w := world{Federation: federation, eu: federation.Region("eu"), us: federation.Region("us"), old: federation.Region("old")}
	w.entry = billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, w.us.Endpoint.Addr()))
	for _, story := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"a killed region", w.outage(each(w.eu, (*sandbox.Service).Kill))},
		{"a frozen region", w.outage(each(w.eu, (*sandbox.Service).Freeze))},
		{"a hung API server", w.outage(w.eu.APIServer.Freeze)},
		{"an API server that hangs with no traffic", w.idleAPIServer},
		{"an entry point without CPU blames nobody", w.starvedEntry},
		{"a key through any region, after every restart", w.keyEverywhere},
		{"a killed sender's take-back is carried on", w.takeBackAfterKill},
		{"a clean stop fails no request", w.cleanStops},
		{"a killed replica fails no retried key", w.killedReplicas},
	} {
		require.NoError(t, federation.Heal(t.Context()))
		for _, region := range federation.Regions {
			require.NoError(t, region.Seed(t.Context(), sandbox.Namespace, 10, nil))
		}
		w.awaitServedBy(t, "eu")
		t.Run(story.name, story.run)
	}
}

func each(region *sandbox.Region, do func(*sandbox.Service)) func() {
	return func() {
		for _, allocator := range region.Allocators {
			do(allocator)
		}
	}
}

func allocate(ctx context.Context, client billetv1.AllocatorClient, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*time.Second)
	defer cancel()
	return client.Allocate(ctx, request)
}

func anywhere(key string) *billetv1.AllocateRequest {
	return &billetv1.AllocateRequest{Allocation: sandbox.Request(), Key: key}
}

// awaitServedBy waits until the entry point would ask the cluster first.
func (w world) awaitServedBy(t *testing.T, cluster string) {
	sandboxtest.Eventually(t, cluster+" comes first", func() error {
		plan, err := w.entry.Explain(t.Context(), anywhere(""))
		if err == nil && plan.GetPlacements()[0].GetCluster() != cluster {
			return fmt.Errorf("the plan is %v", plan)
		}
		return err
	})
}

func (w world) outage(begin func()) func(*testing.T) {
	return func(t *testing.T) {
		begin()
		first, err := allocate(t.Context(), w.entry, anywhere(""))
		require.NoError(t, err)
		assert.Equal(t, "old", first.GetCluster())

		w.awaitServedBy(t, "old")
		next, err := allocate(t.Context(), w.entry, anywhere(""))
		require.NoError(t, err)
		require.Len(t, next.GetAttempts(), 1, "a region known to be dead costs nothing")

		require.NoError(t, w.Heal(t.Context()))
		w.awaitServedBy(t, "eu")
		back, err := allocate(t.Context(), w.entry, anywhere(""))
		require.NoError(t, err)
		assert.Equal(t, "eu", back.GetCluster())
	}
}

func (w world) starvedEntry(t *testing.T) {
	entry := w.us.Allocators[0]
	downs := func() int {
		log, err := os.ReadFile(entry.Log())
		require.NoError(t, err)
		return strings.Count(string(log), "link is down")
	}
	before := downs()
	require.NotZero(t, before, "the outages before this were logged in these words")
	entry.Freeze()
	sandboxtest.Eventually(t, "it has been silent long enough for others to notice", func() error {
		seen, err := billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, w.old.Allocators[0].Addr)).
			Status(t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		if err == nil && seen.GetPolicies()[2].GetReady() {
			return fmt.Errorf("still ready: %v", seen.GetPolicies()[2])
		}
		return err
	})
	entry.Thaw()
	reply, err := allocate(t.Context(), w.entry, anywhere(""))
	require.NoError(t, err)
	assert.Equal(t, "eu", reply.GetCluster())
	assert.Equal(t, before, downs())
}

func (w world) keyEverywhere(t *testing.T) {
	first, err := allocate(t.Context(), w.entry, anywhere("everywhere"))
	require.NoError(t, err)
	for _, region := range w.Regions {
		each(region, (*sandbox.Service).Kill)()
	}
	require.NoError(t, w.Heal(t.Context()))

	ctx := metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", "everywhere")
	for _, region := range w.Regions {
		for _, allocator := range region.Allocators {
			again, err := allocation.NewAllocationServiceClient(sandboxtest.Dial(t, w.Federation, allocator.Addr)).Allocate(ctx, sandbox.Request())
			require.NoError(t, err)
			assert.Equal(t, first.GetServer().GetGameServerName(), again.GetGameServerName())
		}
	}
}

func count(t *testing.T, region *sandbox.Region, holds func(agonesv1.GameServer) bool) (n int) {
	servers, err := region.Servers(t.Context())
	require.NoError(t, err)
	for _, server := range servers {
		if holds(server) {
			n++
		}
	}
	return n
}

func (w world) takeBackAfterKill(t *testing.T) {
	request := anywhere("")
	request.Allocation.Metadata = &allocation.MetaPatch{Labels: map[string]string{"story": "lost"}}
	awaitLost := func(state agonesv1.State) {
		sandboxtest.Eventually(t, "the lost server is "+string(state), func() error {
			if n := count(t, w.eu, func(s agonesv1.GameServer) bool { return s.Labels["story"] == "lost" && s.Status.State == state }); n != 1 {
				return fmt.Errorf("there are %d", n)
			}
			return nil
		})
	}
	w.Link("us", "eu").LoseReplies()
	reply, err := allocate(t.Context(), w.entry, request)
	require.NoError(t, err)
	require.Equal(t, billetv1.Outcome_UNKNOWN, reply.GetAttempts()[0].GetOutcome())
	awaitLost(agonesv1.StateAllocated)
	sandboxtest.Eventually(t, "the duty is stored", func() error {
		stored, err := w.us.Core.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{LabelSelector: "billet.dev/take-back"})
		if err == nil && len(stored.Items) == 0 {
			return errors.New("there is no ConfigMap")
		}
		return err
	})
	w.us.Allocators[0].Kill()
	require.NoError(t, w.Heal(t.Context()))
	awaitLost(agonesv1.StateShutdown)
}

// underLoad calls eu through its load balancer while each of its replicas in turn is ended and started again.
// Every answer must be a server of its own, and every server claimed an answer.
func (w world) underLoad(
	t *testing.T, fleet string, end func(*sandbox.Service),
	call func(billetv1.AllocatorClient, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error),
) (answers, allocated int) {
	const perReplica = 60
	labels := map[string]string{agonesv1.FleetLabel: fleet}
	require.NoError(t, w.eu.Seed(t.Context(), sandbox.Namespace, 4*perReplica, func(_ int, s *agonesv1.GameServer) { s.Labels = labels }))
	var given sync.Map
	var served atomic.Int32
	for _, replica := range w.eu.Allocators {
		var callers sync.WaitGroup
		var left atomic.Int32
		left.Store(perReplica)
		underWay := make(chan struct{})
		for range 6 {
			client := billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, w.eu.Endpoint.Addr()))
			callers.Go(func() {
				for n := left.Add(-1); n >= 0; n = left.Add(-1) {
					if n == perReplica-15 {
						close(underWay)
					}
					reply, err := call(client, &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
						Namespace: sandbox.Namespace, GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: labels}},
					}})
					if assert.NoError(t, err) {
						_, twice := given.LoadOrStore(reply.GetServer().GetGameServerName(), true)
						assert.False(t, twice)
						served.Add(1)
					}
				}
			})
		}
		<-underWay
		end(replica)
		callers.Wait()
		require.NoError(t, w.Heal(t.Context()))
	}
	return int(served.Load()), count(t, w.eu, func(s agonesv1.GameServer) bool {
		return s.Labels[agonesv1.FleetLabel] == fleet && s.Status.State == agonesv1.StateAllocated
	})
}

func (w world) cleanStops(t *testing.T) {
	var calls atomic.Int32
	answers, allocated := w.underLoad(t, "clean", func(s *sandbox.Service) { require.NoError(t, s.Stop()) },
		func(client billetv1.AllocatorClient, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			if calls.Add(1)%2 == 0 {
				request.Key = rand.Text()
			}
			return allocate(t.Context(), client, request)
		})
	assert.Equal(t, answers, allocated)
}

func (w world) killedReplicas(t *testing.T) {
	answers, allocated := w.underLoad(t, "killed", (*sandbox.Service).Kill,
		func(client billetv1.AllocatorClient, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			request.Key = rand.Text()
			return backoff.RetryWithData(func() (*billetv1.AllocateResponse, error) {
				reply, err := allocate(t.Context(), client, request)
				if err != nil && status.Code(err) != codes.Unavailable {
					return nil, backoff.Permanent(err)
				}
				return reply, err
			}, backoff.WithMaxRetries(backoff.NewConstantBackOff(100*time.Millisecond), 100))
		})
	// A write that a killed replica had sent can land after the next owner has caught up.
	t.Logf("%d answers, %d servers claimed", answers, allocated)
	assert.GreaterOrEqual(t, allocated, answers)
}
