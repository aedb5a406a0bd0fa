package crds_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// holders are the kinds that hold a GameServer's metadata and spec, and where.
var holders = map[string]struct{ base, wrap, path string }{
	"GameServer":    {gameServer, "%s", ""},
	"Fleet":         {fleet, "{spec: {template: %s}}", "spec.template."},
	"GameServerSet": {set, "{spec: {template: %s}}", "spec.template."},
}

const (
	dev           = `metadata: {annotations: {agones.dev/dev-address: 192.0.2.7}}`
	twoContainers = `template: {spec: {containers: [{name: game}, {name: logs}], ` +
		`initContainers: [{name: proxy, restartPolicy: Always}, {name: setup}]}}`
)

func withResources(resources string) string {
	return `spec: {template: {spec: {containers: [{name: game, resources: ` + resources + `}]}}}`
}

func TestBadServersAreRefusedWhereverTheyAreWritten(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for name, tc := range map[string]struct{ server, field string }{
		"no template":               {`spec: {template: null}`, "spec.template"},
		"no containers":             {`spec: {template: {spec: {containers: []}}}`, "spec.template.spec.containers"},
		"which container":           {`spec: {` + twoContainers + `}`, "spec.container"},
		"unknown container":         {`spec: {container: other, ` + twoContainers + `}`, "spec.container"},
		"container name":            {`spec: {template: {spec: {containers: [{name: My_Game}]}}}`, "spec.template.spec.containers[0].name"},
		"chosen container name":     {`spec: {container: A, template: {spec: {containers: [{name: A}, {name: b}]}}}`, "spec.container"},
		"default port needs one":    {`spec: {ports: [{containerPort: 1}, {name: b}]}`, "spec.ports[1].containerPort"},
		"static port needs one":     {`spec: {ports: [{portPolicy: Static, hostPort: 7000}]}`, "spec.ports[0].containerPort"},
		"dynamic host port":         {`spec: {ports: [{portPolicy: "", containerPort: 1, hostPort: 7000}]}`, "spec.ports[0].hostPort"},
		"passthrough host port":     {`spec: {ports: [{portPolicy: Passthrough, hostPort: 7000}]}`, "spec.ports[0].hostPort"},
		"passthrough own port":      {`spec: {ports: [{portPolicy: Passthrough, containerPort: 1}]}`, "spec.ports[0].containerPort"},
		"port on unknown container": {`spec: {ports: [{containerPort: 1, container: other}]}`, "spec.ports[0].container"},
		"port on init container": {
			`spec: {container: game, ports: [{containerPort: 1, container: setup}], ` + twoContainers + `}`,
			"spec.ports[0].container",
		},
		"port too high":       {`spec: {ports: [{containerPort: 65536}]}`, "spec.ports[0].containerPort"},
		"port policy":         {`spec: {ports: [{containerPort: 1, portPolicy: dynamic}]}`, "spec.ports[0].portPolicy"},
		"protocol":            {`spec: {ports: [{containerPort: 1, protocol: SCTP}]}`, "spec.ports[0].protocol"},
		"negative period":     {`spec: {health: {periodSeconds: -1}}`, "spec.health.periodSeconds"},
		"period beyond int32": {`spec: {health: {periodSeconds: 3000000000}}`, "spec.health.periodSeconds"},
		"scheduling":          {`spec: {scheduling: Spread}`, "spec.scheduling"},
		"log level":           {`spec: {sdkServer: {logLevel: Loud}}`, "spec.sdkServer.logLevel"},
		"SDK port":            {`spec: {sdkServer: {grpcPort: 70000}}`, "spec.sdkServer.grpcPort"},
		"player capacity":     {`spec: {players: {initialCapacity: -1}}`, "spec.players.initialCapacity"},
		"negative count":      {`spec: {counters: {rooms: {count: -1}}}`, "spec.counters.rooms.count"},
		"list capacity":       {`spec: {lists: {players: {capacity: 1001}}}`, "spec.lists.players.capacity"},
		"repeated list value": {`spec: {lists: {players: {values: [a, a]}}}`, "spec.lists[players].values[1]"},
		"eviction":            {`spec: {eviction: {safe: Sometimes}}`, "spec.eviction.safe"},
		"immutable replicas":  {`spec: {immutableReplicas: 2}`, "spec.immutableReplicas"},
		"negative limit":      {withResources(`{limits: {memory: -1Mi}}`), "spec.template.spec.containers[0].resources.limits[memory]"},
		"request above limit": {
			withResources(`{requests: {cpu: 0.6}, limits: {cpu: 500m}}`),
			"spec.template.spec.containers[0].resources.requests[cpu]",
		},
		"init request above limit": {
			`spec: {template: {spec: {initContainers: [{name: a, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]}}}`,
			"spec.template.spec.initContainers[0].resources.requests[cpu]",
		},
		"Pod label key":      {`spec: {template: {metadata: {labels: {"a b": c}}}}`, `spec.template.metadata.labels["a b"]`},
		"Pod label value":    {`spec: {template: {metadata: {labels: {a: "b c"}}}}`, `spec.template.metadata.labels["a"]`},
		"Pod annotation key": {`spec: {template: {metadata: {annotations: {"a/b/c": d}}}}`, `spec.template.metadata.annotations["a/b/c"]`},
		"Pod annotations too large": {
			`spec: {template: {metadata: {annotations: {a: ` + strings.Repeat("x", 256<<10) + `}}}}`,
			"spec.template.metadata.annotations",
		},
		"Billet's keys": {
			`spec: {template: {metadata: {labels: {billet.dev/a: b}}}}`,
			`spec.template.metadata.labels["billet.dev/a"]`,
		},
		"development address": {
			`metadata: {annotations: {agones.dev/dev-address: localhost}}`,
			`metadata.annotations["agones.dev/dev-address"]`,
		},
		"development policy":    {dev + `, spec: {ports: [{containerPort: 1}]}`, "spec.ports[0].portPolicy"},
		"development host port": {dev + `, spec: {ports: [{portPolicy: Static}]}`, "spec.ports[0].hostPort"},
	} {
		for kind, holder := range holders {
			t.Run(name+"/"+kind, func(t *testing.T) {
				requireRefused(t, api.tryCreate(t, holder.base, fmt.Sprintf(holder.wrap, "{"+tc.server+"}")), holder.path+tc.field)
			})
		}
	}
}

