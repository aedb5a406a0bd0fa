//go:build browser

package console_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// The cards come worst first.
const pinnedCard, scaledCard, fixedCard = "#supply > li:nth-child(1)", "#supply > li:nth-child(2)", "#supply > li:nth-child(3)"

// addFleets has the entry region's Fleet follow demand, and adds one whose servers never get Ready and one with no autoscaler.
func (w world) addFleets(t *testing.T) {
	autoscaler := func(fleet, settings string) []byte {
		return fmt.Appendf(nil, `{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {namespace: default, name: %s},
			spec: {fleetName: %[1]s, policy: {type: Demand, demand: {%s}}}}`, fleet, settings)
	}
	for _, manifest := range [][]byte{
		sandbox.FleetManifest(sandbox.Namespace, "ranked", node.SimulatedIdle, 0), autoscaler("ranked", "maxReplicas: 3"),
		sandbox.FleetManifest(sandbox.Namespace, "lobby", node.SimulatedGame, 2),
		autoscaler(sandbox.Fleet, fmt.Sprintf("minReplicas: %d, maxReplicas: 90", entryServers)),
	} {
		require.NoError(t, w.Regions[0].Apply(t.Context(), manifest))
	}
}

// waitForRanked has requests wait until the test ends.
func (w world) waitForRanked(t *testing.T, requests int) {
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for range requests {
		request := &billetv1.AllocateRequest{Allocation: sandbox.Request(), Wait: durationpb.New(5 * time.Minute)}
		request.Allocation.GameServerSelectors[0].MatchLabels["agones.dev/fleet"] = "ranked"
		request.Allocation.MultiClusterSetting = nil
		callers.Go(func() { _, _ = w.billet.Allocate(ctx, request) })
	}
	t.Cleanup(func() {
		cancel()
		callers.Wait()
	})
}

// requireFleets expects matches to have been played, and five requests to wait for ranked.
func requireFleets(p tab) {
	p.await(pinnedCard, "ranked", "At maximum", "Waiting\n5", "Starting\n3", "Maximum\n3", "raise maxReplicas")
	p.await(scaledCard, sandbox.Fleet, "Follows demand", "Demand wants", "Maximum\n90", "requests a minute")
	p.await(fixedCard, "lobby", "No autoscaler", "Ready\n2", "Replicas\n2")
	assert.NotContains(p, p.text(fixedCard), "Waiting")

	type box struct{ Top, Width, Height float64 }
	drawn := func(selector string) box {
		return evaluate[box](p, fmt.Sprintf(`document.querySelector(%q).getBoundingClientRect().toJSON()`, selector))
	}
	sandboxtest.Eventually(p, "the charts to have a past", func() error {
		for _, area := range []string{pinnedCard + " .area.warn", scaledCard + " .area.info", fixedCard + " .area.ok"} {
			if b := drawn(area); b.Width == 0 || b.Height == 0 {
				return fmt.Errorf("%s is %+v", area, b)
			}
		}
		return nil
	})
	limit := drawn(pinnedCard + " .line.limit").Top
	assert.Less(p, drawn(pinnedCard+" .line.goal").Top, limit, "demand is drawn above the maximum")
	assert.InDelta(p, limit, drawn(pinnedCard+" .area.warn").Top, 2, "supply is drawn up to it")
}

// sayAsAutoscaler puts text where a webhook's error could.
func (w world) sayAsAutoscaler(t *testing.T, text string) {
	require.NoError(t, w.Regions[0].Controller.Stop())
	scaler := &autoscalingv1.FleetAutoscaler{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "ranked"}}
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/status/conditions/0/message", "value": %q}]`, text)
	require.NoError(t, w.Regions[0].Client.Status().Patch(t.Context(), scaler, client.RawPatch(types.JSONPatchType, patch)))
}
