package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	agonesLease = "agones-controller-lock"
	agonesPoll  = time.Second
)

var (
	errStarting = errors.New("starting")
	errAgones   = errors.New("an Agones controller is running")
)

// awaitAgonesGone returns true once no Agones controller is known to run, and false when ctx ends.
func (e *Election) awaitAgonesGone(ctx context.Context) bool {
	_ = wait.PollUntilContextCancel(ctx, agonesPoll, true, func(ctx context.Context) (bool, error) {
		obstacle := e.lookForAgones(ctx)
		if ctx.Err() != nil {
			return false, nil
		}
		e.report(obstacle)
		return obstacle == nil, nil
	})
	return ctx.Err() == nil
}

// awaitAgones returns when an Agones controller is seen or ctx ends. A failed look is no reason to stop.
func (e *Election) awaitAgones(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, agonesPoll, false, func(ctx context.Context) (bool, error) {
		return errors.Is(e.lookForAgones(ctx), errAgones), nil
	})
}

func (e *Election) lookForAgones(ctx context.Context) error {
	for _, namespace := range e.AgonesNamespaces {
		lease, err := e.leases.Leases(namespace).Get(ctx, agonesLease, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			return fmt.Errorf("cannot tell whether Agones is running: %w; allow it, or change --agones-namespace", err)
		case err != nil:
			return fmt.Errorf("cannot reach the API server: %w", err)
		case held(lease.Spec, time.Now()):
			return fmt.Errorf("%w: %s holds the lease %s/%s, and two controllers would fight over every server; scale the Deployment agones-controller to 0",
				errAgones, *lease.Spec.HolderIdentity, namespace, agonesLease)
		}
	}
	return nil
}

func held(lease coordinationv1.LeaseSpec, now time.Time) bool {
	if lease.HolderIdentity == nil || *lease.HolderIdentity == "" || lease.RenewTime == nil || lease.LeaseDurationSeconds == nil {
		return false
	}
	return now.Before(lease.RenewTime.Add(time.Duration(*lease.LeaseDurationSeconds) * time.Second))
}
