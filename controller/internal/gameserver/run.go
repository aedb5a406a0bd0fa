package gameserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// unwatchedPoll is how often to look at a Pod that the cache does not show, since no event may come for it.
const unwatchedPoll = 2 * time.Second

// prepare does for a server made by hand what a set does before it creates one.
func (r *reconciler) prepare(ctx context.Context, server *agonesv1.GameServer) error {
	spec, err := podspec.Read(&server.Spec, server.Annotations, r.Platform)
	if err != nil {
		return r.fail(ctx, server, ctrlutil.ReasonInvalidSpec, err)
	}
	pod, err := podOf(ctx, r.Client, server)
	if err != nil {
		return err
	}
	prepared := server.DeepCopy()
	spec.Prepare(prepared)
	if pod != nil {
		r.Platform.CancelPorts(server)
		spec.KeepPortsOf(pod, prepared)
	}
	prepared.Status.State = agonesv1.StateCreating
	written, err := r.update(ctx, server, prepared)
	if !written {
		r.Platform.CancelPorts(server)
	}
	return err
}

// restorePorts writes again the ports that an apply of the server's file has overwritten: those of its Pod, or new ones if it has none yet.
func (r *reconciler) restorePorts(ctx context.Context, server *agonesv1.GameServer) (time.Duration, error) {
	pod, err := podOf(ctx, r.Client, server)
	if pod == nil && err == nil {
		pod, err = podOf(ctx, r.Live, server)
	}
	if err != nil {
		return 0, err
	}
	state := server.Status.State
	if pod == nil && !r.note(server).hadPod && (state == agonesv1.StateCreating || state == agonesv1.StateStarting) {
		return 0, r.prepare(ctx, server)
	}
	// A server that runs is never failed for what was done to its spec.
	if spec, invalid := podspec.Read(&server.Spec, server.Annotations, r.Platform); invalid == nil && pod != nil {
		if ports := spec.PortsOn(pod); !slices.Equal(ports, server.Spec.Ports) {
			restored := server.DeepCopy()
			restored.Spec.Ports = ports
			_, err := r.update(ctx, server, restored)
			return 0, err
		}
	}
	return r.follow(ctx, server)
}

func (r *reconciler) fail(ctx context.Context, server *agonesv1.GameServer, reason string, err error) error {
	return r.setStatus(ctx, server, withState(server.Status, agonesv1.StateError, ctrlutil.Cause{Reason: reason, Message: err.Error()}))
}

// follow makes a server's Pod, once, and from then on keeps the status true to it.
func (r *reconciler) follow(ctx context.Context, server *agonesv1.GameServer) (time.Duration, error) {
	known, err := r.gather(ctx, r.Client, server)
	if err != nil {
		return 0, err
	}
	note, state := r.note(server), server.Status.State
	if known.pod == nil && !note.hadPod && (state == agonesv1.StateCreating || state == agonesv1.StateStarting) {
		key := client.ObjectKeyFromObject(server)
		if !r.backlog.admit(key, serverindex.SetOf(server), time.Now()) {
			return unwatchedPoll, nil
		}
		err := r.createPod(ctx, server)
		if !note.hadPod {
			r.backlog.remove(key, time.Now())
		}
		return unwatchedPoll, err
	}
	note.hadPod = true

	outcome := judge(known, r.NodeGrace)
	if outcome.doubtful {
		if known, err = r.gather(ctx, r.Live, server); err != nil {
			return 0, err
		}
		if outcome.status.Reason == reasonNodeNotReady {
			if known.restored, err = r.Restored(ctx); err != nil {
				return 0, err
			}
		}
		outcome = judge(known, r.NodeGrace)
		outcome.recheck = cmp.Or(min(outcome.recheck, unwatchedPoll), unwatchedPoll)
	}
	return outcome.recheck, r.setStatus(ctx, server, outcome.status)
}

func (r *reconciler) gather(ctx context.Context, reader client.Reader, server *agonesv1.GameServer) (facts, error) {
	pod, err := podOf(ctx, reader, server)
	known := facts{server: server, pod: pod, platform: r.Platform, order: r.AddressOrder, now: time.Now()}
	note := r.note(server)
	r.mu.Lock()
	known.stopping = note.stopping
	r.mu.Unlock()
	if pod == nil || pod.Spec.NodeName == "" {
		return known, err
	}
	note.bound = cmp.Or(note.bound, known.now)
	known.bound = note.bound
	node := &corev1.Node{}
	if err = reader.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node, client.UnsafeDisableDeepCopy); err == nil {
		known.node = node
	}
	return known, client.IgnoreNotFound(err)
}

func (r *reconciler) createPod(ctx context.Context, server *agonesv1.GameServer) error {
	spec, err := podspec.Read(&server.Spec, server.Annotations, r.Platform)
	if err != nil {
		return r.fail(ctx, server, ctrlutil.ReasonInvalidSpec, err)
	}
	refusal := r.Create(ctx, spec.Pod(server, r.Sidecar))
	switch {
	case refusal == nil:
		r.note(server).hadPod = true
		return nil
	case !apierrors.IsAlreadyExists(refusal) && !ctrlutil.Refused(refusal):
		return fmt.Errorf("creating the Pod: %w", refusal)
	}

	// An earlier try may have made the Pod, and a full quota is reported ahead of a name in use.
	existing := &corev1.Pod{}
	switch err := r.Live.Get(ctx, client.ObjectKeyFromObject(server), existing); {
	case apierrors.IsNotFound(err) && ctrlutil.Refused(refusal):
		return r.fail(ctx, server, reasonPodRefused, refusal)
	case err != nil:
		return client.IgnoreNotFound(err)
	case metav1.IsControlledBy(existing, server):
		r.note(server).hadPod = true
		return nil
	case existing.DeletionTimestamp != nil || ctrlutil.Owner(existing, ctrlutil.ServerKind) != nil:
		cause := ctrlutil.Cause{Reason: reasonPodStuck, Message: "an earlier Pod of the same name has yet to go"}
		return r.setStatus(ctx, server, withState(server.Status, server.Status.State, cause))
	default:
		taken := fmt.Errorf("metadata.name: a Pod named %s already exists; give the GameServer another name", server.Name)
		return r.fail(ctx, server, reasonPodRefused, taken)
	}
}
