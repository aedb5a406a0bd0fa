package demand

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestFleetsFollowDemand(t *testing.T) {
	w := newWorld(t)
	t.Run("with every region well", func(t *testing.T) {
		for name, story := range map[string]func(*testing.T){
			"from zero and back":      w.fromZero,
			"the spill comes home":    w.spill,
			"a crowd and its retries": w.crowd,
			"Fleets in order":         w.inOrder,
			"callers that say less":   w.unreported,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				story(t)
			})
		}
	})
	t.Run("restarts", w.restarts)
	t.Run("a region that is drained or cut off", w.failover)
}

func (w world) allocate(t testing.TB, request *billetv1.AllocateRequest) *billetv1.AllocateResponse {
	t.Helper()
	reply, err := w.entry.Allocate(t.Context(), request)
	require.NoError(t, err)
	return reply
}

func (w world) fromZero(t *testing.T) {
	f := demandFleet(t, w.us, "zero", loading(time.Second), `maxReplicas: 10, idleAfter: 3s`)
	assert.Zero(t, f.read().replicas())
	assert.Contains(t, f.read().ready().Message, "no demand")

	match := w.allocate(t, waitingFor("zero"))
	assert.Equal(t, "us", match.GetCluster())
	idle := f.await("only the match", func(s state) bool {
		return s.Status.Replicas == 1 && s.demand().Spare == 0 && s.demand().StartTime != nil
	})
	assert.Greater(t, idle.demand().StartTime.Duration, time.Second)
	require.NoError(t, sandbox.Say(match.GetServer(), "EXIT"))
	f.await("no servers", func(s state) bool { return s.replicas() == 0 && s.Status.Replicas == 0 })
}

func (w world) spill(t *testing.T) {
	home := demandFleet(t, w.us, "spill", loading(time.Second), `maxReplicas: 3`)
	far := fixedFleet(t, w.eu, "spill", noProcess, 8)
	// Until the entry point has heard of the Fleet, a request is nobody's demand.
	spilled := 0
	sandboxtest.Eventually(t, "a spill to be counted", func() error {
		if home.metric("spilled_total") == 0 && spilled < 8 {
			spilled++
			w.allocate(t, waitingFor("spill"))
		}
		if home.metric("spilled_total") == 0 {
			return fmt.Errorf("%d have spilled", spilled)
		}
		return nil
	})
	grown := home.await("a Ready server", func(s state) bool { return s.Status.ReadyReplicas > 0 && s.demand().StartTime != nil })
	assert.Regexp(t, `wants \d+ spare, for [\d.]+ requests a minute.*, a start time of [\d.]+s and 0.1% missed`, grown.ready().Message)
	w.awaitFirstChoice(t, "spill", "us")
	assert.Equal(t, "us", w.allocate(t, wanting("spill")).GetCluster())
	home.await("every request to be counted once", func(state) bool {
		served := home.metric("served_total")
		return served > 0 && served+home.metric("spilled_total") == home.metric("wanted_total")
	})
	assert.Zero(t, far.metric("missed_total"))
}

func (w world) awaitFirstChoice(t testing.TB, fleet, cluster string) {
	sandboxtest.Eventually(t, cluster+" to come first", func() error {
		plan, err := w.entry.Explain(t.Context(), wanting(fleet))
		if err == nil && plan.GetPlacements()[0].GetCluster() != cluster {
			err = fmt.Errorf("the plan is %v", plan)
		}
		return err
	})
}

// crowd has each request retried at the same entry point and at another.
func (w world) crowd(t *testing.T) {
	const size = 60
	f := demandFleet(t, w.us, "crowd", neverReady, `maxReplicas: 1000`)
	var requests []*billetv1.AllocateRequest
	for range size {
		requests = append(requests, waitingFor("crowd"))
	}
	exactly := func(replicas int32) func(state) bool {
		return func(s state) bool {
			require.LessOrEqual(t, s.replicas(), replicas)
			return s.Status.Replicas == replicas && s.demand().Waiting == replicas
		}
	}
	giveUp := hold(t, w.entry, requests...)
	f.await("a server each", exactly(size))
	giveUp()
	hold(t, w.entry, requests...)
	hold(t, billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, w.us.Endpoint.Addr())), append(requests, waitingFor("crowd"))...)
	f.await("one more, for the one new request", exactly(size+1))
	assert.Equal(t, size+1, f.metric("waiting"))
}

func (w world) inOrder(t *testing.T) {
	metal := demandFleet(t, w.us, "metal", noProcess, `maxReplicas: 5`)
	spot := demandFleet(t, w.us, "spot", noProcess, `maxReplicas: 100`)
	onDemand := demandFleet(t, w.us, "on-demand", noProcess, `maxReplicas: 100`)
	next := func() string {
		return w.allocate(t, waitingFor("metal", "spot", "on-demand")).GetServer().GetMetadata().GetLabels()[agonesv1.FleetLabel]
	}
	require.Equal(t, "metal", next())
	metal.await("spare servers", func(s state) bool { return s.Status.ReadyReplicas > 0 })
	assert.Zero(t, spot.read().replicas())

	for metal.read().Status.AllocatedReplicas < 5 {
		next()
	}
	assert.Equal(t, "spot", next())
	spot.await("spare servers", func(s state) bool { return s.Status.ReadyReplicas > 0 })
	full := metal.await("its maximum", func(s state) bool { return s.ready().Reason == "AtMaximum" })
	assert.Contains(t, full.ready().Message, "raise maxReplicas")
	assert.EqualValues(t, 5, full.replicas())
	assert.Zero(t, onDemand.read().replicas())
}

