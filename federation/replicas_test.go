package federation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/internal/keys"
)

// replicated starts a region of three replicas, and returns them with the namespace's owner first.
func (w *world) replicated(servers int) (*region, []*replica) {
	r := w.region("eu", servers, func(r *region) { r.options.GossipAddr = w.address() })
	all := []*replica{r.replica}
	for range 2 {
		all = append(all, r.start(w.address(), func(o *Options) { o.GossipAddr, o.GossipJoin = w.address(), []string{r.options.GossipAddr} }))
	}
	ranked := make([]*replica, len(all))
	w.eventually("the replicas agree on an order", func() bool {
		clear(ranked)
		for _, one := range all {
			place := len(one.federation.group.PreferredOwners(r.namespace))
			if len(one.federation.group.Names()) != len(all) || ranked[place] != nil {
				return false
			}
			ranked[place] = one
		}
		return true
	})
	r.replica = ranked[0]
	return r, ranked
}

// owns reports whether the replica would serve a key itself.
func (r *replica) owns(namespace, key string) bool {
	group := r.federation.group
	return len(group.PreferredOwners(group.Subject(namespace, key))) == 0
}

func ownerOf(replicas []*replica, namespace, key string) *replica {
	return replicas[slices.IndexFunc(replicas, func(one *replica) bool { return one.owns(namespace, key) })]
}

// keyOf finds a key that the replica owns.
func keyOf(one *replica, namespace string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("match-", i); one.owns(namespace, key) {
			return key
		}
	}
}

func TestKeyedWaitersAreSpreadOverTheReplicasAndEachCallerKeepsItsShare(t *testing.T) {
	const waiters = 900
	r, replicas := newWorldAlone(t).replicated(0)
	ctx, leave := context.WithCancel(access.WithCaller(t.Context(), "lobby \x00 é"))
	defer leave()
	for i := range waiters {
		r.begin(ctx, 1, hereOnly, key(fmt.Sprint("match-", i)), waitFor(10*time.Minute))
	}
	lines := make([]int, len(replicas))
	r.eventually("all wait", func() bool {
		for i, one := range replicas {
			lines[i] = one.federation.waiters.Len()
		}
		return lines[0]+lines[1]+lines[2] == waiters
	})
	for i, one := range replicas {
		assert.InDelta(t, waiters/3, lines[i], 90, "six standard deviations")
		taken := 0
		for ; ; taken++ {
			if _, ok := one.federation.held.Take(admission.Client{Namespace: r.namespace, Caller: access.CallerOf(ctx)}, 0); !ok {
				break
			}
		}
		assert.LessOrEqual(t, taken, 11_520-lines[i], "forwarded requests count for their own caller")
	}
}

func TestReplicasHandOutExactlyTheServersThereAre(t *testing.T) {
	const servers = 150
	r, replicas := newWorldAlone(t).replicated(servers)
	var given sync.Map
	var count atomic.Int32
	var callers sync.WaitGroup
	for i := range 64 {
		callers.Go(func() {
			for {
				reply, err := replicas[i%3].api().Allocate(t.Context(), r.request(hereOnly))
				if err != nil {
					assert.Equal(t, codes.ResourceExhausted, status.Code(err), "%v", err)
					return
				}
				_, twice := given.LoadOrStore(nameOf(reply), true)
				assert.False(t, twice)
				count.Add(1)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, servers, count.Load())
	assert.Equal(t, servers, r.count(agonesv1.StateAllocated))
}

func TestEqualKeysMeetAtTheOwnerAndOutliveIt(t *testing.T) {
	const keys = 10
	r, replicas := newWorld(t).replicated(3 * keys)
	var first sync.Map
	askAll := func(replicas []*replica) {
		var calls sync.WaitGroup
		for i := range keys {
			for _, one := range replicas {
				calls.Go(func() {
					reply, err := one.api().Allocate(t.Context(), r.request(hereOnly, key(fmt.Sprint("match-", i))))
					assert.NoError(t, err)
					name, _ := first.LoadOrStore(i, nameOf(reply))
					assert.Equal(t, name, nameOf(reply))
				})
			}
		}
		calls.Wait()
	}
	askAll(replicas)
	replicas[0].stop()
	askAll(replicas[1:])
	assert.Equal(t, keys, r.count(agonesv1.StateAllocated))
}

func TestExplainKnowsWhatTheOwnerKnowsOfAKey(t *testing.T) {
	r, replicas := newWorld(t).replicated(0)
	here := peers.Place{Cluster: r.name, Namespace: r.namespace}
	owner := ownerOf(replicas, r.namespace, "match")
	owner.federation.finder.recent.Remember(keys.Digest(r.namespace, "match"), keys.Holder[peers.Place]{Where: here}, time.Now())
	for _, one := range replicas {
		plan, err := one.api().Explain(t.Context(), r.request(hereOnly, key("match")))
		require.NoError(t, err)
		assert.Equal(t, r.name, plan.GetKeyCluster())
	}

	owner.stop()
	rest := slices.DeleteFunc(replicas, func(one *replica) bool { return one == owner })
	_, err := rest[0].api().Explain(t.Context(), r.request(hereOnly, key("match")))
	require.NoError(t, err, "another replica stands in")
}

func TestWaitersOutliveTheOwner(t *testing.T) {
	r, replicas := newWorld(t).replicated(0)
	var calls sync.WaitGroup
	for _, one := range replicas {
		calls.Go(func() {
			_, err := one.api().Allocate(t.Context(), r.request(hereOnly, waitFor(time.Minute)))
			assert.NoError(t, err)
		})
	}
	r.eventually("the line forms at the owner", func() bool { return replicas[0].federation.waiters.Len() == 3 })
	replicas[0].federation.Drain()
	r.eventually("the line moves to the next", func() bool { return replicas[1].federation.waiters.Len() == 3 })
	r.seed(3, nil)
	calls.Wait()
	require.Equal(t, 3, r.count(agonesv1.StateAllocated))
}

func TestAStoppingOwnerFinishesTheCallsForwardedToIt(t *testing.T) {
	r, replicas := newWorld(t).replicated(1)
	held, release := r.holdWrites()
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() {
		reply, err := replicas[1].api().Allocate(t.Context(), r.request(hereOnly, key(keyOf(replicas[0], r.namespace))))
		assert.NoError(t, err)
		assert.Equal(t, []string{"eu allocated"}, story(reply.GetAttempts()))
	})
	<-held
	calls.Go(replicas[0].stop)
	r.eventually("the owner has left", func() bool { return len(replicas[1].federation.group.Names()) == 2 })
	release()
}
