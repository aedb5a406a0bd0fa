package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/release"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/policy"
)

// Rollout is the way that each release of one Fleet would go.
type Rollout struct {
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Fleet     string           `json:"fleet"`
	Waves     []rolloutv1.Wave `json:"waves,omitempty"`
	// Last are the clusters that are in no wave.
	Last          []string         `json:"last,omitempty"`
	Steps         []rolloutv1.Step `json:"steps"`
	UrgentRelease string           `json:"urgentRelease,omitempty"`
}

// clusters are those that one namespace's allocator would know.
type clusters struct {
	names []string
	// drained have weight 0.
	drained []string
	// unnamedSelf is a policy for the allocator's own cluster that has no clusterName. The files then do not tell that cluster's name.
	unnamedSelf string
}

func (f *Files) clusters(namespace string) (known clusters, hasPolicies bool) {
	policies := slices.DeleteFunc(slices.Clone(f.Policies), func(p *resource) bool { return p.Namespace != namespace })
	if len(policies) == 0 && f.input.Live != nil {
		policies = f.input.Live(namespace)
	}
	self := f.input.ClusterName
	for _, p := range policy.NewTable(policies, self).Policies {
		if p.Weight == 0 {
			known.drained = append(known.drained, p.Cluster)
		}
		switch unnamed := strings.TrimSpace(named(policies, p.Name).Spec.ConnectionInfo.ClusterName) == ""; {
		case len(p.Endpoints) > 0 || !unnamed:
			known.names = append(known.names, p.Cluster)
		case self == "":
			known.names, known.unnamedSelf = append(known.names, p.Cluster), p.Cluster
		}
	}
	if self != "" {
		known.names = append(known.names, self)
	}
	slices.Sort(known.names)
	known.names = slices.Compact(known.names)
	return known, len(policies) > 0
}

// checkWaves finds the clusters that would never be heard from, and so would hold up every later wave.
func (f *Files) checkWaves() {
	for i := range f.rollouts {
		r := &f.rollouts[i]
		if len(r.Spec.Waves) == 0 {
			continue
		}
		if known, hasPolicies := f.clusters(r.Namespace); hasPolicies {
			f.checkWavesOf(r, known)
		} else {
			f.warnf("%s:%d: no policy of namespace %s is among the files, so the waves' clusters were not checked",
				r.at.file, r.at.node.Line, r.Namespace)
		}
	}
}

func (f *Files) checkWavesOf(r *rolloutFile, known clusters) {
	inWave := func(name string) bool { return release.WaveOf(r.Spec.Waves, name) < len(r.Spec.Waves) }
	r.last = slices.DeleteFunc(slices.Clone(known.names), inWave)
	for i, wave := range r.Spec.Waves {
		for j, name := range wave {
			switch path := fmt.Sprintf("spec.waves[%d][%d]", i, j); {
			case slices.Contains(known.drained, name):
				f.warnf("%s:%d: cluster %s has weight 0; unless it gets matches from elsewhere, a release will wait there until it is promoted",
					r.at.file, r.at.line(path), spelling.Quote(name))
			case slices.Contains(known.names, name):
			case slices.Contains(r.last, known.unnamedSelf):
				r.last = slices.DeleteFunc(r.last, func(name string) bool { return name == known.unnamedSelf })
				f.warnf("%s:%d: no policy names cluster %s, so it was taken for this cluster; to be sure, give policy %s a clusterName",
					r.at.file, r.at.line(path), spelling.Quote(name), known.unnamedSelf)
			default:
				r.at.failAt(path, "no policy of namespace %s names cluster %s, so it would never be heard from; %s "+
					"(a policy of weight 0 is enough; if the files are for that cluster itself, pass --cluster-name)",
					r.Namespace, spelling.Quote(name), spelling.Hint(name, known.names))
			}
		}
	}
}

func (r rolloutFile) summary() Rollout {
	summary := Rollout{
		Namespace: r.Namespace, Name: r.Name, Fleet: r.Spec.FleetName, Waves: r.Spec.Waves, Last: r.last,
		Steps: r.Spec.Steps, UrgentRelease: r.Spec.UrgentRelease,
	}
	if summary.Steps == nil {
		_ = json.Unmarshal(rolloutSchema().Properties["spec"].Properties["steps"].Default.Raw, &summary.Steps) // generated from this type
	}
	return summary
}

func (r Rollout) describe(page *display.Page) {
	page.Linef("FleetRollout %s/%s, for Fleet %s:", r.Namespace, r.Name, r.Fleet)
	if len(r.Waves) == 0 {
		page.Linef("  Waves: none, so every cluster begins at once")
	}
	for i, wave := range r.Waves {
		page.Linef("  Wave %d: %s", i+1, strings.Join(wave, ", "))
	}
	if len(r.Last) > 0 {
		page.Linef("  In no wave, so last: %s", strings.Join(r.Last, ", "))
	}
	var steps []string
	for _, step := range r.Steps {
		steps = append(steps, fmt.Sprintf("%s until %d pass, then ", strings.ReplaceAll(step.Share, " ", ""), step.Matches))
	}
	page.Linef("  Share of new matches: %sall", strings.Join(steps, ""))
	if r.UrgentRelease != "" {
		page.Linef("  Release %s is urgent, and skips the waves and the steps", r.UrgentRelease)
	}
}
