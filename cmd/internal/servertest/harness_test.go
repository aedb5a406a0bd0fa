// Package allocator_test runs `billet allocator` as a process, against a real API server.
package allocator_test

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/billet-project/billet/cmd/internal/cli"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// asBillet makes the test binary act as the billet command.
const asBillet = "BILLET_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asBillet) != "" {
		os.Exit(cli.Main())
	}
	sandboxtest.Main(m)
}

func command(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], append([]string{"allocator", "--bind-address", ports.Loopback}, args...)...)
	cmd.Env = append([]string{asBillet + "=1"}, env...)
	return cmd
}

// testCluster is a cluster with a CA, which every test's allocator shares.
type testCluster struct {
	*sandbox.Cluster
	ca *certs.Authority
	// proxyCA signs the API server's front proxy.
	proxyCA *certs.Authority
	// stderr, if set, takes an allocator's log in place of a file.
	stderr *os.File
}

func newTestCluster(t *testing.T) testCluster {
	s := testCluster{ca: newCA(t, "federation"), proxyCA: newCA(t, "front proxy")}
	proxy := write(t, issue(t, s.proxyCA, "front-proxy", certs.Matchmaker))
	s.Cluster = sandboxtest.OwnCluster(t, sandbox.ClusterOptions{APIServerArgs: []string{
		"--proxy-client-cert-file=" + filepath.Join(proxy, certs.CertFile),
		"--proxy-client-key-file=" + filepath.Join(proxy, certs.KeyFile),
		"--requestheader-client-ca-file=" + filepath.Join(proxy, certs.CAFile),
		"--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User",
	}})
	return s
}

func newCA(t *testing.T, name string) *certs.Authority {
	ca, err := certs.NewAuthority(name)
	require.NoError(t, err)
	return ca
}

func issue(t *testing.T, ca *certs.Authority, name string, role certs.Role) certs.Bundle {
	request := certs.Request{Name: name, Role: role}
	if role == certs.Region {
		request.Hosts = []string{ports.Loopback, "billet.default.svc"}
	}
	bundle, err := ca.Issue(request)
	require.NoError(t, err)
	return bundle
}

func write(t *testing.T, bundle certs.Bundle) string {
	dir := t.TempDir()
	require.NoError(t, bundle.WriteDir(dir))
	return dir
}

// oneServer returns a new namespace with the Ready server arena-0.
func (s testCluster) oneServer(t *testing.T) string {
	namespace := sandboxtest.Namespace(t, s.Cluster)
	s.addServer(t, namespace, "arena-0")
	return namespace
}

// addServer adds a Ready development server, which needs no Pod.
func (s testCluster) addServer(t *testing.T, namespace, name string) {
	client := s.Dynamic.Resource(schema.GroupVersionResource{Group: "agones.dev", Version: "v1", Resource: "gameservers"}).Namespace(namespace)
	_, err := client.Patch(t.Context(), name, types.ApplyPatchType, fmt.Appendf(nil, `
apiVersion: agones.dev/v1
kind: GameServer
metadata: {name: %s, labels: {mode: duel, agones.dev/fleet: arena}, annotations: {agones.dev/dev-address: 127.0.0.1}}
spec:
  ports: [{name: default, portPolicy: Static, hostPort: 7000, containerPort: 7000}]
  template: {spec: {containers: [{name: game, image: game}]}}
status: {state: Ready, address: 127.0.0.1, ports: [{name: default, port: 7000}], counters: {players: {count: 0, capacity: 100000}}}
`, name), metav1.PatchOptions{FieldManager: "test"})
	require.NoError(t, err)
}

// allocator is a running process.
type allocator struct {
	testCluster
	t                                *testing.T
	cmd                              *exec.Cmd
	log                              string
	port, healthPort, aggregatedPort int
}

// start gives the ports by Agones's environment variables.
func (s testCluster) start(t *testing.T, env []string, args ...string) *allocator {
	var pool ports.Pool
	t.Cleanup(pool.Release)
	taken, err := pool.Take(3)
	require.NoError(t, err)
	a := &allocator{
		testCluster: s, t: t, log: filepath.Join(t.TempDir(), "log"),
		port: taken[0], healthPort: taken[1], aggregatedPort: taken[2],
	}
	a.cmd = command(
		append(env, fmt.Sprint("GRPC_PORT=", a.port), fmt.Sprint("HTTP_PORT=", a.port)),
		append(args, "--kubeconfig", s.Kubeconfig, "--cluster-name", "eu",
			"--health-port", strconv.Itoa(a.healthPort), "--aggregated-api-port", strconv.Itoa(a.aggregatedPort))...)
	log, err := os.Create(a.log)
	require.NoError(t, err)
	defer log.Close()
	a.cmd.Stderr = cmp.Or(s.stderr, log)
	require.NoError(t, a.cmd.Start())
	t.Cleanup(func() {
		_ = a.cmd.Process.Kill()
		_ = a.cmd.Wait()
		if t.Failed() {
			t.Log(a.logged())
		}
	})
	return a
}

func (s testCluster) startReady(t *testing.T, env []string, args ...string) *allocator {
	a := s.start(t, env, append(args, "--tls-dir", write(t, issue(t, s.ca, "eu", certs.Region)))...)
	a.awaitPage("/ready", "ok\n")
	return a
}

func (a *allocator) logged() string {
	text, err := os.ReadFile(a.log)
	require.NoError(a.t, err)
	return string(text)
}

func (a *allocator) awaitPage(path string, wanted ...string) {
	a.t.Helper()
	sandboxtest.Eventually(a.t, path, func() error {
		_, page, err := fetch(http.DefaultClient, http.MethodGet, "http://"+ports.Addr(a.healthPort)+path, "")
		for _, want := range wanted {
			if err == nil && !strings.Contains(page, want) {
				err = fmt.Errorf("%q is not in:\n%s", want, page)
			}
		}
		return err
	})
}

// client trusts the testCluster's CA, whoever issued its own identity.
func (s testCluster) client(t *testing.T, identity certs.Bundle) *http.Client {
	material, err := certs.Parse(identity.CertPEM, identity.KeyPEM, s.ca.CertPEM())
	require.NoError(t, err)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: material.Pool(), Certificates: []tls.Certificate{*material.Certificate}},
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (a *allocator) allocate(client *http.Client, body string, headers ...string) (string, error) {
	code, reply, err := fetch(client, http.MethodPost, "https://"+ports.Addr(a.port)+"/gameserverallocation", body, headers...)
	if err == nil && code != http.StatusOK {
		err = fmt.Errorf("status %d: %s", code, reply)
	}
	return reply, err
}

func fetch(client *http.Client, method, url, body string, headers ...string) (int, string, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// joining can be sent any number of times to one server.
func joining(namespace string) string {
	return `{"namespace":"` + namespace + `","gameServerSelectors":[{"gameServerState":"Allocated"},{}],` +
		`"counters":{"players":{"action":"increment","amount":1}}}`
}