// failOnErrors gives a namespace a copy of the template rules that refuses what it cannot evaluate.
// The real policy lets that pass, which would hide a broken rule.
func failOnErrors(t *testing.T, namespace string) {
	t.Helper()
	rules, err := os.ReadFile("admission/templates.yaml")
	require.NoError(t, err)
	strict := strings.NewReplacer("billet-templates", namespace, "failurePolicy: Ignore", "failurePolicy: Fail").Replace(string(rules)) +
		"  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: " + namespace + "}}}"
	require.NoError(t, sandboxtest.Cluster(t).Apply(t.Context(), []byte(strict)))
}

func TestGoodServersAreAcceptedWhereverTheyAreWritten(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	failOnErrors(t, api.namespace)
	for name, server := range map[string]string{
		"every port policy": `spec: {ports: [{containerPort: 1}, {portPolicy: Static, containerPort: 2, hostPort: 2, protocol: TCPUDP}, ` +
			`{portPolicy: Passthrough, range: high}, {portPolicy: None}]}`,
		"the only container": `spec: {container: ignored}`,
		"ports on other ones": `spec: {container: game, ports: [{containerPort: 1, container: logs}, ` +
			`{containerPort: 2, container: proxy}], ` + twoContainers + `}`,
		"resources":         withResources(`{requests: {cpu: 0.5, memory: 64Mi, example.com/gpu: 1}, limits: {cpu: 500m, memory: 1Gi}}`),
		"repeated variable": `spec: {template: {spec: {containers: [{name: game, env: [{name: A, value: a}, {name: A, value: b}]}]}}}`,
		"metadata": `metadata: {labels: {example.com/mode: ""}}, ` +
			`spec: {template: {metadata: {annotations: {Example.com/Note: "any text"}}}}`,
		"counters and lists":    `spec: {counters: {rooms: {}}, lists: {players: {capacity: 0}}}`,
		"development server":    dev + `, spec: {ports: [{portPolicy: Static, hostPort: 7000}], template: {spec: {containers: []}}}`,
		"from Agones's Go type": agonesServer,
	} {
		for kind, holder := range holders {
			t.Run(name+"/"+kind, func(t *testing.T) {
				require.NoError(t, api.tryCreate(t, holder.base, fmt.Sprintf(holder.wrap, "{"+server+"}")))
			})
		}
	}
}

func TestServerRulesDoNotRunOnUpdate(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	assigned := `spec: {ports: [{portPolicy: Dynamic, containerPort: 1, hostPort: 7000}]}`
	require.NoError(t, api.tryPatch(t, api.create(t, gameServer), assigned))
	require.NoError(t, api.tryCreate(t, gameServer, assigned, ownedBy("GameServerSet", "owned")),
		"a set's servers may be born with their ports")
}

func TestAFleetsSchemaChecksThePodTemplate(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	malformed := `{spec: {template: {spec: {containers: oops}}}}`
	requireRefused(t, api.tryCreate(t, fleet, `spec: {template: `+malformed+`}`), "spec.template.spec.template.spec.containers")
	requireRefused(t, api.tryCreate(t, fleet, `spec: {template: {`+withResources(`{limits: {cpu: lots}}`)+`}}`),
		"spec.template.spec.template.spec.containers[0].resources.limits.cpu")
	require.ErrorContains(t, api.tryCreate(t, fleet, `spec: {template: {spec: {template: {spec: {nodeSelecter: {}}}}}}`), "nodeSelecter")
}

func ownedBy(kind, name string) string {
	return `metadata: {name: ` + name + `, ` +
		`ownerReferences: [{apiVersion: agones.dev/v1, kind: ` + kind + `, name: x, uid: x, controller: true}]}`
}
