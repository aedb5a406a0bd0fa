package cli_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func seed(
	t *testing.T, cluster *sandbox.Cluster, namespace, name string, state agonesv1.State, edit func(*agonesv1.GameServer),
) *agonesv1.GameServer {
	t.Helper()
	require.NoError(t, cluster.Seed(t.Context(), namespace, 1, func(_ int, server *agonesv1.GameServer) {
		server.Name, server.Status.State = name, state
		edit(server)
	}))
	return get[agonesv1.GameServer](t, cluster, namespace, name)
}

func allocatedAgo(age time.Duration, record *claim.Record) func(*agonesv1.GameServer) {
	return func(server *agonesv1.GameServer) {
		server.Annotations[agonesv1.LastAllocatedAnnotation] = time.Now().Add(-age).Format(time.RFC3339Nano)
		if record != nil {
			record.Write(server.Annotations)
		}
	}
}

func heldBy(finalizers ...string) func(*agonesv1.GameServer) {
	return func(server *agonesv1.GameServer) { server.Finalizers = finalizers }
}

func TestAllocated(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	lone := &claim.Record{Entries: []claim.Entry{{Attempt: claim.ID{1}, Sender: "us/us", Key: claim.ID{2}}}}
	joined := &claim.Record{Sealed: true, Entries: []claim.Entry{{Attempt: claim.ID{1}, Sender: "asia"}, {Attempt: claim.ID{2}, Joined: true}}}
	seed(t, eu.Cluster, namespace, "lone", agonesv1.StateAllocated, allocatedAgo(9*time.Hour, lone))
	seed(t, eu.Cluster, namespace, "shared", agonesv1.StateAllocated, allocatedAgo(20*time.Hour, joined))
	seed(t, eu.Cluster, namespace, "recent", agonesv1.StateAllocated, allocatedAgo(time.Hour, nil))
	seed(t, eu.Cluster, namespace, "returned", agonesv1.StateReady, allocatedAgo(30*time.Hour, lone))
	seed(t, eu.Cluster, namespace, "void", agonesv1.StateAllocated, func(server *agonesv1.GameServer) {
		allocatedAgo(40*time.Hour, lone)(server)
		allocatedAgo(10*time.Hour, nil)(server)
	})

	sh.ok("allocated -n " + namespace).omits("recent").omits("returned").says(
		"shared game 20h asia yes no yes " + namespace + " void game 10h (no record) - - - " + namespace + " lone game 9h us no yes no")
	sh.ok("allocated -A --longer-than 45m").says("recent game")
}

func TestReleaseFinalizers(t *testing.T) {
	t.Parallel()
	_, _, us := regions(t)
	sh, namespace, cluster := online(t), sandboxtest.Namespace(t, us.Cluster), us.Cluster
	command := "release-finalizers --context us -n " + namespace
	seed(t, cluster, namespace, "playing", agonesv1.StateAllocated, heldBy(agonesv1.Finalizer, "example.com/backup", "agones.dev"))
	finished := seed(t, cluster, namespace, "finished", agonesv1.StateAllocated, heldBy(agonesv1.Finalizer))
	deleted := seed(t, cluster, namespace, "deleted", agonesv1.StateAllocated, heldBy(agonesv1.Finalizer))
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "billet-controller"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("one"), LeaseDurationSeconds: new(int32(600)), RenewTime: new(metav1.NowMicro()),
		},
	}
	create(t, cluster, lease, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: "deleted",
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(deleted, agonesv1.GroupVersion.WithKind("GameServer"))},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "game", Image: "none"}}},
	})
	require.NoError(t, cluster.Client.Delete(t.Context(), finished))
	require.NoError(t, cluster.Client.Delete(t.Context(), deleted))
	finalizers := func() map[string][]string {
		var list agonesv1.GameServerList
		require.NoError(t, cluster.Client.List(t.Context(), &list, client.InNamespace(namespace)))
		all := map[string][]string{}
		for _, server := range list.Items {
			all[server.Name] = server.Finalizers
		}
		return all
	}
	before := finalizers()

	sh.exits(1, command).says("a controller holds the lease")
	lease.Spec.RenewTime.Time = time.Now().Add(-time.Hour)
	require.NoError(t, cluster.Client.Update(t.Context(), lease))
	sh.exits(1, command+" --dry-run").says("2 servers would be released")
	require.Equal(t, before, finalizers())

	sh.exits(1, command).says("deleted kept: it has been deleted, but its match may still be running", "--end-matches")
	require.Equal(t, map[string][]string{"playing": {"example.com/backup"}, "deleted": {agonesv1.Finalizer}}, finalizers())
	sh.ok(command + " --end-matches").says("1 server released")
	require.Equal(t, map[string][]string{"playing": {"example.com/backup"}}, finalizers())
	require.Equal(t, agonesv1.StateAllocated, get[agonesv1.GameServer](t, cluster, namespace, "playing").Status.State)
}
