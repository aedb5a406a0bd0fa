package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

const (
	agonesLease = "agones-controller-lock"
	agonesPoll  = time.Second
	// agonesSilence is how long a lease that looks old is watched, in case its holder's clock is behind. It spans two of Agones's renewals.
	agonesSilence = 5 * time.Second
)

var (
	errStarting = errors.New("starting")
	errAgones   = errors.New("this cluster runs Agones")
	errUnsure   = errors.New("an Agones controller may be running")
)

// awaitAgonesGone returns true once no Agones controller is known to run, and false when ctx ends.
func (e *Election) awaitAgonesGone(ctx context.Context) bool {
	_ = wait.PollUntilContextCancel(ctx, agonesPoll, true, func(ctx context.Context) (bool, error) {
		obstacle := e.lookForAgones(ctx)
		if ctx.Err() != nil {
			return false, nil
		}
		if errors.Is(obstacle, errUnsure) {
			obstacle = nil // enough to stand for election, though not to act
		}
		e.report(obstacle)
		return obstacle == nil, nil
	})
	return ctx.Err() == nil
}

// awaitAgones returns when an Agones controller is seen or ctx ends, and calls gone whenever there is surely none.
// A failed look is no reason to stop.
func (e *Election) awaitAgones(ctx context.Context, gone func()) {
	_ = wait.PollUntilContextCancel(ctx, agonesPoll, true, func(ctx context.Context) (bool, error) {
		obstacle := e.lookForAgones(ctx)
		if obstacle == nil {
			gone()
		}
		return errors.Is(obstacle, errAgones), nil
	})
}

func (e *Election) lookForAgones(ctx context.Context) error {
	var doubt error
	for _, namespace := range e.AgonesNamespaces {
		lease, err := e.leases.Leases(namespace).Get(ctx, agonesLease, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			lease = &coordinationv1.Lease{}
		case apierrors.IsForbidden(err):
			return fmt.Errorf("cannot tell whether Agones is running: %w; allow it, or change --agones-namespace", err)
		case err != nil:
			return fmt.Errorf("cannot reach the API server: %w", err)
		}
		now := time.Now()
		seen := e.agones[namespace].next(lease.Spec, now)
		e.agones[namespace] = seen
		if now.Before(seen.heldUntil) {
			return fmt.Errorf("%w: %s holds the lease %s/%s, and two controllers would fight over every server; %s",
				errAgones, seen.holder, namespace, agonesLease, "scale the Deployment agones-controller to 0")
		}
		if now.Before(seen.unsureUntil) {
			doubt = errUnsure
		}
	}
	return cmp.Or(e.installation.look(ctx), doubt)
}

// sighting is one version of Agones's lease. Its deadlines are by this machine's clock.
type sighting struct {
	holder                 string
	renewed                time.Time
	heldUntil, unsureUntil time.Time
}

// next returns the sighting that follows s, which is nil at the first look.
func (s *sighting) next(lease coordinationv1.LeaseSpec, now time.Time) *sighting {
	seen := &sighting{holder: ptr.Deref(lease.HolderIdentity, ""), renewed: ptr.Deref(lease.RenewTime, metav1.MicroTime{}).Time}
	duration := time.Duration(ptr.Deref(lease.LeaseDurationSeconds, 0)) * time.Second
	switch {
	case seen.holder == "":
	case s != nil && s.holder == seen.holder && s.renewed.Equal(seen.renewed):
		return s
	case s == nil && now.After(seen.renewed.Add(duration)):
		seen.unsureUntil = now.Add(agonesSilence)
	default:
		seen.heldUntil = now.Add(duration)
	}
	return seen
}
