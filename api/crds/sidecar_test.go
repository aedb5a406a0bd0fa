package crds_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// as returns the API as a service account that may patch GameServers sees it. With a Pod's name, the token is bound to that Pod.
func (a api) as(t *testing.T, account, pod string) api {
	t.Helper()
	cluster := sandboxtest.Cluster(t)
	core, rbac, once := cluster.Core.CoreV1(), cluster.Core.RbacV1(), metav1.CreateOptions{}
	role, err := rbac.Roles(a.namespace).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "patch-"},
		Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"agones.dev"}, Resources: []string{"gameservers"}, Verbs: []string{"list", "patch"}},
		},
	}, once)
	require.NoError(t, err)
	_, err = rbac.RoleBindings(a.namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: account}},
	}, once)
	require.NoError(t, err)

	request := &authenticationv1.TokenRequest{}
	if pod != "" {
		_, err = core.Pods(a.namespace).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: pod},
			Spec:       corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "game", Image: "billet-udp-game"}}},
		}, once)
		require.NoError(t, err)
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod}
	}
	token, err := core.ServiceAccounts(a.namespace).CreateToken(t.Context(), account, request, once)
	require.NoError(t, err)
	config := rest.AnonymousClientConfig(cluster.Config)
	config.BearerToken = token.Status.Token
	a.client, err = dynamic.NewForConfig(config)
	require.NoError(t, err)
	sandboxtest.Eventually(t, "the role", func() error {
		_, err := a.of(object(t, gameServer)).List(t.Context(), metav1.ListOptions{})
		return err
	})
	return a
}

func TestASidecarChangesOnlyWhatTheSDKCanOnItsOwnServer(t *testing.T) {
	t.Parallel()
	admin := newAPI(t)
	running := `{metadata: {labels: {mode: duel}, finalizers: [agones.dev/controller]}, ` +
		`status: {state: Scheduled, address: 192.0.2.7, lists: {players: {}}}}`
	own, other := admin.create(t, gameServer, running), admin.create(t, gameServer, running, `metadata: {name: other}`)
	sidecar := admin.as(t, "agones-sdk", own.GetName())
	requireForbidden := func(err error, why string) {
		t.Helper()
		require.True(t, apierrors.IsForbidden(err), "want Forbidden for %s, got %v", why, err)
		require.ErrorContains(t, err, "denied request: "+why)
	}

	for _, patch := range []string{
		`status: {state: Ready, reservedUntil: null, reason: null}`,
		`status: {state: Reserved, reservedUntil: "2030-01-01T00:00:00Z"}`,
		`status: {state: Unhealthy, reason: MissedPings, message: none came}`,
		`status: {counters: {rooms: {count: 1}}, lists: {players: {values: [a]}}}`,
		`metadata: {labels: {agones.dev/sdk-map: dust}, annotations: {agones.dev/sdk-version: v, agones.dev/ready-container-id: c}}`,
		`{metadata: {annotations: {agones.dev/last-allocated: t, billet.dev/claim: c}}, status: {state: Allocated}}`,
	} {
		require.NoError(t, sidecar.tryPatch(t, own, patch), patch)
	}
	// Agones's sidecar sends JSON patches that take for granted the nulls and empty lists it would have stored.
	_, err := sidecar.of(own).Patch(t.Context(), own.GetName(), types.JSONPatchType, []byte(`[
		{"op": "replace", "path": "/status/reservedUntil", "value": "2030-01-01T00:00:00Z"},
		{"op": "add", "path": "/status/lists/players/values/0", "value": "a"}]`), metav1.PatchOptions{})
	require.NoError(t, err)

	for patch, field := range map[string]string{
		`spec: {health: {disabled: true}}`:                             "spec:",
		`status: {address: 192.0.2.8}`:                                 "status:",
		`status: {ports: [{port: 1}]}`:                                 "status:",
		`status: {state: Creating}`:                                    "status.state:",
		`metadata: {labels: {mode: null}}`:                             "metadata.labels:",
		`metadata: {finalizers: null}`:                                 "metadata.finalizers:",
		ownedBy("GameServerSet", own.GetName()):                        "metadata.ownerReferences:",
		`metadata: {annotations: {agones.dev/dev-address: 192.0.2.8}}`: "metadata.annotations:",
	} {
		requireForbidden(sidecar.tryPatch(t, own, patch), field)
	}

	shutdown, notItsOwn := `status: {state: Shutdown}`, "a sidecar may change only the GameServer of the Pod"
	requireForbidden(sidecar.tryPatch(t, other, shutdown), notItsOwn)
	requireForbidden(admin.as(t, "agones-sdk", "").tryPatch(t, own, shutdown), notItsOwn)
	require.NoError(t, admin.as(t, "default", "").tryPatch(t, other, `status: {address: 192.0.2.8}`), "other accounts are left to RBAC")
}
