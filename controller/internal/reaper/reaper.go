// Package reaper force-deletes game Pods that stay Terminating although nothing in
// them runs, so that they hold up neither their GameServer nor their namespace.
package reaper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

// Action is what to do about a Terminating Pod. At most one field is set.
type Action struct {
	// Patience is what remains of its grace period and the margin.
	Patience time.Duration
	// WaitsFor says why an overdue Pod cannot be forced.
	WaitsFor string
	Force    bool
}

// Judge decides about a Terminating Pod. One that may still be running is never forced.
func Judge(pod *corev1.Pod, margin time.Duration, now time.Time) Action {
	// The deletion timestamp is already the end of the grace period.
	if patience := pod.DeletionTimestamp.Add(margin).Sub(now); patience > 0 {
		return Action{Patience: patience}
	}
	if running := maybeRunning(pod); len(running) > 0 {
		return Action{WaitsFor: fmt.Sprintf("Node %s to report the end of container %s; if that Node is gone for good, delete it",
			pod.Spec.NodeName, strings.Join(running, ", "))}
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 {
		return Action{WaitsFor: "the removal of its finalizer " + strings.Join(pod.Finalizers, ", ")}
	}
	return Action{Force: true}
}

func maybeRunning(pod *corev1.Pod) []string {
	if pod.Spec.NodeName == "" {
		return nil
	}
	finished := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	var names []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var state corev1.ContainerState
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container.Name }); i >= 0 {
			state = statuses[i].State
		}
		// A silent Node may have started a container since it last called it waiting.
		if state.Running != nil || state.Terminated == nil && !finished {
			names = append(names, container.Name)
		}
	}
	return names
}

type reconciler struct {
	ctrlutil.Env
	margin time.Duration
}

// Setup adds the reaper to mgr. It waits for margin beyond a Pod's grace period.
func Setup(mgr manager.Manager, env ctrlutil.Env, margin time.Duration) error {
	terminating := predicate.NewPredicateFuncs(func(pod client.Object) bool {
		return pod.GetDeletionTimestamp() != nil && ctrlutil.Owner(pod, ctrlutil.ServerKind) != nil
	})
	return builder.ControllerManagedBy(mgr).Named("reaper").WithOptions(ctrlutil.Workers(2)).
		For(&corev1.Pod{}, builder.WithPredicates(terminating)).
		Complete(reconciler{env, margin})
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod := &corev1.Pod{}
	if err := r.Get(ctx, request.NamespacedName, pod); err != nil || pod.DeletionTimestamp == nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	action := Judge(pod, r.margin, time.Now())
	if !action.Force {
		return reconcile.Result{RequeueAfter: action.Patience}, nil
	}
	err := r.Delete(ctx, pod, client.GracePeriodSeconds(0), ctrlutil.IfUnchanged(pod))
	if apierrors.IsConflict(err) { // the newer version is on its way here
		return reconcile.Result{}, nil
	}
	if err == nil {
		r.Log.Warn("force-deleted a Pod that stayed Terminating after its containers ended",
			"namespace", pod.Namespace, "pod", pod.Name, "node", pod.Spec.NodeName)
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}
