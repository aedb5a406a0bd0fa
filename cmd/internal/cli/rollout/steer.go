package rollout

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// ErrUnconfirmed means that a command may be stored, and no controller was seen to act on it.
var ErrUnconfirmed = errors.New("it may still take effect")

const (
	pollInterval = 200 * time.Millisecond
	// maxWrites bounds the tries at a status that others keep writing.
	maxWrites = 20
)

// Result is what came of a wish in one context.
type Result struct {
	Context string           `json:"context"`
	Fleet   string           `json:"fleet,omitempty"`
	Action  rolloutv1.Action `json:"action"`
	// Done means that the controller has acted. Needless says why it did not have to.
	Done     bool   `json:"done"`
	Needless string `json:"needless,omitempty"`
	DryRun   bool   `json:"dryRun,omitempty"`
	// Replaced is the pending command that an abort overwrote.
	Replaced rolloutv1.Action `json:"replaced,omitempty"`
	Error    string           `json:"error,omitempty"`
	// Status is the release as it was last read.
	Status rolloutv1.Progress `json:"status,omitzero"`
}

// order is a wish on its way through one context.
type order struct {
	Result
	cluster *kubeclient.Cluster
	seen    stored
	command rolloutv1.Command
	err     error
}

// Steer gives every cluster the command, or none if any refuses it. One that cannot be reached does not stop the rest.
// It waits for each controller up to patience, and returns results beside the errors of single clusters.
func Steer(ctx context.Context, clusters []*kubeclient.Cluster, wish Wish, dryRun bool, patience time.Duration) ([]Result, error) {
	orders := make([]order, len(clusters))
	var work sync.WaitGroup
	for i, cluster := range clusters {
		orders[i] = order{Result: Result{Context: cluster.Context, Action: wish.Action, DryRun: dryRun}, cluster: cluster}
		work.Go(func() { orders[i].err = orders[i].check(ctx, wish, patience) })
	}
	work.Wait()
	if err := refusals(orders); err != nil {
		return nil, errors.Join(err, errors.New("nothing was changed"))
	}
	for i := range orders {
		if o := &orders[i]; o.err != nil {
			o.err = fmt.Errorf("%w; nothing was changed there", o.err)
		} else if o.Needless == "" && !dryRun {
			work.Go(func() { o.err = o.give(ctx, patience) })
		}
	}
	work.Wait()
	var results []Result
	var failures error
	for _, o := range orders {
		if o.err != nil {
			o.Error, failures = o.err.Error(), errors.Join(failures, o.err)
		}
		results = append(results, o.Result)
	}
	return results, failures
}

// refusals also holds the contexts to one Fleet and one release, since each reads the name for itself.
func refusals(orders []order) (all error) {
	var first *order
	for i := range orders {
		switch o := &orders[i]; {
		case errors.As(o.err, new(refusal)):
			all = errors.Join(all, o.err)
		case o.err != nil:
		case first == nil:
			first = o
		case o.Fleet != first.Fleet || ofOneRelease(o.Action) && o.Status.Release != first.Status.Release:
			all = errors.Join(all, fmt.Errorf("context %s has release %s of Fleet %s, but context %s has %s of %s; name them one at a time",
				first.Context, first.Status.Release, first.Fleet, o.Context, o.Status.Release, o.Fleet))
		}
	}
	return all
}

func (o *order) refuse(err error) error {
	return refusal{fmt.Errorf("context %s: %w", o.Context, err)}
}

func (o *order) read(ctx context.Context, name Name) error {
	seen, err := read(ctx, o.cluster, name)
	if err == nil {
		o.seen, o.Fleet, o.Status = seen, seen.rollout.Spec.FleetName, seen.rollout.Status.Progress
	}
	return err
}

