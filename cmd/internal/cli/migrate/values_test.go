package migrate

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

var named = Target{ClusterName: "eu", Registry: "registry.example.com/billet"}

func convert(t *testing.T, text string, target Target) (billet string, noted []string) {
	t.Helper()
	agones, err := Parse([]byte(text))
	require.NoError(t, err)
	values, notes, err := Convert(agones, target)
	require.NoError(t, err)
	encoded, err := yaml.Marshal(values)
	require.NoError(t, err)
	for _, note := range notes {
		noted = append(noted, note.Value)
	}
	return string(encoded), noted
}

func sample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/agones.yaml")
	require.NoError(t, err)
	return string(text)
}

func TestConvert(t *testing.T) {
	billet, noted := convert(t, sample(t), named)
	require.YAMLEq(t, `
clusterName: eu
gameNamespaces: [default, games]
image: {registry: registry.example.com/billet, pullSecrets: [registry]}
logLevel: debug
tls: {secret: allocator-tls, clientCASecrets: [allocator-client-ca]}
pod:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: agones.dev/agones-system, operator: Exists}]}]
allocator:
  replicas: 5
  unallocatedStatusCode: 503
  ports: {api: 8444, rest: 9443, aggregated: 8460}
  service: {type: ClusterIP, rest: {port: 8443}}
  serviceAccount: {annotations: {example.com/role: allocate}}
  extraArgs: [--api-server-qps=800, --remote-allocation-timeout=5s]
  pod: {nodeSelector: {pool: system}}
controller: {resources: {limits: {memory: 1Gi}}, pod: {tolerations: []}}
ping:
  extraArgs: [--http-response=pong, --udp-rate-limit=40]
  httpService: {type: ClusterIP}
  udpService: {type: ClusterIP}
gameServers:
  minPort: 7000
  maxPort: 7500
  additionalPortRanges: {voice: [9000, 9100]}
  cloudProduct: generic
  sidecarResources: {requests: {cpu: 50m}, limits: {cpu: "0", memory: 64Mi}}
  accountName: game
  accountAnnotationsByNamespace: {games: {example.com/role: game}}
serviceMonitor: {enabled: true}`, billet)
	require.Subset(t, noted, []string{
		"agones.allocator.logLevel", "agones.allocator.tlsKey", "agones.allocator.service.loadBalancerIP", "agones.controller.numWorkers",
		"agones.featureGates", "agones.image.tag", "agones.serviceaccount.allocator.name",
	})
}

func TestAFreshClusterGetsTheServicesAndAccounts(t *testing.T) {
	billet, _ := convert(t, sample(t), Target{Fresh: true})
	var values struct {
		Allocator struct{ Service, ServiceAccount Values }
	}
	require.NoError(t, yaml.Unmarshal([]byte(billet), &values))
	service, err := yaml.Marshal(values.Allocator.Service)
	require.NoError(t, err)
	require.YAMLEq(t, `{annotations: {example.com/internal: "true"}, clusterIP: 10.0.0.44, loadBalancerIP: 192.0.2.7, ipFamilies: [IPv4],
  ipFamilyPolicy: PreferDualStack, appProtocol: kubernetes.io/h2c, rest: {port: 8443, nodePort: 30444}}`, string(service))
	require.Equal(t, "finder", values.Allocator.ServiceAccount["name"])
}

func TestAPriorityClassThatWillBeDeletedIsLeftBehind(t *testing.T) {
	for class, carried := range map[string]bool{"agones-system": false, "platform": true} {
		billet, noted := convert(t, "agones: {priorityClassName: "+class+"}", named)
		require.Equal(t, carried, strings.Contains(billet, "priorityClassName: "+class))
		require.Equal(t, []string{"agones.priorityClassName"}, noted)
	}
}

func TestTLSModes(t *testing.T) {
	for setting, want := range map[string]string{
		"disableMTLS: true":                   "tls:\n  mode: server\n  secret: allocator-tls\n",
		"disableTLS: true, disableMTLS: true": "tls:\n  mode: none\n",
	} {
		billet, _ := convert(t, "agones: {allocator: {"+setting+"}}", named)
		require.True(t, strings.HasSuffix(billet, want), billet)
	}
}

// A sibling that no rule knows is added at every level, and each must be named by itself or by a parent.
func TestNothingIsDroppedUnsaid(t *testing.T) {
	agones, err := Parse([]byte(sample(t)))
	require.NoError(t, err)
	var visit func(path []string, at Values)
	visit = func(path []string, at Values) {
		changed, added := runtime.DeepCopyJSON(agones), append(slices.Clone(path), "surprise")
		require.NoError(t, unstructured.SetNestedField(changed, "xyzzy", added...))
		values, notes, err := Convert(changed, named)
		said := slices.ContainsFunc(notes, func(n Note) bool { return strings.HasPrefix(strings.Join(added, "."), n.Value) })
		require.True(t, err != nil || said || strings.Contains(fmt.Sprint(values), "xyzzy"), "%v", added)
		for name, value := range at {
			if inner, ok := value.(Values); ok {
				visit(append(slices.Clone(path), name), inner)
			}
		}
	}
	visit(nil, agones)
}

func TestPrivateKeysAreNeverPrinted(t *testing.T) {
	const key = "-----BEGIN EC PRIVATE KEY-----\nc2VjcmV0\n-----END EC PRIVATE KEY-----"
	encoded := base64.StdEncoding.EncodeToString([]byte(key))
	values, notes, err := Convert(Values{key: "x", "agones": Values{
		"allocator":  Values{"tlsKey": key, "annotations": Values{"key": key}, "replicas": key},
		"controller": Values{"tolerations": []any{Values{"value": encoded}}},
	}}, named)
	require.NoError(t, err)
	require.Len(t, notes, 5)
	require.NotContains(t, fmt.Sprint(values, notes), "c2VjcmV0")
	require.NotContains(t, fmt.Sprint(values, notes), encoded)
}

func TestEachFormOfHelmsOutputIsRead(t *testing.T) {
	want, _ := convert(t, "gameservers: {maxPort: 7100}", named)
	for _, text := range []string{
		"USER-SUPPLIED VALUES:\r\ngameservers:\r\n  maxPort: 7100\r\n", "COMPUTED VALUES:\ngameservers: {maxPort: '7100'}",
		`{"gameservers": {"maxPort": 7100, "minPort": null}}`,
	} {
		got, noted := convert(t, text, named)
		require.Equal(t, want, got)
		require.Empty(t, noted)
	}
	want, _ = convert(t, "{}", named)
	got, _ := convert(t, "USER-SUPPLIED VALUES:\nnull\n", named)
	require.Equal(t, want, got)
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                      "is empty",
		"Error: release: not found":                "line 1",
		"- a":                                      "not Helm values",
		"a: 1\n---\nb: 2":                          "line 3: a second document",
		"clusterName: eu":                          "Billet's values already",
		"gameservers: {minPort: 9000}":             "put the lower port first",
		"gameservers: {namespaces: default}":       "gameservers.namespaces: must be a list",
		"gameservers: {namespaces: [Games]}":       "gameservers.namespaces: item 1 must be a name",
		"agones: {allocator: {disableTLS: 'no'}}":  "agones.allocator.disableTLS: must be true or false",
		"agones: {image: {sdk: {cpuLimit: 1 GB}}}": "agones.image.sdk.cpuLimit: must be a quantity",
	} {
		values, err := Parse([]byte(text))
		if err == nil {
			_, _, err = Convert(values, named)
		}
		require.ErrorContains(t, err, want, text)
	}
}
