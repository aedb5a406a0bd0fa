// Package gameserver carries each GameServer through its life: it makes the Pod, keeps
// the status true to the Pod and its Node, and clears both away at the end.
package gameserver

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
)

// Options configure the reconciler.
type Options struct {
	Sidecar  podspec.Sidecar
	Platform podspec.Platform
	// AddressOrder chooses among a Node's addresses.
	AddressOrder nodeaddress.Order
	// NodeGrace is how long a Node may be not ready before its unclaimed servers are replaced.
	NodeGrace time.Duration
	// Restored says when etcd was last found to have been restored from a backup, or zero.
	Restored func(context.Context) (time.Time, error)
	// ErrorHold is how long a set's server stays in Error, for people to read.
	ErrorHold time.Duration
	// TerminationMargin is how far past its grace period a Terminating Pod counts as stuck.
	TerminationMargin time.Duration
	// AwaitsCount reports whether a server that has left service should stay a moment, for a release to be judged by it.
	AwaitsCount func(context.Context, *agonesv1.GameServer) bool
}

type reconciler struct {
	ctrlutil.Env
	Options
	backlog schedulerBacklog

	mu    sync.Mutex
	notes map[types.NamespacedName]*note
}

// note is what the reconciler knows of a server that the cache may not show yet.
type note struct {
	uid types.UID
	// outdated is a resourceVersion known to have a successor. Acting on it could only conflict.
	outdated string
	hadPod   bool
	bound    time.Time
	// ended is when it was first found to await its count.
	ended time.Time
	// stopping outlives the Pod, which may go before a worker looks at it. The Pod watch writes it, under mu.
	stopping ending.Cause
}

// Setup adds the reconciler to mgr.
func Setup(mgr manager.Manager, env ctrlutil.Env, servers *serverindex.Index, options Options) error {
	request := func(server *agonesv1.GameServer) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKeyFromObject(server)}
	}
	serversOn := func(_ context.Context, node client.Object) (requests []reconcile.Request) {
		servers.Each(func(server *agonesv1.GameServer) {
			if server.Status.NodeName == node.GetName() {
				requests = append(requests, request(server))
			}
		})
		return requests
	}
	nodeChanged := predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList },
		UpdateFunc: func(e event.UpdateEvent) bool {
			// The cache keeps only the annotations that matter here.
			before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
			return !equality.Semantic.DeepEqual(before.Status, after.Status) || !maps.Equal(before.Annotations, after.Annotations)
		},
	}
	r := &reconciler{Env: env, Options: options, notes: map[types.NamespacedName]*note{}}
	return builder.ControllerManagedBy(mgr).Named("gameserver").WithOptions(ctrlutil.Workers(16)).
		WatchesRawSource(servers.Source(func(queue ctrlutil.Queue, change serverindex.Change) { queue.Add(request(change.Server())) })).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.podChanged)).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(serversOn), builder.WithPredicates(nodeChanged)).
		Complete(r)
}

