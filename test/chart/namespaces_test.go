//go:build chart

package chart

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// startController runs the installed Deployment's command, with its own account, and returns the path of its log.
func startController(t *testing.T, cluster *sandbox.Cluster) string {
	deployment, err := cluster.Core.AppsV1().Deployments("billet-system").Get(t.Context(), "billet-controller", metav1.GetOptions{})
	require.NoError(t, err)
	pod := deployment.Spec.Template.Spec
	token, err := cluster.Core.CoreV1().ServiceAccounts("billet-system").CreateToken(t.Context(), pod.ServiceAccountName,
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	config, dir := rest.CopyConfig(cluster.Config), t.TempDir()
	config.BearerToken = token.Status.Token
	require.NoError(t, kubeconfig.Write(filepath.Join(dir, "kubeconfig"), config, "billet-system"))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()

	ctx, stop := context.WithCancel(t.Context())
	command := exec.CommandContext(ctx, sandboxtest.Build(t, "cmd/billet"),
		append(pod.Containers[0].Args, "--health-port=0", "--kubeconfig", filepath.Join(dir, "kubeconfig"))...)
	command.Stderr = log
	for _, variable := range pod.Containers[0].Env {
		command.Env = append(command.Env, variable.Name+"="+variable.Value)
	}
	_, err = proc.Launch(command)
	require.NoError(t, err)
	t.Cleanup(func() {
		stop()
		if t.Failed() {
			t.Log(proc.Tail(log.Name(), 20))
		}
	})
	return log.Name()
}

func TestLabellingANamespaceIsEnough(t *testing.T) {
	t.Parallel()
	shell, cluster := newCluster(t)
	shell.Run(t, "kubectl create -f cluster.yaml\n"+install+variants["labelled"]+` --set 'image.pullSecrets={registry}'
		kubectl wait crd/fleets.agones.dev --for condition=Established
		kubectl create namespace theirs
		kubectl create -n theirs -f examples/fleet.yaml
		kubectl patch -n theirs fleet udp-game --subresource status --type merge -p '{"status": {"observedGeneration": 1}}'
		kubectl create -n games -f examples/fleet.yaml`)
	log := startController(t, cluster)
	await := func(pattern, script string) {
		t.Helper()
		sandboxtest.Eventually(t, script, func() error {
			if output, _ := shell.Try(script); !regexp.MustCompile(pattern).MatchString(output) {
				return fmt.Errorf("%q does not match %s", output, pattern)
			}
			return nil
		})
	}
	const conditions = "kubectl get fleet udp-game -o jsonpath={.status.conditions} -n "
	const mayClaim = "kubectl auth can-i patch gameservers -n games --as system:serviceaccount:billet-system:billet-allocator"
	const kept = "kubectl get -n games sa/agones-sdk rolebinding/agones-sdk-access pdb/agones-gameserver-safe-to-evict-false"

	await("no controller serves namespace games; label it to match games=true.*NamespaceNotServed", conditions+"games")
	require.Empty(t, shell.Run(t, conditions+"theirs"), "another controller has answered for that Fleet")
	await("may set up only namespaces labelled games=true", `kubectl create rolebinding billet-controller-games -n theirs -o yaml \
		--clusterrole billet-controller-games --serviceaccount billet-system:billet-controller --dry-run=client |
		kubectl apply --server-side --dry-run=server -f - --as system:serviceaccount:billet-system:billet-controller`)

	shell.Run(t, "kubectl label namespace games games=true")
	await("^agones-sdk", "kubectl get pods -n games -o jsonpath={.items[*].spec.serviceAccountName}")
	await(`"reason":"Starting"`, conditions+"games")
	await("^yes", mayClaim)
	await("^yes", "kubectl auth can-i patch gameservers -n games --as system:serviceaccount:games:agones-sdk")
	shell.Run(t, kept)
	require.Equal(t, "registry", shell.Run(t, "kubectl get sa agones-sdk -n games -o jsonpath={.imagePullSecrets[0].name}"))
	doctor, _ := shell.Try(sandboxtest.Build(t, "cmd/billet") + " doctor -n games") // no Pod of the chart runs
	require.Contains(t, doctor, "ok       Permissions: 1 game namespace")

	t.Log("Without the label it is no longer served, and its servers keep what they need")
	shell.Run(t, "kubectl label namespace games games-")
	await("^no", mayClaim)
	shell.Run(t, kept+"\nkubectl scale fleet udp-game -n games --replicas 3")
	await("NamespaceNotServed", conditions+"games")
	require.NotContains(t, proc.Tail(log, 1000), "could go unseen", "the chart lets the controller look for Agones")
}
