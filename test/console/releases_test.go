//go:build browser

package console_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/demo"
)

// The rows come by wave.
const northRow, westRow, eastRow = ".progress:nth-child(1)", ".progress:nth-child(2)", ".progress:nth-child(3)"

// The entry region's controller is real. eu-north has none, so the test writes its status.
func TestReleases(t *testing.T) {
	w := startWorld(t, 1)
	w.north = w.addRegion(t, demo.Regions[1], 20*time.Millisecond, 2)
	w.addRegion(t, demo.Regions[2], 80*time.Millisecond, 2)
	p := openTab(t, w.browser, w.address, desktop, "dark")
	p.await("#overview", "3 regions healthy")
	assert.NotContains(t, p.text("main"), "Releases")

	w.addRollout(t, sandbox.Namespace)
	p.await(westRow, "eu-west", "wave 2 · local", "Complete", "Share\n100%")
	p.await(northRow, "eu-north", "wave 1", "No FleetRollout")
	p.await(eastRow, "us-east", "not waited for", "has no FleetRollout for Fleet game")
	assert.Equal(t, "3 regions healthy", p.text(".overview.ok strong"))

	fleet := &agonesv1.Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: sandbox.Fleet}}
	version := `{"spec": {"template": {"metadata": {"labels": {"app.kubernetes.io/version": "1.5"}}}}}`
	require.NoError(t, w.Regions[0].Client.Patch(t.Context(), fleet, client.RawPatch(types.MergePatchType, []byte(version))))
	p.await(".overview.warn", "Release 1.5 of game waits for word from eu-north", "3 regions healthy")
	p.await(westRow, "Waiting", "Release\n1.5", "Share\n0%", "waiting for earlier waves: eu-north")

	w.addRollout(t, "eu-north")
	w.sayAsNorth(t, `{"phase": "Canary", "release": "1.5", "step": 2, "steps": 2, "share": "50%", "passed": 1040, "needed": 1200, "failed": 7,
		"reason": "Matches", "message": "waiting for 160 more of its matches"}`)
	p.await(northRow, "Canary", "Step\n2 of 2", "Share\n50%", "Passed\n1,040 of 1,200", "Failed\n7", "waiting for 160 more")
	p.await(".overview.ok", "3 regions healthy")
	p.capture(shots + "release.png")

	hostile := `<img src=/x onerror=alert(1)><b id=injected>` + strings.Repeat("w", 120)
	w.sayAsNorth(t, fmt.Sprintf(`{"phase": "RolledBack", "share": "0%%", "reason": "MatchesFailed", "message": %q}`, hostile))
	p.await(".overview.bad strong", "Release 1.5 of game was rolled back in eu-north")
	p.await(northRow, "Rolled back", "Passed\n1,040\n", hostile)
	assert.Zero(t, evaluate[int](p, `document.querySelectorAll("#injected, main img").length`))

	for range 3 {
		w.crashMatch(t)
	}
	p.await(".overview.bad", "Matches of game keep crashing", "was rolled back in eu-north")
	p.await("#supply", "Matches crashing", "3 of the last 3 matches")

	w.north.Cut()
	p.await(northRow, "Unreachable")
	p.await(".overview.bad", "eu-north: unreachable", "Matches of game keep crashing", "waits for word from eu-north")
	require.NoError(t, w.north.Heal())
	for scheme, width := range map[string]int64{"light": phone, "dark": desktop} {
		p := openTab(t, w.browser, w.address, width, scheme)
		p.await(northRow, hostile)
		p.capture(fmt.Sprintf("%srolled-back-%d.png", shots, width))
		p.requireFits()
		assert.Empty(t, evaluate[[]string](p, faintText))
	}
}

func (w world) addRollout(t *testing.T, namespace string) {
	require.NoError(t, w.Regions[0].Apply(t.Context(), fmt.Appendf(nil, `{apiVersion: billet.dev/v1, kind: FleetRollout,
		metadata: {namespace: %s, name: game}, spec: {fleetName: game, waves: [[eu-north], [eu-west]]}}`, namespace)))
}

func (w world) sayAsNorth(t *testing.T, status string) {
	rollout := &rolloutv1.FleetRollout{ObjectMeta: metav1.ObjectMeta{Namespace: "eu-north", Name: "game"}}
	patch := client.RawPatch(types.MergePatchType, []byte(`{"status": `+status+`}`))
	require.NoError(t, w.Regions[0].Client.Status().Patch(t.Context(), rollout, patch))
}

func (w world) crashMatch(t *testing.T) {
	request := &billetv1.AllocateRequest{Allocation: sandbox.Request(), Wait: durationpb.New(time.Minute)}
	request.Allocation.MultiClusterSetting = nil
	got, err := w.billet.Allocate(t.Context(), request)
	require.NoError(t, err)
	require.NoError(t, w.Regions[0].Nodes.EndContainer(t.Context(), sandbox.Namespace, got.GetServer().GetGameServerName(), "game", 1))
}