// podChanged wakes the Pod's server, which has the same name, and notes why the Pod is being stopped.
// A Pod that the scheduler has dealt with also makes room for the next of its set.
func (r *reconciler) podChanged(_ context.Context, object client.Object) []reconcile.Request {
	pod, key := object.(*corev1.Pod), client.ObjectKeyFromObject(object)
	cause := ending.StopCause(pod)
	// A Pod removed at once may have gone with its Node, and is better called missing.
	removedAtOnce := cause.Reason == ending.PodDeleted && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && pod.DeletionTimestamp != nil && !removedAtOnce {
		r.mu.Lock()
		defer r.mu.Unlock()
		if n := r.notes[key]; n != nil && n.uid == owner.UID {
			n.stopping = cause
		}
	}
	requests := []reconcile.Request{{NamespacedName: key}}
	if schedulerAnswered(pod) {
		if next, found := r.backlog.remove(key, time.Now()); found {
			requests = append(requests, reconcile.Request{NamespacedName: next})
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// Every allocation comes through here, so the server is copied only to be written.
	server := &agonesv1.GameServer{}
	if err := r.Get(ctx, request.NamespacedName, server, client.UnsafeDisableDeepCopy); err != nil {
		r.backlog.remove(request.NamespacedName, time.Now())
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.notes, request.NamespacedName)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if r.note(server).outdated == server.ResourceVersion {
		return reconcile.Result{}, nil
	}
	return ctrlutil.Result(r.step(ctx, server))
}

// step takes a server one step on, and says when to look again if nothing happens.
func (r *reconciler) step(ctx context.Context, server *agonesv1.GameServer) (time.Duration, error) {
	state := server.Status.State
	devAddress, dev := server.Annotations[agonesv1.DevAddressAnnotation]
	switch {
	case server.DeletionTimestamp != nil:
		return r.sayIfRefused(ctx, server, r.release)
	case state.Final():
		return r.sayIfRefused(ctx, server, r.remove)
	case state == "" || state == agonesv1.StatePortAllocation,
		state == agonesv1.StateCreating && !slices.Contains(server.Finalizers, agonesv1.Finalizer):
		return 0, r.prepare(ctx, server)
	case dev:
		return 0, r.setStatus(ctx, server, developmentStatus(server, devAddress))
	case podspec.PortsOverwritten(server.Spec.Ports):
		return r.restorePorts(ctx, server)
	default:
		return r.follow(ctx, server)
	}
}

// note returns the note on a server. Only the worker that is reconciling the server uses it, so only its field stopping needs mu.
func (r *reconciler) note(server *agonesv1.GameServer) *note {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := client.ObjectKeyFromObject(server)
	if n := r.notes[key]; n == nil || n.uid != server.UID {
		r.notes[key] = &note{uid: server.UID}
	}
	return r.notes[key]
}

func (r *reconciler) setStatus(ctx context.Context, server *agonesv1.GameServer, status agonesv1.GameServerStatus) error {
	old := &server.Status
	if status.State == old.State && status.Reason == old.Reason && status.Message == old.Message &&
		status.Address == old.Address && status.NodeName == old.NodeName &&
		slices.Equal(status.Ports, old.Ports) && slices.Equal(status.Addresses, old.Addresses) {
		return nil
	}
	changed := server.DeepCopy()
	status.DeepCopyInto(&changed.Status)
	if len(old.Ports) == 0 {
		r.Platform.RecordPorts(changed)
	}
	_, err := r.update(ctx, server, changed)
	return err
}

// update replaces server with changed, and reports whether server was still the latest version.
func (r *reconciler) update(ctx context.Context, server, changed *agonesv1.GameServer) (bool, error) {
	status := changed.Status
	if status.State == agonesv1.StateError && server.Status.State != agonesv1.StateError {
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, erroredAtAnnotation, time.Now().UTC().Format(time.RFC3339))
	}
	if serverindex.SetOf(server) != "" {
		// Tracking field owners nearly doubles the cost of every later write, and nobody applies a set's servers.
		changed.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	}
	if err := r.Update(ctx, changed); err != nil {
		return false, r.unlessOutdated(server, err)
	}
	if changed.ResourceVersion != server.ResourceVersion {
		r.note(server).outdated = server.ResourceVersion
	}

	level := slog.LevelDebug
	if status.Reason != "" && status.Reason != server.Status.Reason && status.State != agonesv1.StateShutdown {
		level = slog.LevelWarn
		r.Event(changed, corev1.EventTypeWarning, status.Reason, status.Message)
	}
	r.Log.Log(ctx, level, "server changed", "namespace", server.Namespace, "server", server.Name,
		"state", status.State, "reason", status.Reason, "message", status.Message)
	return true, nil
}

// unlessOutdated drops the error of a write that lost to a newer version, whose arrival queues the server again.
func (r *reconciler) unlessOutdated(server *agonesv1.GameServer, err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		r.note(server).outdated = server.ResourceVersion
		return nil
	}
	return err
}

// podOf returns the Pod with a server's name, or nil if there is none or it is another's.
func podOf(ctx context.Context, reader client.Reader, server *agonesv1.GameServer) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	err := reader.Get(ctx, client.ObjectKeyFromObject(server), pod, client.UnsafeDisableDeepCopy)
	if err != nil || !metav1.IsControlledBy(pod, server) {
		return nil, client.IgnoreNotFound(err)
	}
	return pod, nil
}
