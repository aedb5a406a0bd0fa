package rollout

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const stockCluster = "stock"

// addStockCluster gives a region a policy of weight 0 for a server that has only the Agones service.
func (w world) addStockCluster(t *testing.T, to *sandbox.Region) {
	dir, err := w.Issue(certs.Request{Name: stockCluster, Role: certs.Region, Hosts: []string{"127.0.0.1"}})
	require.NoError(t, err)
	identity, err := sandbox.LoadTLS(dir)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(identity)))
	allocation.RegisterAllocationServiceServer(server, allocation.UnimplementedAllocationServiceServer{})
	go func() { _ = server.Serve(listener) }() // ends with Stop
	t.Cleanup(server.Stop)
	require.NoError(t, to.Apply(t.Context(), fmt.Appendf(nil, `{apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy,
		metadata: {name: %s}, spec: {priority: 1, weight: 0,
		connectionInfo: {clusterName: %[1]s, namespace: default, allocationEndpoints: [%q]}}}`,
		stockCluster, listener.Addr())))
}

func (w world) silentClusters(t *testing.T) {
	asia := w.install(t, "silent", 1, patient+`waves: [[stock, ghost, us]]`, "asia")[0]
	w.addStockCluster(t, asia.region)
	asia.apply(good("v2"))
	asia.awaitWaiting("v2", "stock runs stock Agones", "ghost is named by no policy", "us has no FleetRollout", "take it out of spec.waves")
	assert.Zero(t, asia.everCreated("v2"))

	asia.spec = patient + `waves: [[asia]]`
	asia.apply(good("v2"))
	asia.await("v2", rolloutv1.Canary)
}

func (w world) cutOffRegion(t *testing.T) {
	fleets := w.install(t, "cut-off", 2, patient+`waves: [[asia]], steps: [{share: 50%, matches: 1}]`, "asia", "us")
	asia, us := fleets[0], fleets[1]
	w.Isolate("asia")
	applyAll(good("v2"), fleets...)
	asia.await("v2", rolloutv1.Canary)
	asia.send(asia.selecting("v2")).say("EXIT")
	asia.await("v2", rolloutv1.Complete)

	us.awaitWaiting("v2", "asia cannot be reached", "billet rollout promote cut-off")
	assert.Zero(t, us.everCreated("v2"))
	require.NoError(t, w.Mend())
	us.await("v2", rolloutv1.Canary)
}

// killedMidStep kills all of the first wave's processes in the middle of each step, and ends a match while they are dead.
func (w world) killedMidStep(t *testing.T) {
	fleets := w.install(t, "killed", 3, patient+`waves: [[eu]], steps: [{share: 1%, matches: 3}, {share: 2%, matches: 3}]`, "eu", "us")
	eu, us := fleets[0], fleets[1]
	applyAll(good("v2"), fleets...)
	services := append([]*sandbox.Service{eu.region.Controller}, eu.region.Allocators...)
	for step := int32(1); step <= 2; step++ {
		awaitPassed := func(inStep int64) {
			t.Helper()
			passed := 3*int64(step-1) + inStep
			now := eu.awaitStatus(fmt.Sprint(passed, " matches to pass"), func(s status) bool { return s.Release == "v2" && s.Passed >= passed })
			require.Equal(t, []any{rolloutv1.Canary, step, passed, int64(0)}, []any{now.Phase, now.Step, now.Passed, now.Failed})
		}
		eu.awaitStatus("the step", func(s status) bool { return s.Release == "v2" && s.Step == step })
		eu.send(eu.selecting("v2")).say("EXIT")
		awaitPassed(1)
		unseen := eu.send(eu.selecting("v2"))

		for _, service := range services {
			service.Kill()
		}
		unseen.say("EXIT")
		us.awaitWaiting("v2", "eu cannot be reached")
		for _, service := range services {
			require.NoError(t, service.Start(t.Context()))
		}
		awaitPassed(2)
		us.awaitWaiting("v2", "eu is in phase Canary")
		eu.awaitEntries()
		eu.awaitReady("v2", 1)
		assert.Equal(t, "v1", eu.play(), "the new replicas keep to the share")
		assert.Zero(t, us.everCreated("v2"))
		eu.send(eu.selecting("v2")).say("EXIT")
	}
	assert.EqualValues(t, 6, eu.await("v2", rolloutv1.Complete).Passed)
	us.await("v2", rolloutv1.Canary)
}

// awaitEntries waits until the test has reconnected to each replica, and they to each other.
func (f *fleet) awaitEntries() {
	for _, entry := range f.entries {
		sandboxtest.Eventually(f.t, "a replica to answer", func() error {
			reply, err := entry.Status(f.t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
			if err == nil && len(reply.GetReplicas()) < len(f.entries) {
				return fmt.Errorf("it sees the replicas %v", reply.GetReplicas())
			}
			return err
		})
	}
}
