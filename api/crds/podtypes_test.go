package crds_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// Each case is also put to Go's own decoder, which the policy must agree with.
func TestAPodTemplateIsStoredOnlyIfGoCanDecodeIt(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	game := func(fields string) string { return `containers: [{name: game, ` + fields + `}]` }
	claim := func(fields string) string {
		return `volumes: [{name: a, ephemeral: {volumeClaimTemplate: {` + fields + `}}}]`
	}
	for pod, field := range map[string]string{
		game(`env: [{name: A, value: a}, {name: PORT, value: 7777}]`): "containers[0].env[1].value",
		game(`args: [--port, 7777]`):                                  "containers[0].args[1]",
		game(`command: run`):                                          "containers[0].command",
		game(`ports: [{containerPort: "80"}]`):                        "containers[0].ports[0].containerPort",
		game(`ports: [{containerPort: 1.5}]`):                         "containers[0].ports[0].containerPort",
		game(`ports: [{containerPort: 3000000000}]`):                  "containers[0].ports[0].containerPort",
		game(`resources: {limits: {cpu: lots}}`):                      "containers[0].resources.limits.cpu",
		game(`livenessProbe: {httpGet: {port: true}}`):                "containers[0].livenessProbe.httpGet.port",
		`hostNetwork: "true"`:                                         "hostNetwork",
		`nodeSelector: {spot: true}`:                                  "nodeSelector.spot",
		`securityContext: [a]`:                                        "securityContext",
		claim(`metadata: {creationTimestamp: today}`):                 "volumes[0].ephemeral.volumeClaimTemplate.metadata.creationTimestamp",
		claim(`spec: {selector: {matchExpressions: [{values: [1]}]}}`): "volumes[0].ephemeral.volumeClaimTemplate.spec.selector." +
			"matchExpressions[0].values[0]",

		game(`env: [{name: PORT, value: "7777"}], args: null, resources: {limits: {cpu: 0.5, memory: 1Gi}}`): "",
		game(`livenessProbe: {httpGet: {port: web}}, readinessProbe: {tcpSocket: {port: 80}}`):               "",
		claim(`metadata: {creationTimestamp: "2030-01-02T15:04:05Z"}`):                                       "",
		`terminationGracePeriodSeconds: 3000000000, fieldOfALaterKubernetes: {a: [1]}`:                       "",
	} {
		text, err := yaml.YAMLToJSON([]byte(`{` + pod + `}`))
		require.NoError(t, err)
		require.Equal(t, field == "", json.Unmarshal(text, &corev1.PodSpec{}) == nil, pod)
		for _, kind := range []string{"GameServer", "GameServerSet"} {
			holder := holders[kind]
			err := api.tryCreate(t, holder.base, fmt.Sprintf(holder.wrap, `{spec: {template: {spec: {`+pod+`}}}}`))
			if field == "" {
				require.NoError(t, err, pod)
			} else {
				requireRefused(t, err, holder.path+"spec.template.spec."+field)
			}
		}
	}

	unquoted := `spec: {template: {spec: {hostname: 1}}}`
	requireRefused(t, api.tryPatch(t, api.create(t, gameServer), unquoted), "spec.template.spec.hostname")
	large := `spec: {template: {spec: {` + game(`env: [`+strings.Repeat(`{name: A, value: a}, `, 1000)+`{name: B, value: 1}]`) + `}}}`
	requireRefused(t, api.tryCreate(t, gameServer, `metadata: {name: large}`, large), "spec.template.spec.containers[0].env[1000].value")
	const labelled = `metadata: {name: labelled, labels: {agones.dev/gameserverset: x}}`
	requireRefused(t, api.tryCreate(t, gameServer, labelled, unquoted), "spec.template.spec.hostname")
	ofASet := api.create(t, gameServer, labelled)
	require.NoError(t, api.tryPatch(t, ofASet, unquoted), "no update of a set's server pays for the check")
}
