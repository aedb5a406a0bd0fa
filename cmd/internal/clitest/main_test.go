// Package cli_test runs the billet binary as an operator would, against two sandbox regions.
package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var shared struct {
	once       sync.Once
	federation *sandbox.Federation
	err        error
}

func TestMain(m *testing.M) {
	sandboxtest.Main(m)
	if shared.federation != nil {
		shared.federation.Close()
	}
}

// regions starts eu and us. Their allocators serve only the namespace "default", which TestFederation owns.
func regions(t *testing.T) (f *sandbox.Federation, eu, us *sandbox.Region) {
	t.Helper()
	programs, args := sandbox.Programs{Billet: binary(t)}, []string{"--namespaces=" + sandbox.Namespace}
	shared.once.Do(func() {
		options := sandbox.FederationOptions{Programs: programs, Regions: []sandbox.RegionOptions{
			{Name: "eu", Priority: 1, Weight: 70, NoController: true, AllocatorArgs: args},
			{Name: "us", Priority: 1, Weight: 30, NoController: true, AllocatorArgs: args},
		}}
		shared.federation, shared.err = sandbox.StartFederation(context.Background(), options)
	})
	require.NoError(t, shared.err)
	return shared.federation, shared.federation.Region("eu"), shared.federation.Region("us")
}

func binary(t *testing.T) string { return sandboxtest.Build(t, "cmd/billet") }

// shell is an operator's terminal, in an empty directory.
type shell struct {
	t          *testing.T
	dir, stdin string
	env        []string
}

// offline has no cluster.
func offline(t *testing.T) shell {
	dir := t.TempDir()
	return shell{t: t, dir: dir, env: []string{"HOME=" + dir}}
}

// online has the contexts eu, which is the current one, us, and dead, where nothing listens.
func online(t *testing.T) shell {
	_, eu, us := regions(t)
	return offline(t).with("KUBECONFIG=" + contexts(t, eu, us))
}

// contexts writes that kubeconfig.
func contexts(t *testing.T, eu, us *sandbox.Region) string {
	config := api.NewConfig()
	for name, region := range map[string]*sandbox.Region{"eu": eu, "us": us, "dead": us} {
		config.Clusters[name] = &api.Cluster{Server: region.Config.Host, CertificateAuthorityData: region.Config.CAData}
		config.AuthInfos[name] = &api.AuthInfo{Token: region.Config.BearerToken}
		config.Contexts[name] = &api.Context{Cluster: name, AuthInfo: name}
	}
	config.CurrentContext, config.Clusters["dead"].Server = "eu", "https://"+freeAddr(t)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	return path
}

func freeAddr(t *testing.T) string {
	var pool ports.Pool
	t.Cleanup(pool.Release)
	taken, err := pool.Take(1)
	require.NoError(t, err)
	return ports.Addr(taken[0])
}

func (s shell) with(env ...string) shell {
	s.env = append(s.env[:len(s.env):len(s.env)], env...)
	return s
}

func (s shell) in(t *testing.T) shell {
	s.t = t
	return s
}

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s shell) write(name, content string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s shell) read(name string) string {
	content, err := os.ReadFile(s.path(name))
	require.NoError(s.t, err)
	return string(content)
}

type result struct {
	t           *testing.T
	stdout, all string
	code        int
}

var control = regexp.MustCompile(`[^\P{Cc}\n\t]|[\x{202a}-\x{202e}]`)

// run takes a command line, and then any arguments that hold spaces. No run may print a key or a control character.
func (s shell) run(line string, more ...string) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), binary(s.t), append(strings.Fields(line), more...)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.dir, s.env, strings.NewReader(s.stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(s.t, err)
	}
	r := result{s.t, stdout.String(), stdout.String() + stderr.String(), cmd.ProcessState.ExitCode()}
	s.t.Logf("$ billet %s %s\n%s", line, strings.Join(more, " "), r.all)
	require.NotContains(s.t, r.all, "PRIVATE KEY")
	require.NotRegexp(s.t, control, r.all)
	return r
}

func (s shell) exits(code int, line string, more ...string) result {
	s.t.Helper()
	r := s.run(line, more...)
	require.Equal(s.t, code, r.code)
	return r
}

func (s shell) ok(line string, more ...string) result {
	s.t.Helper()
	return s.exits(0, line, more...)
}

// until repeats a command until it exits with the code and says the phrases.
func (s shell) until(code int, line string, phrases ...string) (r result) {
	s.t.Helper()
	sandboxtest.Eventually(s.t, "billet "+line, func() error {
		if r = s.run(line); r.code != code {
			return fmt.Errorf("it exits with %d", r.code)
		}
		return missing(r.all, phrases...)
	})
	return r
}

// start runs a command in the background, with its output in the named file.
func (s shell) start(log, line string) *proc.Process {
	process, err := proc.Start(proc.Spec{Path: binary(s.t), Args: strings.Fields(line), Env: s.env, Log: s.path(log)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		process.Kill()
		s.t.Logf("$ billet %s\n%s", line, s.read(log))
	})
	return process
}

// missing ignores how columns are padded.
func missing(text string, phrases ...string) error {
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			return fmt.Errorf("it does not say %q", phrase)
		}
	}
	return nil
}

func (r result) says(phrases ...string) result {
	r.t.Helper()
	require.NoError(r.t, missing(r.all, phrases...))
	return r
}

func (r result) omits(phrase string) result {
	r.t.Helper()
	require.Error(r.t, missing(r.all, phrase), "it says %q", phrase)
	return r
}

func decode[T any](r result) (value T) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.stdout), &value))
	return value
}

type policy = multiclusterv1.GameServerAllocationPolicy

func newPolicy(namespace, name string, weight int64, endpoints ...string) *policy {
	return &policy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: multiclusterv1.PolicySpec{
			Priority: 1, Weight: weight,
			ConnectionInfo: multiclusterv1.ConnectionInfo{ClusterName: name, Namespace: namespace, AllocationEndpoints: endpoints},
		},
	}
}

func create(t *testing.T, cluster *sandbox.Cluster, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		require.NoError(t, cluster.Client.Create(t.Context(), object))
	}
}

func get[T any, P interface {
	*T
	client.Object
}](t *testing.T, cluster *sandbox.Cluster, namespace, name string) P {
	t.Helper()
	object := P(new(T))
	require.NoError(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, object))
	return object
}

// report writes a policy's status as an allocator would.
func report(t *testing.T, cluster *sandbox.Cluster, p *policy, ready metav1.ConditionStatus, reason, message string) {
	t.Helper()
	p.Status.Conditions = []metav1.Condition{{
		Type: "Ready", Status: ready, Reason: reason, Message: message, ObservedGeneration: p.Generation, LastTransitionTime: metav1.Now(),
	}}
	require.NoError(t, cluster.Client.Status().Update(t.Context(), p))
}

// sameNamespace makes a namespace for the test in both regions.
func sameNamespace(t *testing.T) string {
	_, eu, us := regions(t)
	namespace := sandboxtest.Namespace(t, eu.Cluster)
	require.NoError(t, us.CreateNamespace(t.Context(), namespace))
	return namespace
}
