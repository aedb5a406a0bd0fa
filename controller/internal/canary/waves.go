package canary

import (
	"fmt"
	"slices"
	"strings"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/release"
)

// mostNamed is how many clusters a message describes.
const mostNamed = 3

// awaitWaves says which clusters of earlier waves have yet to complete the release, if any.
func (d *decision) awaitWaves() ctrlutil.Cause {
	waves, federation := d.spec.Waves, d.Federation
	if len(waves) == 0 {
		return ctrlutil.Cause{}
	}
	if federation == nil {
		return ctrlutil.Causef(reasonNoAllocator, "no allocator has said which cluster this is, or what the others have done. "+
			"Check it with billet doctor, or begin here anyway with: %s", d.command("promote"))
	}
	var awaited []string
	needsPerson := false
	for _, wave := range waves[:release.WaveOf(waves, federation.Cluster)] {
		for _, name := range wave {
			cluster := rolloutv1.Cluster{Name: name}
			if i := slices.IndexFunc(federation.Clusters, func(c rolloutv1.Cluster) bool { return c.Name == name }); i >= 0 {
				cluster = federation.Clusters[i]
			}
			if !d.completedIn(cluster) {
				awaited, needsPerson = append(awaited, name+" "+d.stateOf(cluster)), needsPerson || cluster.Silence != ""
			}
		}
	}
	if len(awaited) == 0 {
		return ctrlutil.Cause{}
	}
	message := "waiting for earlier waves: " + strings.Join(awaited[:min(len(awaited), mostNamed)], "; ")
	if more := len(awaited) - mostNamed; more > 0 {
		message += fmt.Sprintf("; and %d more", more)
	}
	if federation.Cluster == "" {
		message += ". This cluster goes last because it has no name: set the allocator's clusterName"
	}
	if needsPerson {
		message += ". To go on without a cluster, take it out of spec.waves, or begin here with: " + d.command("promote")
	}
	return ctrlutil.Cause{Reason: reasonEarlierWave, Message: message}
}

// completedIn trusts a release's name only if it is new. Otherwise the old version's success would speak for the new one.
func (d *decision) completedIn(cluster rolloutv1.Cluster) bool {
	triesAnother := cluster.Release == cluster.LastGood && cluster.Template != cluster.LastGoodTemplate
	byName := cluster.LastGood == d.Release && d.hasNewName() && !triesAnother
	return cluster.Silence == "" && (cluster.LastGoodTemplate == d.Template || byName)
}

func (d *decision) hasNewName() bool { return d.Release != d.LastGood && !d.NameReused }

func (d *decision) stateOf(cluster rolloutv1.Cluster) string {
	sameRelease := cluster.Template == d.Template || cluster.Release == d.Release && d.hasNewName()
	switch {
	case cluster.Silence == rolloutv1.NoPolicy:
		return "is named by no policy of this namespace (one of weight 0 is enough)"
	case cluster.Silence == rolloutv1.StockAgones:
		return "runs stock Agones, which reports no releases"
	case cluster.Silence == rolloutv1.Older:
		return "runs a Billet that reports no releases (upgrade it)"
	case cluster.Silence == rolloutv1.NoRollout:
		return "has no FleetRollout for this Fleet (apply it there)"
	case cluster.Silence != "":
		return "cannot be reached (see its policy's status)"
	case cluster.Reason == ReasonFleetNotFound:
		return "has no such Fleet"
	case cluster.Phase == "":
		return "has yet to report"
	case sameRelease && cluster.Phase == rolloutv1.RolledBack:
		return "rolled it back, so apply a fixed template or the last good one"
	case sameRelease:
		return "is in phase " + string(cluster.Phase)
	case cluster.Release == d.Release:
		return fmt.Sprintf("has another template under the name %s (give a changed template a new %s label)", d.Release, release.VersionLabel)
	case strings.HasPrefix(d.Template, d.Release):
		return fmt.Sprintf("is on release %s (apply this template there; if regions' templates differ, name the release with the label %s)",
			cluster.Release, release.VersionLabel)
	}
	return fmt.Sprintf("is on release %s (apply this one there)", cluster.Release)
}