// unreported allocates as a stock Agones region does, and as a game does for itself.
func (w world) unreported(t *testing.T) {
	f := demandFleet(t, w.us, "plain", noProcess, `minReplicas: 1, maxReplicas: 10`)
	f.await("its minimum", func(s state) bool { return s.Status.ReadyReplicas == 1 })
	servers, err := w.us.Servers(t.Context())
	require.NoError(t, err)
	for _, server := range servers {
		if server.Labels[agonesv1.FleetLabel] == "plain" {
			allocated := client.RawPatch(types.MergePatchType, []byte(`{"status":{"state":"Allocated"}}`))
			require.NoError(t, w.us.Client.Patch(t.Context(), &server, allocated))
		}
	}
	grown := f.await("spare servers", func(s state) bool { return s.Status.AllocatedReplicas == 1 && s.Status.ReadyReplicas > 0 })
	assert.Nil(t, grown.scaler.Requests)

	local := wanting("plain").GetAllocation()
	local.MultiClusterSetting = nil
	agones := allocation.NewAllocationServiceClient(sandboxtest.Dial(t, w.Federation, w.us.Endpoint.Addr()))
	sandboxtest.Eventually(t, "a server", func() error {
		_, err := agones.Allocate(t.Context(), local)
		return err
	})
	f.await("the request to be counted", func(state) bool { return f.metric("served_total") == 1 })
}

func (w world) restarts(t *testing.T) {
	f := demandFleet(t, w.us, "steady", neverReady, `maxReplicas: 100`)
	for range 5 {
		_, err := w.entry.Allocate(t.Context(), wanting("steady"))
		require.Error(t, err)
	}
	hold(t, w.entry, waitingFor("steady"), waitingFor("steady"), waitingFor("steady"))
	before := f.await("servers", func(s state) bool { return s.demand().Waiting == 3 && s.Status.Replicas == s.replicas() })
	names := func() (all []string) {
		servers, err := w.us.Servers(t.Context())
		require.NoError(t, err)
		for _, server := range servers {
			if server.Labels[agonesv1.FleetLabel] == "steady" && server.DeletionTimestamp == nil {
				all = append(all, server.Name)
			}
		}
		return all
	}
	started := names()
	require.NotEmpty(t, started)

	for _, service := range append(w.us.Allocators, w.eu.Allocators...) {
		service.Kill()
	}
	require.NoError(t, w.us.Controller.Stop())
	require.NoError(t, w.Heal(t.Context()))
	// A new maximum shows when the new controller has decided.
	require.NoError(t, w.us.Apply(t.Context(), autoscalerManifest("steady", `maxReplicas: 101`)))
	after := f.await("a decision", func(s state) bool { return s.scaler.MaxReplicas == 101 })
	assert.GreaterOrEqual(t, after.replicas(), before.replicas())
	assert.Subset(t, names(), started)

	unserved := after.scaler.Requests.Unserved
	f.await("the count to go on", func(s state) bool {
		_, _ = w.entry.Allocate(t.Context(), wanting("steady"))
		require.GreaterOrEqual(t, s.scaler.Requests.Unserved, unserved)
		return s.scaler.Requests.Unserved > unserved
	})
}

func (w world) failover(t *testing.T) {
	fixedFleet(t, w.us, "warm", noProcess, 20)
	warm := demandFleet(t, w.eu, "warm", noProcess, `maxReplicas: 10, standby: 100%`)
	asked := 0
	standing := warm.await("servers on standby", func(s state) bool {
		if s.scaler.Requests == nil && asked < 20 {
			asked++
			w.allocate(t, waitingFor("warm"))
		}
		return s.Status.ReadyReplicas > 0
	})
	assert.Positive(t, standing.scaler.Requests.SecondChoice)

	for _, name := range []string{"drained", "cut"} {
		demandFleet(t, w.us, name, neverReady, `maxReplicas: 10`)
		demandFleet(t, w.eu, name, noProcess, `maxReplicas: 10`)
	}
	weigh := func(weight int64) {
		require.NoError(t, w.EditPolicy(t.Context(), "us", func(p *multiclusterv1.GameServerAllocationPolicy) { p.Spec.Weight = weight }))
	}
	weigh(0)
	assert.Equal(t, "eu", w.allocate(t, waitingFor("drained")).GetCluster())
	weigh(100)
	w.Isolate("us")
	request := waitingFor("cut")
	request.Key = ""
	assert.Equal(t, "eu", w.allocate(t, request).GetCluster())
}
