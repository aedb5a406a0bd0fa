package rollouts

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	// News is written within newsEvery, and mere counts every countsEvery.
	newsEvery       = 250 * time.Millisecond
	countsEvery     = 2 * time.Second
	writesPerSecond = 20
	writeTimeout    = 3 * time.Second
	// failedPause follows a write that failed, and refusedPause one that is not allowed.
	failedPause, refusedPause = time.Second, 5 * time.Second
)

// written is the last try at writing one FleetRollout's status.
type written struct {
	at, notBefore time.Time
	// federation went over this resourceVersion. It stands for the status until the watch shows a later one.
	federation *rolloutv1.Federation
	over       string
	refused    bool
}

// WriteStatuses keeps status.federation of each FleetRollout current until ctx ends, while this replica leads.
func (l *Local) WriteStatuses(ctx context.Context, directory *peers.Directory, leads func() bool) {
	limiter := rate.NewLimiter(writesPerSecond, writesPerSecond)
	var writes map[types.UID]written
	for await(ctx, time.After(newsEvery)) {
		all, last := slices.Clone(l.current.Load().all), writes
		if writes = nil; len(all) == 0 || !leads() {
			continue
		}
		writes = make(map[types.UID]written, len(all))
		// The longest wait goes first, so that busy releases cannot use up the rate.
		slices.SortFunc(all, func(a, b *rolloutv1.FleetRollout) int { return last[a.UID].at.Compare(last[b.UID].at) })
		hearings, heardAt := map[string]*hearing{}, time.Now()
		for _, rollout := range all {
			if writes[rollout.UID] = last[rollout.UID]; time.Since(heardAt) > newsEvery {
				continue // slow writes have made the facts old
			}
			if hearings[rollout.Namespace] == nil {
				hearings[rollout.Namespace] = hear(l.config.ClusterName, directory.Table(rollout.Namespace))
			}
			next := hearings[rollout.Namespace].federation(rollout)
			if last[rollout.UID].due(rollout, next, time.Now()) && limiter.Allow() {
				writes[rollout.UID] = l.write(ctx, rollout, next, last[rollout.UID])
			}
		}
	}
}

func (w written) due(rollout *rolloutv1.FleetRollout, next *rolloutv1.Federation, now time.Time) bool {
	stored, recent := rollout.Status.Federation, now.Sub(w.at) < countsEvery
	if recent && w.federation != nil && w.over == rollout.ResourceVersion {
		stored = w.federation
	}
	switch {
	case now.Before(w.notBefore):
		return false
	case stored == nil || stored.Cluster != next.Cluster || !slices.EqualFunc(stored.Clusters, next.Clusters, sameNews):
		return true
	}
	return !recent && !slices.EqualFunc(stored.Clusters, next.Clusters, sameCounts)
}

func sameNews(a, b rolloutv1.Cluster) bool {
	return a.Name == b.Name && a.Silence == b.Silence && a.Phase == b.Phase && a.Step == b.Step &&
		a.Release == b.Release && a.Template == b.Template && a.LastGood == b.LastGood && a.LastGoodTemplate == b.LastGoodTemplate
}

// sameCounts leaves out a fault's own text, which can differ on every try.
func sameCounts(a, b rolloutv1.Cluster) bool {
	if a.Silence != "" {
		a.Message, _, _ = strings.Cut(a.Message, ": ")
		b.Message, _, _ = strings.Cut(b.Message, ": ")
	}
	return a == b
}

func (l *Local) write(ctx context.Context, rollout *rolloutv1.FleetRollout, next *rolloutv1.Federation, last written) written {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// A merge patch keeps what it does not name, so what is empty is spelt out.
	patch, _ := json.Marshal(map[string]any{ // it holds only text and numbers
		"metadata": map[string]any{"uid": rollout.UID},
		"status":   map[string]any{"federation": map[string]any{"cluster": next.Cluster, "clusters": next.Clusters}},
	})
	_, err := l.config.Client.Resource(resource).Namespace(rollout.Namespace).
		Patch(ctx, rollout.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "billet-allocator"}, "status")
	now := time.Now()
	switch {
	case err == nil:
		return written{at: now, federation: next, over: rollout.ResourceVersion}
	case apierrors.IsForbidden(err):
		if !last.refused {
			l.config.Logger.Warn("a release cannot hear of other clusters; let the allocator patch fleetrollouts/status",
				"namespace", rollout.Namespace, "fleetRollout", rollout.Name, "error", err)
		}
		return written{at: now, notBefore: now.Add(refusedPause), refused: true}
	}
	l.config.Logger.Debug("cannot write a FleetRollout's status", "namespace", rollout.Namespace, "fleetRollout", rollout.Name, "error", err)
	return written{at: now, notBefore: now.Add(failedPause)}
}
