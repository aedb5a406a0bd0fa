// Package rig sets up one GameServer on a real API server, for tests of its sidecar.
package rig

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Name is the name of every rig's GameServer and Pod.
const Name = "game"

// Rig is a Scheduled GameServer with the counter "rooms" (1 of 10) and the list "players" ("ann", of 3).
type Rig struct {
	Namespace string
	// Config has the token that the GameServer's Pod would get, so RBAC and admission apply.
	Config *rest.Config
	Admin  client.WithWatch

	t testing.TB
}

// New creates the GameServer, after any edits.
func New(t testing.TB, edits ...func(*agonesv1.GameServer)) *Rig {
	cluster := sandboxtest.Cluster(t)
	scheme := runtime.NewScheme()
	require.NoError(t, agonesv1.AddToScheme(scheme))
	admin, err := client.NewWithWatch(cluster.Config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	r := &Rig{Namespace: sandboxtest.Namespace(t, cluster), Config: rest.AnonymousClientConfig(cluster.Config), Admin: admin, t: t}
	r.Create(edits...)

	core := cluster.Core.CoreV1()
	_, err = core.Pods(r.Namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: Name}, Spec: podSpec()},
		metav1.CreateOptions{})
	require.NoError(t, err)
	token, err := core.ServiceAccounts(r.Namespace).CreateToken(t.Context(), "agones-sdk", &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1",
			Name: Name}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.Config.BearerToken = token.Status.Token

	own := dynamic.NewForConfigOrDie(r.Config).Resource(agonesv1.GroupVersion.WithResource("gameservers")).Namespace(r.Namespace)
	sandboxtest.Eventually(t, "the sidecar's permissions", func() error {
		_, err := own.Get(t.Context(), Name, metav1.GetOptions{})
		return err
	})
	return r
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{ServiceAccountName: "agones-sdk", Containers: []corev1.Container{{Name: "game", Image: "billet-udp-game"}}}
}

// Create makes the GameServer, which New has done once.
func (r *Rig) Create(edits ...func(*agonesv1.GameServer)) {
	template, err := json.Marshal(corev1.PodTemplateSpec{Spec: podSpec()})
	require.NoError(r.t, err)
	server := &agonesv1.GameServer{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: Name, Annotations: map[string]string{}},
		Spec: agonesv1.GameServerSpec{
			Ports:    []agonesv1.Port{{Name: "default", ContainerPort: 7654}},
			Template: runtime.RawExtension{Raw: template},
		},
		Status: agonesv1.GameServerStatus{
			State: agonesv1.StateScheduled, Address: "127.0.0.1", Ports: []agonesv1.StatusPort{{Name: "default", Port: 7001}},
			Counters: map[string]agonesv1.Counter{"rooms": {Count: 1, Capacity: 10}},
			Lists:    map[string]agonesv1.List{"players": {Capacity: 3, Values: []string{"ann"}}},
		},
	}
	for _, edit := range edits {
		edit(server)
	}
	require.NoError(r.t, r.Admin.Create(r.t.Context(), server))
}

// Get reads the live GameServer.
func (r *Rig) Get() *agonesv1.GameServer {
	server := &agonesv1.GameServer{}
	require.NoError(r.t, r.Admin.Get(r.t.Context(), client.ObjectKey{Namespace: r.Namespace, Name: Name}, server))
	if server.Annotations == nil {
		server.Annotations = map[string]string{}
	}
	return server
}

// Update changes the GameServer as another process would, and returns the result.
func (r *Rig) Update(edit func(*agonesv1.GameServer)) (server *agonesv1.GameServer) {
	patient := retry.DefaultRetry
	patient.Steps = 1000
	require.NoError(r.t, retry.RetryOnConflict(patient, func() error {
		server = r.Get()
		edit(server)
		return r.Admin.Update(r.t.Context(), server)
	}))
	return server
}

// Await returns the first live version that satisfies done.
func (r *Rig) Await(what string, done func(*agonesv1.GameServer) bool) (server *agonesv1.GameServer) {
	r.t.Helper()
	sandboxtest.Eventually(r.t, what, func() error {
		if server = r.Get(); !done(server) {
			return fmt.Errorf("labels %v, annotations %v, status %+v", server.Labels, server.Annotations, server.Status)
		}
		return nil
	})
	return server
}

// AwaitState returns the first live version in the state.
func (r *Rig) AwaitState(state agonesv1.State) *agonesv1.GameServer {
	r.t.Helper()
	return r.Await("state "+string(state), func(server *agonesv1.GameServer) bool { return server.Status.State == state })
}

// In is an edit that sets the state.
func In(state agonesv1.State) func(*agonesv1.GameServer) {
	return func(server *agonesv1.GameServer) { server.Status.State = state }
}

// Claim is the edit that an allocator makes.
func Claim(server *agonesv1.GameServer) {
	server.Status.State = agonesv1.StateAllocated
	server.Annotations[agonesv1.LastAllocatedAnnotation] = time.Now().Format(time.RFC3339Nano)
	claim.Record{Entries: []claim.Entry{{Attempt: claim.ID{1}, Key: claim.ID{2}}}}.Write(server.Annotations)
}
