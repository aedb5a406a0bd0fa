// Package rollout shows a release in every cluster, judges whether it is done, and gives controllers an operator's commands.
package rollout

import (
	"cmp"
	"slices"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/release"
)

// Report is one Fleet's release as one cluster sees it.
type Report struct {
	// Source is the context or endpoint that was asked.
	Source    string `json:"source"`
	Namespace string `json:"namespace"`
	Fleet     string `json:"fleet"`
	// Name is that of the FleetRollout. It is empty if only other clusters have one.
	Name string `json:"name,omitempty"`
	Verdict
	Clusters []Cluster `json:"clusters"`

	// applied is the Fleet's own template, if that could be read.
	applied version
	// lag says why the local cluster's row is out of date.
	lag string
	// unheard means that there are other clusters, and the allocator has yet to list them.
	unheard bool
	// templates are the digests that the local cluster remembers having had.
	templates []string
}

// version is a release's name and its template's digest in one cluster.
type version struct{ name, template string }

// Cluster is one row.
type Cluster struct {
	Name  string `json:"cluster"`
	Local bool   `json:"local,omitempty"`
	// Wave counts from 1. It is 0 for a cluster in no wave, which goes last.
	Wave    int               `json:"wave,omitempty"`
	Silence rolloutv1.Silence `json:"silence,omitempty"`
	rolloutv1.Progress
}

// unreported is the silence of a cluster that a wave names, while the allocator has said nothing of it.
const unreported rolloutv1.Silence = "Unreported"

func (c Cluster) title() string { return cmp.Or(c.Name, "this cluster") }

// takesPart reports whether a release is unfinished without this cluster. An unreachable one may well run the Fleet.
func (c Cluster) takesPart() bool {
	return c.Wave > 0 || !slices.Contains([]rolloutv1.Silence{rolloutv1.NoRollout, rolloutv1.StockAgones, rolloutv1.Older}, c.Silence)
}

// FromAllocator picks the named release from an allocator's own answer.
func FromAllocator(endpoint, namespace string, name Name, reply *billetv1.StatusResponse) (Report, error) {
	var known []entry
	for _, view := range reply.GetRollouts() {
		known = append(known, entry{fleet: view.GetFleet(), name: view.GetName()})
	}
	i, err := name.find(known, namespace)
	if err != nil {
		return Report{}, err
	}
	return fromView(endpoint, namespace, reply.GetRollouts()[i]), nil
}

func fromView(source, namespace string, view *billetv1.RolloutStatus) Report {
	report := Report{Source: source, Namespace: namespace, Fleet: view.GetFleet(), Name: view.GetName()}
	for _, c := range view.GetClusters() {
		p := c.GetProgress()
		row := Cluster{Name: c.GetCluster(), Local: c.GetLocal(), Silence: rolloutv1.Silence(c.GetSilence()), Progress: rolloutv1.Progress{
			Phase: rolloutv1.Phase(p.GetPhase()), Release: p.GetRelease(), Template: p.GetTemplate(),
			LastGood: p.GetLastGood(), LastGoodTemplate: p.GetLastGoodTemplate(), Step: p.GetStep(), Steps: p.GetSteps(), Share: p.GetShare(),
			Passed: p.GetPassed(), Failed: p.GetFailed(), Needed: p.GetNeeded(), Reason: p.GetReason(), Message: p.GetMessage(),
		}}
		if c.GetWave() <= view.GetWaves() {
			row.Wave = int(c.GetWave())
		}
		if row.Local {
			report.templates = []string{row.Template, row.LastGoodTemplate}
		}
		report.Clusters = append(report.Clusters, row)
	}
	return report
}

// report adds to the allocator's view what only the resources tell. Federated says that policies name other clusters.
func (s stored) report(source string, federated bool) Report {
	spec, status := s.rollout.Spec, s.rollout.Status
	report := fromView(source, s.rollout.Namespace, release.View(s.rollout))
	report.applied, report.lag = s.applied, s.lag()
	if status.Command != nil && status.Command.Action == rolloutv1.Retry && report.lag == "" {
		report.lag = "its controller has yet to act on a retry"
	}
	report.unheard = status.Federation == nil && (federated || len(spec.Waves) > 0)
	report.templates = append(report.templates, status.EarlierTemplates...)
	for _, failure := range status.RolledBack {
		report.templates = append(report.templates, failure.Template)
	}
	for i, wave := range spec.Waves {
		for _, name := range wave {
			if !slices.ContainsFunc(report.Clusters, func(c Cluster) bool { return c.Name == name }) {
				row := Cluster{Name: name, Wave: i + 1, Silence: unreported}
				row.Message = "this cluster's allocator has yet to report on it"
				report.Clusters = append(report.Clusters, row)
			}
		}
	}
	last := len(spec.Waves) + 1
	slices.SortStableFunc(report.Clusters, func(a, b Cluster) int { return cmp.Or(a.Wave, last) - cmp.Or(b.Wave, last) })
	return report
}
