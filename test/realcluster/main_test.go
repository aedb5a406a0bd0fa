//go:build realcluster

// Package realcluster follows the manual on clusters with real kubelets. The script ./run starts them, and
// runs these tests beside them, in a network namespace with no way out.
package realcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/test/internal/manual"
)

// state is the script's folder.
var state = os.Getenv("STATE")

func TestMain(m *testing.M) {
	if err := checkIsolated(); err != nil {
		fmt.Fprintf(os.Stderr, "%v; run these tests with `make test-cluster`\n", err)
		os.Exit(1)
	}
	m.Run()
}

// checkIsolated keeps packets for the clusters' addresses from following the machine's own routes.
func checkIsolated() error {
	own, ownErr := os.Stat("/proc/self/ns/net")
	hub, hubErr := os.Stat("/run/netns/billet-hub")
	if ownErr != nil || hubErr != nil || !os.SameFile(own, hub) || state == "" {
		return errors.New("this is not the clusters' network namespace")
	}
	return nil
}

// region is a node that cluster.sh started, and the kubeconfig context of its name.
type region string

const (
	eu   region = "eu"
	us   region = "us"
	asia region = "asia"
)

// ip is the node's address, and that of its load balancers. It is empty while the region is down.
func (r region) ip() string {
	index, err := os.ReadFile(filepath.Join(state, string(r), "index"))
	if err != nil {
		return ""
	}
	return "10.77.0." + strings.TrimSpace(string(index))
}

func (r region) endpoint() string { return net.JoinHostPort(r.ip(), "443") }

// shell is a terminal with a context for each region that is up, and r's as the current one.
func (r region) shell() manual.Shell {
	checkout, _ := os.Getwd() // the script starts there
	configs := []string{filepath.Join(state, string(r), "admin.conf")}
	examples := []string{"registry.example.com/billet", "localhost"}
	for _, other := range []region{eu, us, asia} {
		if other.ip() != "" {
			configs = append(configs, filepath.Join(state, string(other), "admin.conf"))
			examples = append(examples, string(other)+".example.com", other.ip())
		}
	}
	home := filepath.Join(state, "home")
	return manual.Shell{Checkout: checkout, Dir: home, Examples: strings.NewReplacer(examples...), Env: []string{
		"HOME=" + home, "KUBECONFIG=" + strings.Join(configs, ":"), "BILLET_TRUST_DIR=",
		"PATH=" + filepath.Join(checkout, "test/realcluster") + ":" + os.Getenv("PATH"),
	}}
}

func (r region) run(t testing.TB, format string, args ...any) string {
	t.Helper()
	return r.shell().Run(t, fmt.Sprintf(format, args...))
}

func (r region) try(format string, args ...any) (string, error) {
	return r.shell().Try(fmt.Sprintf(format, args...))
}

// follow runs a block of docs/install.md.
func (r region) follow(t testing.TB, block string) string {
	t.Helper()
	return r.shell().Follow(t, "install.md", block)
}

// await repeats a script until its whole output matches the pattern.
func (r region) await(t testing.TB, pattern, format string, args ...any) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		output, _ := r.try(format, args...)
		assert.Regexp(c, "^(?s:"+pattern+")$", output, fmt.Sprintf(format, args...))
	})
}

func eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*time.Minute, 500*time.Millisecond)
}

// balance plays the cloud: it gives each LoadBalancer Service an address, which kube-proxy then serves.
func (r region) balance(t testing.TB) {
	t.Helper()
	r.run(t, `kubectl patch service -n billet-system billet-allocator billet-ping-http billet-ping-udp --subresource status \
		-p '{"status": {"loadBalancer": {"ingress": [{"ip": "%s"}]}}}'`, r.ip())
}

// awaitPeers waits until the region's allocator reaches exactly these regions, given in alphabetical order.
func (r region) awaitPeers(t testing.TB, peers ...region) {
	t.Helper()
	var pattern string
	for _, peer := range peers {
		pattern += string(peer) + `=True [^\n]*\n?`
	}
	r.await(t, pattern, `kubectl get gsap -o jsonpath='{range .items[*]}{.spec.connectionInfo.clusterName}=`+
		`{.status.conditions[?(@.type=="Ready")].status} {.status.conditions[?(@.type=="Ready")].message}{"\n"}{end}'`)
}

// awaitSettled waits until Billet's Pods are all ready and the old ones have gone, and checks that none has crashed.
func (r region) awaitSettled(t testing.TB) {
	t.Helper()
	r.run(t, "kubectl rollout status deployment -n billet-system --timeout 3m")
	const pods = "kubectl get pods -n billet-system -l app.kubernetes.io/component --no-headers"
	r.await(t, `(\S+ +1/1 +Running [^\n]*\n?)+`, pods)
	require.Regexp(t, `^(\S+ +1/1 +Running +0 [^\n]*\n?)+$`, r.run(t, pods))
}

// federate installs eu and us as the manual says, once for all tests. A failed test then shows what they saw.
func federate(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			eu.describe(t)
			us.describe(t)
		}
	})
	home := eu.shell().Dir
	if err := os.Mkdir(home, 0o700); errors.Is(err, os.ErrExist) {
		require.FileExists(t, filepath.Join(home, "installed"), "the installation failed in an earlier test")
		return
	}
	eu.shell().Link(t)
	eu.follow(t, "install")
	for _, r := range []region{eu, us} {
		r.run(t, "kubectl label namespace billet-system pod-security.kubernetes.io/enforce=restricted")
		r.balance(t)
	}
	eu.follow(t, "fleet")
	eu.awaitPeers(t, eu, us)
	us.awaitPeers(t, eu, us)
	eu.run(t, "touch installed")
}

func (r region) describe(t testing.TB) {
	output, _ := r.try(`set +e; kubectl get pods,fleets,gameservers,gsap -A -o wide
		kubectl get events -A --field-selector type=Warning,reason!=MissingClusterDNS | tail -n 20
		kubectl logs -n billet-system -l app.kubernetes.io/name=billet --prefix --tail 15`)
	t.Logf("%s:\n%s", r, output)
}

// addNode starts a node for one test: a cluster of its own, or with a cluster's name a tainted node of that one.
func addNode(t *testing.T, node, cluster region, maxPods int) {
	t.Helper()
	t.Cleanup(func() {
		eu.run(t, "cluster.sh down %s", node)
		if cluster != "" {
			cluster.run(t, "kubectl delete node %s --ignore-not-found", node)
		}
	})
	eu.run(t, "MAX_PODS=%d cluster.sh up %s %s; cluster.sh load %[2]s $STATE/images/*.tar", maxPods, node, cluster)
	node.tagNextVersion(t) // its cluster may have been upgraded
}

// tagNextVersion gives a node the images that the manual upgrades to. They are the same build under a new name.
func (r region) tagNextVersion(t testing.TB) {
	t.Helper()
	eu.run(t, "for image in billet billet-sidecar; do cluster.sh tag %s localhost/$image:0.1.0 localhost/$image:0.2.0; done", r)
}

// bounded ends with the test, or after a time that no healthy step takes.
func bounded(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}
