//go:build browser

package console_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Each of these troubles leaves every region reachable and with Ready servers.
func TestTroubleAmongHealthyRegions(t *testing.T) {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Priority: 1, Servers: 2, Simulated: true, Nodes: 2},
		sandbox.RegionOptions{Name: "us", Priority: 2, NoController: true})
	eu, us := federation.Regions[0], federation.Regions[1]
	require.NoError(t, us.Seed(t.Context(), sandbox.Namespace, 2, nil))
	p := openTab(t, startBrowser(t), "http://"+eu.Allocators[0].ConsoleAddr+"/", desktop, "dark")
	p.await(".overview.ok", "2 regions healthy")
	edit := func(in *sandbox.Region, name, patch string) {
		policy := &multiclusterv1.GameServerAllocationPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: name}}
		require.NoError(t, in.Client.Patch(t.Context(), policy, client.RawPatch(types.MergePatchType, []byte(patch))))
	}

	edit(us, "eu", `{"spec": {"weight": 5}}`)
	p.await(".overview.ok", "2 regions healthy", "policies differ in us")
	p.await("#regions", "Policies differ", "100 here and 5 in us")
	edit(eu, "us", `{"spec": {"weight": 0}, "metadata": {"annotations": {"billet.dev/drained-weight": "100"}}}`)
	p.await(".overview.warn", "A drain differs between this region and us")
	p.await("#commands", "billet undrain us -n default --context eu --context us")
	edit(eu, "us", `{"spec": {"weight": 100}}`)
	p.await(".overview.ok", "2 regions healthy")

	require.NoError(t, eu.Apply(t.Context(), sandbox.FleetManifest(sandbox.Namespace, "duel", node.SimulatedGame, 1)))
	p.await("#stock", "duel", "1 ready · 0 matches")
	request := &billetv1.AllocateRequest{Allocation: sandbox.Request()}
	request.Allocation.GameServerSelectors[0].MatchLabels["agones.dev/fleet"] = "duel"
	billet := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, eu.Allocators[0].Addr))
	_, err := billet.Allocate(t.Context(), request)
	require.NoError(t, err)
	p.await(".overview.warn strong", "Fleet duel is sold out everywhere")
	p.await("#stock > li", "duel", "Sold out", "0 ready · 1 match")
	_, err = billet.Allocate(t.Context(), request)
	require.Error(t, err)
	p.await(".overview.bad", "Fleet duel is sold out everywhere", "being refused", "1 found no server")

	require.NoError(t, eu.Apply(t.Context(), fmt.Appendf(nil, `{apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy,
		metadata: {namespace: default, name: asia}, spec: {priority: 3, weight: 100,
		connectionInfo: {clusterName: asia, namespace: default, allocationEndpoints: [%q]}}}`, us.Endpoint.Addr())))
	p.await(".overview.bad", "asia: wrong cluster")
	p.await(".region", "asia", "Wrong cluster", "allocationEndpoints")
	p.await("#stock > li", "asia", "not known")
	p.await("#commands", "kubectl edit gsap asia -n default --context eu")
	assert.NotContains(t, p.text("#commands"), "drain")
	p.capture(shots + "trouble.png")
	p.requireFits()
	assert.Empty(t, evaluate[[]string](p, faintText))
}
