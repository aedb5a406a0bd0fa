package crds_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

func TestBadFleetsAreRefusedOnCreateAndUpdate(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	stored := api.create(t, fleet, `metadata: {name: stored}`)
	for spec, field := range map[string]string{
		`replicas: -1`:                                                    "replicas",
		`scheduling: Spread`:                                              "scheduling",
		`strategy: {type: BlueGreen}`:                                     "strategy.type",
		`strategy: {rollingUpdate: {maxSurge: 0}}`:                        "strategy.rollingUpdate.maxSurge",
		`strategy: {rollingUpdate: {maxSurge: 3000000000}}`:               "strategy.rollingUpdate.maxSurge",
		`strategy: {rollingUpdate: {maxSurge: "5"}}`:                      "strategy.rollingUpdate.maxSurge",
		`strategy: {rollingUpdate: {maxUnavailable: 0%}}`:                 "strategy.rollingUpdate.maxUnavailable",
		`strategy: {rollingUpdate: {maxUnavailable: 100%}}`:               "strategy.rollingUpdate.maxUnavailable",
		`priorities: [{type: Player, key: a}]`:                            "priorities[0].type",
		`priorities: [{type: List}]`:                                      "priorities[0].key",
		`priorities: [{type: List, key: a, order: Up}]`:                   "priorities[0].order",
		`allocationOverflow: {labels: {a: "b c"}}`:                        `allocationOverflow.labels["a"]`,
		`allocationOverflow: {annotations: {billet.dev/claim: a}}`:        `allocationOverflow.annotations["billet.dev/claim"]`,
		`template: {metadata: {annotations: {billet.dev/claim: a}}}`:      `template.metadata.annotations["billet.dev/claim"]`,
		`template: {metadata: {labels: {"-a": b}}}`:                       `template.metadata.labels["-a"]`,
		`template: {spec: {ports: [{containerPort: 1, hostPort: 7000}]}}`: "template.spec.ports[0].hostPort",
	} {
		t.Run(spec, func(t *testing.T) {
			requireRefused(t, api.tryCreate(t, fleet, "spec: {"+spec+"}"), "spec."+field)
			requireRefused(t, api.tryPatch(t, stored, "spec: {"+spec+"}"), "spec."+field)
		})
	}
	require.NoError(t, api.tryPatch(t, stored, `spec: {strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 99%}}}`))
	require.NoError(t, api.tryPatch(t, stored, `spec: {strategy: {type: Recreate, rollingUpdate: {maxSurge: 0}}}`))
}

func TestNamesFitALabel(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for _, holder := range holders {
		require.NoError(t, api.tryCreate(t, holder.base, "metadata: {name: "+strings.Repeat("a", 63)+"}"))
		requireRefused(t, api.tryCreate(t, holder.base, "metadata: {name: "+strings.Repeat("a", 64)+"}"), "metadata.name")
	}
}

func TestASetsTemplateIsFixed(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	stored := api.create(t, set)
	for template, field := range map[string]string{
		`metadata: {labels: {a: b}}`:                                           "metadata.labels",
		`spec: {ports: [{containerPort: 1}]}`:                                  "spec.ports",
		`spec: {health: {disabled: true}}`:                                     "spec.health",
		`spec: {counters: {rooms: {}}}`:                                        "spec.counters",
		`spec: {template: {spec: {containers: [{name: game, image: other}]}}}`: "spec.template.spec.containers",
		`spec: {template: {spec: {containers: [{name: game, image: billet-udp-game, ` +
			`env: [{name: A, value: b}]}]}}}`: "spec.template.spec.containers",
	} {
		requireRefused(t, api.tryPatch(t, stored, "spec: {template: {"+template+"}}"), "spec.template."+field)
	}
	require.NoError(t, api.tryPatch(t, stored, `spec: {replicas: 5, scheduling: Distributed}`))
}

func TestReplicasSurviveAManifestWithoutThem(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	manifest := object(t, fleet)
	apply := func() (int64, bool) {
		applied, err := api.of(manifest).Apply(t.Context(), "x", manifest, metav1.ApplyOptions{FieldManager: "kubectl"})
		require.NoError(t, err)
		replicas, found, err := unstructured.NestedInt64(applied.Object, "spec", "replicas")
		require.NoError(t, err)
		return replicas, found
	}
	_, found := apply()
	require.False(t, found, "replicas has no default")

	// This is the request that kubectl scale makes.
	_, err := api.of(manifest).Patch(t.Context(), "x", types.MergePatchType, []byte(`{"spec":{"replicas":7}}`), metav1.PatchOptions{}, "scale")
	require.NoError(t, err)
	replicas, _ := apply()
	require.EqualValues(t, 7, replicas)
}

// A default in one and not the other would look like a changed template, and start a rollout.
func TestFleetsAndSetsStoreATemplateAlike(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	template := `spec: {template: {spec: {counters: {rooms: {}}, lists: {players: {}}, template: {spec: {containers: [
		{name: game, ports: [{containerPort: 80}], envFrom: [{secretRef: {}}], resources: {limits: {cpu: 0.5}}}]}}}}}`
	stored := func(base string) map[string]any {
		stored, _, err := unstructured.NestedMap(api.create(t, base, template).Object, "spec", "template", "spec")
		require.NoError(t, err)
		return stored
	}
	ofFleet := stored(fleet)
	require.Equal(t, stored(set), ofFleet)
	defaults := object(t, `{counters: {rooms: {count: 0, capacity: 1000}}, lists: {players: {capacity: 1000, values: []}}}`)
	require.Subset(t, ofFleet, defaults.Object)
}
