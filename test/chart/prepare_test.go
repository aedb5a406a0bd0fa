//go:build chart

package chart

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/manual"
)

func TestConvertedValuesPassTheChart(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	convert := sandboxtest.Build(t, "cmd/billet") + " migrate values --cluster-name eu -f - "
	sample := "<" + filepath.Join(shell.Checkout, "cmd/internal/cli/migrate/testdata/agones.yaml")
	for input, want := range map[string]string{
		sample:              "--http-port=9443",
		"--fresh " + sample: "loadBalancerIP: 192.0.2.7",
		"<<<null":           "--client-ca-secret=allocator-client-ca",
		"--fresh <<<'agones: {allocator: {disableTLS: true, service: {http: {port: 80}}}}'": "--http-port=8460",
	} {
		notes := shell.Run(t, convert+input+" >converted.yaml")
		require.Contains(t, notes, "image.registry: ")
		require.NotContains(t, notes+shell.Run(t, "cat converted.yaml"), "PRIVATE KEY")
		require.Contains(t, shell.Run(t, "helm template billet charts/billet -f converted.yaml"), want)
	}
}

// readOnly returns the flag for a kubeconfig whose every request must be a read.
func readOnly(t *testing.T, cluster *sandbox.Cluster, user string) string {
	t.Helper()
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate.UserName = user
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(config)
	require.NoError(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method, r.URL.Path)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	const format = "{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: eu, context: {cluster: c}}], current-context: eu}"
	require.NoError(t, os.WriteFile(path, fmt.Appendf([]byte("---\n"), format, server.URL), 0o600))
	return " --kubeconfig " + path
}

// migrateCheck returns the exit status, and each finding as "severity Check: what".
func migrateCheck(t *testing.T, shell manual.Shell, flags string) (status int, findings []string) {
	t.Helper()
	output, err := shell.Try(sandboxtest.Build(t, "cmd/billet") + " migrate check -o json" + flags)
	if exit := new(exec.ExitError); err != nil {
		require.ErrorAs(t, err, &exit)
		status = exit.ExitCode()
	}
	var report struct {
		Checks []struct {
			Name     string
			Findings []struct{ Severity, What, Cure string }
		}
	}
	require.NoError(t, json.NewDecoder(strings.NewReader(output)).Decode(&report), output)
	for _, check := range report.Checks {
		for _, finding := range check.Findings {
			require.NotEmpty(t, finding.Cure)
			findings = append(findings, fmt.Sprintf("%s %s: %s", finding.Severity, check.Name, finding.What))
		}
	}
	return status, findings
}

// requireFindings holds the findings to contain these, and no other problem.
func requireFindings(t *testing.T, findings []string, wanted ...string) {
	t.Helper()
	all := strings.Join(findings, "\n")
	for _, want := range wanted {
		require.Contains(t, all, want)
	}
	for _, finding := range findings {
		expected := slices.ContainsFunc(wanted, func(want string) bool { return strings.Contains(finding, want) })
		require.True(t, expected || strings.HasPrefix(finding, "warning"), "%s\n\nin:\n%s", finding, all)
	}
}