// check lets the controller catch up first: straight after kubectl apply, the status is still about the release before.
func (o *order) check(ctx context.Context, wish Wish, patience time.Duration) error {
	if err := o.read(ctx, wish.Name); err != nil {
		return err
	}
	caughtUp := func() bool { return o.seen.lag() == "" || !ofOneRelease(wish.Action) && o.Status.Phase != "" }
	if !caughtUp() && !o.await(ctx, patience, caughtUp) {
		return o.refuse(fmt.Errorf("%s; see `billet doctor%s`", o.seen.lag(), o.cluster.Flags))
	}
	if wish.Release != "" && o.Status.Phase != "" && o.Status.Release != wish.Release {
		return o.refuse(fmt.Errorf("the release is %s, not %s; see `billet rollout status%s`", o.Status.Release, wish.Release, o.cluster.Flags))
	}
	o.command = wish.command(o.seen.rollout.Status)
	return o.decide()
}

func (o *order) decide() (err error) {
	status := o.seen.rollout.Status
	if o.Needless, err = decide(o.command, status); err != nil {
		return o.refuse(err)
	}
	if o.Replaced = ""; status.Command != nil && *status.Command != o.command {
		o.Replaced = status.Command.Action
	}
	return nil
}

// await reads until done, or until the time is up. It outlasts a read that fails.
func (o *order) await(ctx context.Context, patience time.Duration, done func() bool) bool {
	return wait.PollUntilContextTimeout(ctx, pollInterval, patience, true, func(ctx context.Context) (bool, error) {
		return o.read(ctx, OfFleet(o.Fleet)) == nil && done(), nil
	}) == nil
}

func (o *order) pending() bool {
	stored := o.seen.rollout.Status.Command
	return stored != nil && *stored == o.command
}

func (o *order) give(ctx context.Context, patience time.Duration) error {
	if err := o.write(ctx); err != nil || o.Needless != "" {
		return err
	}
	verb := verbs[o.Action]
	if !o.await(ctx, patience, func() bool { return !o.pending() }) {
		return fmt.Errorf("context %s: the %s is stored, but no controller was seen to act on it; %w, so see `billet doctor%s`",
			o.Context, verb, ErrUnconfirmed, o.cluster.Flags)
	}
	if o.Done = tookEffect(o.command, o.seen.rollout.Status); !o.Done {
		return fmt.Errorf("context %s: the %s was overtaken by another change: %s", o.Context, verb, Summary(o.Status))
	}
	return nil
}

// write stores the command if nothing has changed since the last read. After a conflict it decides again about the same command,
// which still names the step that was first read, so it never promotes twice.
func (o *order) write(ctx context.Context) error {
	for tries := 1; o.Needless == "" && !o.pending(); tries++ {
		next := o.seen.rollout.DeepCopy()
		next.Status.Command = new(o.command)
		patch := client.MergeFromWithOptions(o.seen.rollout, client.MergeFromWithOptimisticLock{})
		err := o.cluster.Status().Patch(ctx, next, patch)
		if err == nil {
			return nil
		}
		if !apierrors.IsConflict(err) || tries == maxWrites {
			return o.failedWrite(err)
		}
		if err := o.read(ctx, OfFleet(o.Fleet)); err != nil {
			return err
		}
		if err := o.decide(); err != nil {
			return err
		}
	}
	return nil
}

func (o *order) failedWrite(err error) error {
	failed := o.cluster.Failed("storing the "+verbs[o.Action], err)
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered && status.ErrStatus.Code < 500 {
		return fmt.Errorf("%w; nothing was changed there", failed)
	}
	return fmt.Errorf("%w; %w, so see `billet rollout status%s`", failed, ErrUnconfirmed, o.cluster.Flags)
}

// Describe writes the result for people. An error is printed apart.
func (r Result) Describe(page *display.Page) {
	what := verbs[r.Action] + " done"
	switch {
	case r.Error != "":
		what = ""
	case r.Needless != "":
		what = "nothing to do: " + r.Needless
	case r.DryRun:
		what = "would " + verbs[r.Action] + " (dry run)"
	}
	if what != "" {
		page.Linef("context %s: Fleet %s: %s", r.Context, r.Fleet, what)
		page.Linef("  %s", Summary(r.Status))
	}
	if r.Replaced != "" {
		page.Linef("context %s: the abort takes the place of a %s that the controller had not acted on", r.Context, verbs[r.Replaced])
	}
}
