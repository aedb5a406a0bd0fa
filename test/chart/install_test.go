//go:build chart

package chart

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const install = "helm upgrade --install billet charts/billet -n billet-system --server-side=true --reset-values --set clusterName=eu "

// The steps share one release, in order.
func TestRelease(t *testing.T) {
	shell, cluster := newCluster(t)
	shell.Run(t, `kubectl create -f cluster.yaml`)

	t.Run("installs with only a name, and says what identity it needs", func(t *testing.T) {
		require.Contains(t, shell.Run(t, install), "billet trust region eu=ADDRESS --install")
	})
	t.Run("fits in Helm's Secret", func(t *testing.T) {
		release, err := cluster.Core.CoreV1().Secrets("billet-system").Get(t.Context(), "sh.helm.release.v1.billet.v1", metav1.GetOptions{})
		require.NoError(t, err)
		t.Logf("the release takes %d bytes", len(release.Data["release"]))
		require.Less(t, len(release.Data["release"]), corev1.MaxSecretSize/2)
	})
	t.Run("accounts have least privilege", func(t *testing.T) { checkPermissions(t, cluster) })

	t.Run("flow control parts the allocator from the sidecars", func(t *testing.T) {
		requireLevels(t, cluster, "workload-low", "workload-low")
		shell.Run(t, install+"--set flowControl.enabled=true")
		requireLevels(t, cluster, "billet-allocator", "billet-sidecars")
	})

	for name, flags := range variants {
		t.Run("upgrades to "+name, func(t *testing.T) {
			shell.Run(t, install+flags)
			objects := decode(t, shell.Run(t, template+flags))
			pods := ofKind[corev1.Pod](t, objects, "Pod")
			for _, deployment := range ofKind[appsv1.Deployment](t, objects, "Deployment") {
				pods = append(pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: deployment.Name}, Spec: deployment.Spec.Template.Spec})
			}
			require.NotEmpty(t, pods)
			for _, pod := range pods {
				pod.Spec.ServiceAccountName = "billet-allocator" // the test Pod's own exists only during a test
				_, err := cluster.Core.CoreV1().Pods("billet-system").Create(t.Context(), &pod,
					metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				if name == "host network" {
					require.ErrorContains(t, err, `violates PodSecurity "restricted:latest": host namespaces`)
				} else {
					require.NoError(t, err)
				}
			}
		})
	}

	t.Run("CRDs upgrade with the chart", func(t *testing.T) {
		const shortNames = "kubectl get crd fleets.agones.dev -o jsonpath={.spec.names.shortNames}"
		shell.Run(t, `cp -RL charts/billet next
			sed 's/^\( *\)- flt$/\1- renamed/' charts/billet/files/crds.yaml >next/files/crds.yaml`)
		shell.Run(t, strings.Replace(install, "charts/billet", "./next", 1))
		require.Equal(t, `["renamed"]`, shell.Run(t, shortNames))
	})
	t.Run("uninstalling keeps the CRDs and what they hold, and a new install adopts them", func(t *testing.T) {
		shell.Run(t, "kubectl apply -f examples/fleet.yaml; helm uninstall billet -n billet-system")
		left := shell.Run(t, `kubectl get -A -o name -l app.kubernetes.io/name=billet \
			deploy,svc,sa,cm,pdb,role,rolebinding,clusterrole,clusterrolebinding,apiservice,flowschema,prioritylevelconfiguration,`+
			`validatingadmissionpolicy,validatingadmissionpolicybinding`)
		require.NotEmpty(t, left)
		for object := range strings.Lines(left) {
			require.Regexp(t, "/(agones-|billet-sidecars)", object, "only what running servers need is left")
		}
		shell.Run(t, "kubectl get fleet udp-game\n"+install+"\nkubectl get fleet udp-game")
	})
}

func checkPermissions(t *testing.T, cluster *sandbox.Cluster) {
	const allocator, controller, sidecar = "billet-system:billet-allocator", "billet-system:billet-controller", "default:agones-sdk"
	allowed := func(account, verb, what, namespace string) bool {
		kind, name, _ := strings.Cut(what, "/")
		resource, group, _ := strings.Cut(kind, ".")
		review, err := cluster.Core.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: group, Resource: resource, Name: name},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		return review.Status.Allowed
	}
	for _, c := range []struct{ account, verb, what, here, notThere string }{
		{allocator, "watch", "secrets/peer", "default", "games"},
		{allocator, "list", "secrets", "default", ""},
		{allocator, "list", "secrets", "default", "billet-system"},
		{allocator, "watch", "secrets/allocator-tls", "billet-system", "kube-system"},
		{allocator, "patch", "gameservers.agones.dev", "default", "games"},
		{controller, "create", "pods", "default", "kube-system"},
		{controller, "create", "gameservers.agones.dev", "default", "games"},
		{sidecar, "patch", "gameservers.agones.dev", "default", "games"},
	} {
		sandboxtest.Eventually(t, c.account, func() error {
			if !allowed(c.account, c.verb, c.what, c.here) {
				return assert.AnError
			}
			return nil
		})
		assert.False(t, allowed(c.account, c.verb, c.what, c.notThere), "%+v", c)
	}
	for _, c := range []struct{ account, verb, what, namespace string }{
		{allocator, "get", "secrets/sh.helm.release.v1.billet.v1", "billet-system"},
		{allocator, "delete", "gameservers.agones.dev", "default"},
		{allocator, "create", "pods", "default"},
		{controller, "list", "secrets", "default"},
		{allocator, "patch", "apiservices.apiregistration.k8s.io/v1.allocation.agones.dev", ""},
		{sidecar, "list", "secrets", "default"},
		{sidecar, "delete", "gameservers.agones.dev", "default"},
		{sidecar, "patch", "fleets.agones.dev", "default"},
		{"billet-system:billet-ping", "list", "pods", "default"},
	} {
		assert.False(t, allowed(c.account, c.verb, c.what, c.namespace), "%+v", c)
	}
}
