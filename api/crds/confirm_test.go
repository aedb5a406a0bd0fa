package crds_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const confirmKey = `["billet.dev/confirm-within"]`

func confirmWithin(value string) string {
	return fmt.Sprintf(`{metadata: {annotations: {billet.dev/confirm-within: %q}}}`, value)
}

func TestConfirmWithinIsAcceptedExactlyWhenTheAllocatorCanUseIt(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	failOnErrors(t, api.namespace)
	for _, value := range []string{
		"1s", "1h", "90s", " 2M\n", "\u00a030s", "1m30s", "+.5h", "1.s", "1000ms", "3600000ms", "2000000µs", "2000000μs", "3600000000000ns",
		"000000000000000030s", "1.00000000000000001m",
		"", " ", "30", "0", "0s", "999ms", "1h1ns", "-30s", "30 s", "2min", "1d", "1,5m", "true", ".s", "PT30S", "1e3s",
		"99999999h", "99999999999999999999ns", strings.Repeat("soon", 2000),
	} {
		window, unreadable := time.ParseDuration(strings.ToLower(strings.TrimSpace(value)))
		for kind, holder := range holders {
			t.Run(fmt.Sprintf("%.24q/%s", value, kind), func(t *testing.T) {
				err := api.tryCreate(t, holder.base, fmt.Sprintf(holder.wrap, confirmWithin(value)))
				if unreadable == nil && time.Second <= window && window <= time.Hour {
					require.NoError(t, err)
					return
				}
				requireRefused(t, err, holder.path+"metadata.annotations"+confirmKey)
				require.ErrorContains(t, err, "from 1s to 1h; give one with its unit")
			})
		}
	}
}

func TestConfirmWithinIsRefusedWhereItWouldDoNothing(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	annotation, label := confirmWithin("30s"), `{metadata: {labels: {billet.dev/confirm-within: 30s}}}`
	inTemplate := func(layer string) string { return `{spec: {template: ` + layer + `}}` }
	for _, tc := range []struct{ kind, layer, field string }{
		{"Fleet", annotation, "metadata.annotations"},
		{"GameServerSet", annotation, "metadata.annotations"},
		{"Fleet", label, "metadata.labels"},
		{"GameServer", label, "metadata.labels"},
		{"Fleet", inTemplate(label), "spec.template.metadata.labels"},
		{"Fleet", inTemplate(inTemplate(annotation)), "spec.template.spec.template.metadata.annotations"},
		{"GameServer", inTemplate(annotation), "spec.template.metadata.annotations"},
		{"Fleet", `spec: {allocationOverflow: {annotations: {billet.dev/confirm-within: 30s}}}`, "spec.allocationOverflow.annotations"},
	} {
		holder := holders[tc.kind]
		err := api.tryCreate(t, holder.base, tc.layer)
		requireRefused(t, err, tc.field+confirmKey)
		require.ErrorContains(t, err, "move it to "+holder.path+"metadata.annotations")
	}
	require.NoError(t, api.tryCreate(t, fleet, annotation, inTemplate(annotation)), "a copy of the template's")

	stored := api.create(t, fleet)
	requireRefused(t, api.tryPatch(t, stored, annotation), "metadata.annotations"+confirmKey)
	requireRefused(t, api.tryPatch(t, stored, inTemplate(confirmWithin("30"))), "spec.template.metadata.annotations"+confirmKey)
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func TestSettingConfirmWithinWarns(t *testing.T) {
	t.Parallel()
	var heard warnings
	api, config := newAPI(t), rest.CopyConfig(sandboxtest.Cluster(t).Config)
	config.WarningHandler, config.WarningHandlerWithContext = &heard, nil
	api.client = dynamic.NewForConfigOrDie(config)
	requireWarnings := func(count int, err error) {
		t.Helper()
		require.NoError(t, err)
		require.Len(t, heard, count)
		for _, text := range heard {
			require.Contains(t, text, "a game that does not call SDK Allocate in time after each allocation is shut down, with any players on it")
		}
		heard = nil
	}
	for _, holder := range holders {
		requireWarnings(0, api.tryCreate(t, holder.base))
		requireWarnings(1, api.tryCreate(t, holder.base, fmt.Sprintf(holder.wrap, confirmWithin("30s"))))
	}
	requireWarnings(0, api.tryCreate(t, gameServer, confirmWithin("30s"), ownedBy("GameServerSet", "owned")))

	stored := api.create(t, fleet, `spec: {template: `+confirmWithin("30s")+`}`)
	requireWarnings(1, nil)
	requireWarnings(0, api.tryPatch(t, stored, `spec: {replicas: 3}`))
	requireWarnings(1, api.tryPatch(t, stored, `spec: {template: `+confirmWithin("10s")+`}`))
	requireWarnings(0, api.tryPatch(t, stored, `spec: {template: {metadata: {annotations: null}}}`))
}