func TestMigrateCheckFindsWhatWouldBreakAndOnlyReads(t *testing.T) {
	t.Parallel()
	shell, cluster := newCluster(t)
	groups := map[string]string{"Fleet": "agones.dev", "GameServerSet": "agones.dev", "FleetAutoscaler": "autoscaling.agones.dev"}
	for kind, group := range groups {
		shell.Run(t, fmt.Sprintf(`kubectl create -f - <<<'{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
			"metadata": {"name": "%[2]s.%[3]s"}, "spec": {"group": "%[3]s", "names": {"kind": "%[1]s", "plural": "%[2]s"}, "scope": "Namespaced",
			"versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}'`,
			kind, strings.ToLower(kind)+"s", group))
	}
	shell.Run(t, `helm install agones ./agones -n agones-system --create-namespace --server-side=false \
			--set agones.allocator.service.http.port=8443,agones.allocator.service.http.targetPort=9443,gameservers.maxPort=7500 \
			--set-json 'agones.serviceaccount.sdk.annotations={"default": {"example.com/role": "game"}}'
		kubectl wait crd --all --for condition=Established
		kubectl set env -n agones-system deployment/agones-controller MIN_PORT=7000 MAX_PORT=7500
		kubectl set env -n agones-system deployment/agones-allocator GRPC_PORT=8443 HTTP_PORT=9443`)
	authority, err := certs.NewAuthority("agones")
	require.NoError(t, err)
	bundle, err := authority.Issue(certs.Request{Name: "eu", Role: certs.Region, Hosts: []string{"eu.example.com"}})
	require.NoError(t, err)
	var identity corev1.Secret
	require.NoError(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: "agones-system", Name: "allocator-tls"}, &identity))
	identity.Data = map[string][]byte{certs.CertFile: bundle.CertPEM, certs.KeyFile: bundle.KeyPEM}
	require.NoError(t, cluster.Client.Update(t.Context(), &identity))
	admin := readOnly(t, cluster, "")

	shell.Run(t, sandboxtest.Build(t, "cmd/billet")+" migrate values --cluster-name eu >eu.yaml"+admin)
	for _, flags := range []string{"", " -f eu.yaml"} {
		status, findings := migrateCheck(t, shell, admin+flags)
		requireFindings(t, findings, "warning Leftovers: MutatingWebhookConfiguration zzz-agones-mutation-webhook",
			"warning Leftovers: Secret agones-cert", "warning Allocator: GameServerAllocation", "warning Certificates: client-ca.crt")
		require.Zero(t, status)
	}

	shell.Examples = strings.NewReplacer("billet migrate", sandboxtest.Build(t, "cmd/billet")+" migrate")
	require.Contains(t, shell.Follow(t, "migrate.md", "check"), "0 problems")

	status, findings := migrateCheck(t, shell, readOnly(t, cluster, "nobody"))
	require.Equal(t, 1, status)
	requireFindings(t, findings, "skipped Values", "skipped Agones", "skipped Namespaces", "skipped Fleets", "skipped Autoscalers",
		"skipped Policies", "skipped Platform", "skipped Port ranges", "skipped Accounts", "skipped Allocator", "skipped Certificates",
		"skipped Leftovers")

	shell.Run(t, `kubectl create namespace forgotten
		kubectl label namespace forgotten games=true
		kubectl create -f agones-objects.yaml
		kubectl patch rolebinding agones-sdk-access --type json \
			-p '[{"op": "add", "path": "/subjects/-", "value": {"kind": "ServiceAccount", "name": "own", "namespace": "default"}}]'
		kubectl set env -n agones-system deployment/agones-controller CLOUD_PRODUCT=gke-autopilot STACKDRIVER_EXPORTER=true
		kubectl label -n agones-system deployment/agones-controller helm.toolkit.fluxcd.io/name=agones
		kubectl set env -n agones-system deployment/agones-allocator DISABLE_MTLS=true HTTP_UNALLOCATED_STATUS_CODE=503
		echo '{clusterName: eu, gameNamespaces: [default, absent], gameNamespaceLabels: {games: "true"}}' >careless.yaml`)
	status, findings = migrateCheck(t, shell, admin+" -f careless.yaml")
	requireFindings(t, findings,
		"problem Namespaces: the game namespace absent does not exist",
		"problem Namespaces: namespace forgotten would not be served",
		`problem Fleets: Fleet default/voice: spec.template.spec.ports[0].range: there is no range "voice"`,
		"problem Fleets: Fleet forgotten/big: spec.template.spec.lists.players.capacity: must be at most 1000",
		"problem Fleets: GameServer default/unquoted: spec.template.spec.containers[0].env[0].value",
		"problem Fleets: GameServerSet default/windows: spec.template.spec.template: asks for Windows",
		"warning Agones: Argo CD or Flux", "warning Agones: metrics go to Stackdriver",
		"problem Autoscalers: FleetAutoscaler default/nightly: spec.policy.schedule.activePeriod.startCron",
		"problem Policies: the Secret default/gone",
		"problem Platform: this is GKE Autopilot",
		"problem Port ranges: the range default would be 7000-8000, and Agones's is 7000-7500",
		"problem Accounts: the account default/agones-sdk has the annotation example.com/role",
		"problem Accounts: system:serviceaccount:default:own has its rights from",
		"warning Accounts: Fleet default/voice runs as own",
		"problem Allocator: tls.mode is mutual",
		`problem Allocator: "no server" would be status 429`,
		"problem Allocator: port 8443 of the Service agones-allocator goes to 9443",
		"problem Certificates: no caller would be trusted")
	require.Equal(t, 3, status)
}
