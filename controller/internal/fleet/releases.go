package fleet

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/canary"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/gameserver"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/release"
)

const (
	// releasePace bounds the writes to one FleetRollout, and so how late a crash is acted on.
	releasePace = 500 * time.Millisecond
	// catchUpTime is the longest that a new controller holds a release, to first notice the games that died while none ran.
	catchUpTime = 30 * time.Second
)

// releaser writes the statuses of a Fleet's FleetRollouts. The roller and the allocator act on those.
type releaser struct {
	*fleets

	mu sync.Mutex
	// tries are not stored, because the time in which no controller ran must not count against a release.
	tries map[types.NamespacedName]try
}

// try is since when a template has had a fair chance to start a server.
type try struct {
	template  string
	since     time.Time
	lacksRoom bool
}

func (r *releaser) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	all, _, err := r.rollouts.in(ctx, r.Client, request.Namespace)
	governing := release.Governing(all, request.Name)
	if governing == nil {
		r.triedFor(request.NamespacedName, canary.Facts{}, false)
		return ctrlutil.Result(0, err)
	}
	var problems []error
	for _, other := range all {
		if other != governing && other.Spec.FleetName == request.Name {
			problems = append(problems, r.write(ctx, other, idle(other, ctrlutil.Causef(canary.ReasonFleetTaken,
				"spec.fleetName: the older FleetRollout %q governs this Fleet; delete one of them", governing.Name))))
		}
	}
	recheck, err := r.advance(ctx, request.NamespacedName, governing)
	if err = errors.Join(append(problems, err)...); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: rolloutPace}, nil
	}
	return ctrlutil.Result(recheck, err)
}

func (r *releaser) advance(ctx context.Context, key types.NamespacedName, rollout *rolloutv1.FleetRollout) (time.Duration, error) {
	f, err := r.readWith(ctx, r.Client, key, rollout, true)
	if err != nil {
		return 0, err
	}
	if f == nil {
		return 0, r.write(ctx, rollout, idle(rollout, ctrlutil.Causef(canary.ReasonFleetNotFound,
			"spec.fleetName: this namespace has no Fleet %q; create it, or make a FleetRollout with the right name", key.Name)))
	}
	if rollout.Status.Evidence != nil && r.catchingUp(ctx, f) {
		return rolloutPace, nil
	}
	facts := r.facts(f)
	status := canary.Next(rollout, facts)
	status.ObservedTemplate = release.Digest(&f.fleet.Spec.Template)
	err = r.write(ctx, rollout, status)
	// After any other error the write may have landed, and a match is better left out than counted twice.
	if apierrors.IsConflict(err) && f.current != nil && f.lastGood != nil {
		r.matches.PutBack(f.current.UID, facts.Release.Matches)
		r.matches.PutBack(f.lastGood.UID, facts.LastGood.Matches)
	}
	if status.Evidence != nil {
		return releasePace, err // matches pass by their age alone
	}
	return 0, err
}

// catchingUp reports whether a match still looks as if it runs, only because this controller has yet to look at its Pod.
func (r *releaser) catchingUp(ctx context.Context, f *family) bool {
	if f.current == nil || time.Since(r.began) > catchUpTime {
		return false
	}
	for _, server := range r.servers.Of(f.current.UID) {
		if server.Status.State == agonesv1.StateAllocated && server.CreationTimestamp.Time.Before(r.began) &&
			!serverindex.Leaving(server) && gameserver.GameOver(ctx, r.Client, server) {
			return true
		}
	}
	return false
}

