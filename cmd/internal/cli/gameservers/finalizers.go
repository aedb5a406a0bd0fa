package gameservers

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// isControllers also knows the name that older releases of Agones wrote.
func isControllers(finalizer string) bool {
	return finalizer == agonesv1.Finalizer || finalizer == "agones.dev"
}

// Held reports whether only a controller, or Release, can let the server go.
func Held(server *agonesv1.GameServer) bool {
	return slices.ContainsFunc(server.Finalizers, isControllers)
}

// RequireNoController refuses while a controller is at work, since that releases servers itself once their Pods have ended.
func RequireNoController(ctx context.Context, cluster *kubeclient.Cluster) error {
	lease, err := cluster.LiveController(ctx)
	if lease != nil {
		return fmt.Errorf("a controller holds the lease %s/%s, and releases each server once its Pod is gone; "+
			"see `billet doctor` for what it waits for, or uninstall it and try again in a minute", lease.Namespace, lease.Name)
	}
	return err
}

// ReleaseOptions change what Release does.
type ReleaseOptions struct {
	// DryRun writes nothing.
	DryRun bool
	// EndMatches also releases a deleted server whose match may still be running. Kubernetes then deletes its Pod.
	EndMatches bool
}

// Release removes the controller's finalizer from a server, and no other. It deletes nothing.
// It reports false for a server that it left alone because that could end a match.
func Release(ctx context.Context, cluster *kubeclient.Cluster, key client.ObjectKey, options ReleaseOptions) (released bool, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		released = true
		var server agonesv1.GameServer
		if err := cluster.Get(ctx, key, &server); err != nil {
			return err
		}
		live, err := wouldEndMatch(ctx, cluster, &server)
		if released = !live || options.EndMatches; err != nil || !released || options.DryRun {
			return err
		}
		patch := client.MergeFromWithOptions(server.DeepCopy(), client.MergeFromWithOptimisticLock{})
		server.Finalizers = slices.DeleteFunc(server.Finalizers, isControllers)
		return cluster.Patch(ctx, &server, patch)
	})
	if client.IgnoreNotFound(err) != nil {
		return false, cluster.Failed("releasing "+key.String(), err)
	}
	return released, nil
}

// wouldEndMatch reports whether the finalizer is all that keeps a match's Pod from the garbage collector.
func wouldEndMatch(ctx context.Context, cluster *kubeclient.Cluster, server *agonesv1.GameServer) (bool, error) {
	if state := server.Status.State; server.DeletionTimestamp == nil || state != agonesv1.StateAllocated && state != agonesv1.StateReserved {
		return false, nil
	}
	var pod corev1.Pod
	if err := cluster.Get(ctx, client.ObjectKeyFromObject(server), &pod); apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return true, err
	}
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return metav1.IsControlledBy(&pod, server) && pod.DeletionTimestamp == nil && !finished, nil
}
