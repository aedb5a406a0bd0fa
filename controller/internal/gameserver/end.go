package gameserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/reaper"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
)

const (
	erroredAtAnnotation = "agones.dev/errored-at"
	legacyFinalizer     = "agones.dev"
	// countPatience is the longest that a server waits to be counted, and countPoll how often it looks.
	countPatience, countPoll = 10 * time.Second, 250 * time.Millisecond
)

// ReasonDeleteRefused is on a server that has left service, while the API server will not let it or its Pod go.
const ReasonDeleteRefused = ending.DeleteRefused

// sayIfRefused takes a step towards a server's end, and puts a refusal in its status, where its set finds it.
// The error is returned all the same, so that the step is tried again.
func (r *reconciler) sayIfRefused(
	ctx context.Context, server *agonesv1.GameServer, step func(context.Context, *agonesv1.GameServer) (time.Duration, error),
) (time.Duration, error) {
	recheck, err := step(ctx, server)
	if ctrlutil.Rejected(err) {
		err = errors.Join(err, r.setStatus(ctx, server, deleteRefused(server.Status, err)))
	}
	return recheck, err
}

// deleteRefused keeps the first text. One that differs at each try would cause a write, and so the next try at once.
func deleteRefused(status agonesv1.GameServerStatus, refusal error) agonesv1.GameServerStatus {
	if status.Reason == ReasonDeleteRefused {
		return status
	}
	return withState(status, status.State, ctrlutil.Cause{Reason: ReasonDeleteRefused, Message: refusal.Error()})
}

// remove deletes a server that has left service. A failed server of no set stays, for its owner to look at.
func (r *reconciler) remove(ctx context.Context, server *agonesv1.GameServer) (time.Duration, error) {
	if server.Status.State != agonesv1.StateShutdown && serverindex.SetOf(server) == "" {
		return 0, nil
	}
	if server.Status.State == agonesv1.StateError {
		since, err := time.Parse(time.RFC3339, server.Annotations[erroredAtAnnotation])
		if err != nil {
			since = server.CreationTimestamp.Time
		}
		if hold := time.Until(since.Add(r.ErrorHold)); hold > 0 {
			return hold, nil
		}
	}
	if n := r.note(server); r.AwaitsCount(ctx, server) {
		if n.ended = cmp.Or(n.ended, time.Now()); time.Since(n.ended) < countPatience {
			return countPoll, nil
		}
	}
	err := r.Delete(ctx, server.DeepCopy(), ctrlutil.IfUnchanged(server), client.PropagationPolicy(metav1.DeletePropagationBackground))
	if err == nil {
		r.note(server).outdated = server.ResourceVersion
	}
	return 0, r.unlessOutdated(server, err)
}

// release deletes a deleted server's Pod, and lets the server go once the Pod has.
func (r *reconciler) release(ctx context.Context, server *agonesv1.GameServer) (time.Duration, error) {
	ours := func(finalizer string) bool { return finalizer == agonesv1.Finalizer || finalizer == legacyFinalizer }
	if !slices.ContainsFunc(server.Finalizers, ours) {
		return 0, nil
	}
	var poll time.Duration
	pod, err := podOf(ctx, r.Client, server)
	if pod == nil && err == nil {
		pod, err = podOf(ctx, r.Live, server)
		poll = unwatchedPoll
	}
	switch {
	case err != nil:
		return 0, err
	case pod == nil:
		released := server.DeepCopy()
		released.Finalizers = slices.DeleteFunc(released.Finalizers, ours)
		_, err := r.update(ctx, server, released)
		return 0, err
	case slices.Contains(server.Finalizers, metav1.FinalizerOrphanDependents):
		return poll, nil // whoever deleted the server asked to keep its Pod
	case pod.DeletionTimestamp == nil:
		err := r.Delete(ctx, pod.DeepCopy(), client.Preconditions{UID: new(pod.UID)})
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return unwatchedPoll, nil
		}
		return poll, err
	}
	action := reaper.Judge(pod, r.TerminationMargin, time.Now())
	if action.WaitsFor == "" {
		if server.Status.Reason == ReasonDeleteRefused {
			return poll, r.setStatus(ctx, server, withState(server.Status, server.Status.State, ctrlutil.Cause{}))
		}
		if poll > 0 {
			return poll, nil
		}
		return action.Patience, nil
	}
	cause := ctrlutil.Cause{Reason: reasonPodStuck, Message: "its Pod is past its grace period and waits for " + action.WaitsFor}
	return poll, r.setStatus(ctx, server, withState(server.Status, server.Status.State, cause))
}