func (r *releaser) facts(f *family) canary.Facts {
	key := types.NamespacedName{Namespace: f.fleet.Namespace, Name: f.fleet.Name}
	facts := canary.Facts{Now: time.Now(), Replicas: f.replicas}
	if f.current != nil && !f.standsIn {
		facts.Release = r.describe(f.current)
	} else {
		digest := release.Digest(&f.fleet.Spec.Template)
		facts.Release = canary.Version{Name: release.Name(f.fleet.Spec.Template.Labels, digest), Template: digest}
		facts.Invalid = f.invalid
		if refusal := r.notes.read(f.fleet).refusal; strings.HasPrefix(refusal, creatingSet) {
			facts.Release.Obstacle = ctrlutil.Cause{Reason: reasonSetRefused, Message: refusal}
		}
	}
	if failing := meta.FindStatusCondition(f.fleet.Status.Conditions, ctrlutil.MatchesFailingCondition); failing != nil {
		facts.Crashing = failing.Message
	}
	if f.lastGood != nil {
		facts.LastGood = new(r.describe(f.lastGood))
	}
	for _, set := range f.old {
		facts.OldReplicas += set.Spec.Replicas
	}
	asked := f.current != nil && f.current.Spec.Replicas > 0
	refused := f.rollout.Status.Step > 0 && facts.Release.Obstacle.Reason == reasonSetRefused
	facts.TriedFor = r.triedFor(key, facts, refused || asked && f.current != f.lastGood)
	return facts
}

func (r *releaser) describe(set *agonesv1.GameServerSet) canary.Version {
	totals, labels := r.version(set), set.Spec.Template.Labels
	v := canary.Version{
		Name: release.Name(labels, templateOf(set)), Template: templateOf(set), Set: &rolloutv1.Set{Name: set.Name, Labels: labels},
		Servers: totals.Replicas, Serving: totals.proven(), Obstacle: obstacleOf(set), Matches: r.matches.Take(set.UID),
	}
	v.Ends, _ = r.matches.Ends(set.UID)
	return v
}

// triedFor starts anew when a wait for room ends, and stands still while the old version waits for room too.
func (r *releaser) triedFor(fleet types.NamespacedName, facts canary.Facts, trying bool) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !trying || facts.LastGood == nil {
		delete(r.tries, fleet)
		return 0
	}
	last := r.tries[fleet]
	next := try{template: facts.Release.Template, since: last.since, lacksRoom: lacksRoom(facts.Release.Obstacle)}
	if next.template != last.template || last.lacksRoom && (!next.lacksRoom || lacksRoom(facts.LastGood.Obstacle)) {
		next.since = facts.Now
	}
	r.tries[fleet] = next
	return facts.Now.Sub(next.since)
}

// idle is the status of a FleetRollout that governs no Fleet.
func idle(rollout *rolloutv1.FleetRollout, cause ctrlutil.Cause) rolloutv1.FleetRolloutStatus {
	last := rollout.Status.DeepCopy()
	return rolloutv1.FleetRolloutStatus{
		Progress: rolloutv1.Progress{Reason: cause.Reason, Message: cause.Message},
		Paused:   last.Paused, RolledBack: last.RolledBack, Federation: last.Federation, Conditions: last.Conditions,
	}
}

// write is conditional, so that no decision rests on a status that the cache had out of date.
func (r *releaser) write(ctx context.Context, rollout *rolloutv1.FleetRollout, status rolloutv1.FleetRolloutStatus) error {
	status.ObservedGeneration = rollout.Generation
	// It is not called Ready, as Helm and Flux would then wait for every wave, time out, and undo the release.
	complete := metav1.Condition{
		Type: string(rolloutv1.Complete), Status: metav1.ConditionFalse, Reason: status.Reason, Message: status.Message,
		ObservedGeneration: rollout.Generation,
	}
	if status.Phase == rolloutv1.Complete {
		complete.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, complete)
	if equality.Semantic.DeepEqual(status, rollout.Status) {
		return nil
	}
	changed := rollout.DeepCopy()
	status.DeepCopyInto(&changed.Status)
	if err := r.Status().Update(ctx, changed); err != nil {
		return err
	}
	if was := &rollout.Status; was.Phase != status.Phase || was.Step != status.Step || was.Template != status.Template {
		kind := corev1.EventTypeNormal
		if status.Phase == rolloutv1.RolledBack {
			kind = corev1.EventTypeWarning
		}
		r.Event(changed, kind, cmp.Or(string(status.Phase), status.Reason), status.Message)
		r.Log.Info("release changed", "namespace", rollout.Namespace, "fleet", rollout.Spec.FleetName, "release", status.Release,
			"phase", status.Phase, "share", status.Share, "reason", status.Reason, "message", status.Message)
	}
	return nil
}
