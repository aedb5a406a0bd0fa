package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// Outcome is how a release stands over all clusters.
type Outcome string

// The outcomes. All but the first are final.
const (
	Pending    Outcome = "Pending"
	Complete   Outcome = "Complete"
	RolledBack Outcome = "RolledBack"
	// Replaced means that another release took its place while it was watched.
	Replaced Outcome = "Replaced"
)

// Verdict is the outcome of one release.
type Verdict struct {
	// Release is empty while it cannot be told which is meant.
	Release string  `json:"release"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
	// WaitingFor names the clusters that take part and have yet to complete it.
	WaitingFor []string `json:"waitingFor,omitempty"`
}

// Judge follows one release through successive reports. It reads no clock and opens no connection.
type Judge struct {
	// Release names the one to follow. Unset, it is the one that the first report's own cluster has.
	Release string

	// template is the release's digest in the local cluster, once it has arrived there.
	template string
	// arrived holds the clusters that have been seen to have the release.
	arrived map[string]bool
	// earlier holds every digest that the local cluster is known to have had.
	earlier map[string]bool
	// reused means that the release has the name of the local cluster's last good one, with another template.
	reused bool
}

// Observe returns the verdict, given this report and those before it.
func (j *Judge) Observe(r Report) Verdict {
	if j.arrived == nil {
		j.arrived, j.earlier = map[string]bool{}, map[string]bool{}
	}
	for _, template := range r.templates {
		j.earlier[template] = true
	}
	own := r.own()
	if j.Release == "" {
		j.Release = cmp.Or(own.name, r.newest())
	}
	switch {
	case j.Release == "":
		return j.verdict(Pending, "It is not known which release is meant; name it with --release.")
	case j.template == "" && own.name == j.Release:
		j.template = own.template
	case j.template != "" && own.template != "" && own.template != j.template:
		return j.replaced(own.name, "this cluster")
	}

	j.reused = j.reused || j.template != "" && slices.ContainsFunc(r.Clusters, func(c Cluster) bool {
		return c.Local && c.LastGood == j.Release && c.LastGoodTemplate != j.template
	})
	return j.tally(r)
}

func (j *Judge) tally(r Report) Verdict {
	var waiting, reasons []string
	var replaced *Cluster
	completed := 0
	for _, c := range r.Clusters {
		switch has := j.has(c, r); {
		case !c.takesPart():
		case has && c.Phase == rolloutv1.RolledBack:
			return j.verdict(RolledBack, "Release %s has failed in %s: %s", j.Release, c.title(), c.Message)
		case has && c.Phase == rolloutv1.Complete:
			j.arrived[c.Name] = true
			completed++
		case j.arrived[c.Name] && c.Release != "" && c.Release != j.Release && !c.Local:
			replaced = &c
		default:
			j.arrived[c.Name] = j.arrived[c.Name] || has
			waiting, reasons = append(waiting, c.title()), append(reasons, fmt.Sprintf("%s (%s)", c.title(), j.why(c, r)))
		}
	}
	if r.unheard {
		reasons = append(reasons, "this cluster's allocator, which has not reported on the other clusters")
	}
	switch {
	case replaced != nil:
		return j.replaced(replaced.Release, replaced.title())
	case len(reasons) > 0:
		verdict := j.verdict(Pending, "Release %s waits for %s.", j.Release, strings.Join(reasons, ", "))
		verdict.WaitingFor = waiting
		return verdict
	case completed == 0:
		return j.verdict(Pending, "No cluster reports release %s.", j.Release)
	}
	return j.verdict(Complete, "Release %s is complete in every cluster that takes part.", j.Release)
}

func (j *Judge) verdict(outcome Outcome, format string, args ...any) Verdict {
	return Verdict{Release: j.Release, Outcome: outcome, Message: strings.TrimSpace(fmt.Sprintf(format, args...))}
}

func (j *Judge) replaced(by, where string) Verdict {
	if by == j.Release {
		by = "another template of the same name"
	}
	return j.verdict(Replaced, "Release %s was replaced by %s in %s.", j.Release, by, where)
}

// has reports whether a cluster's row is about the release. Other clusters' templates may differ, so the name decides,
// unless there is a sign that the row is about an earlier template of that name.
func (j *Judge) has(c Cluster, r Report) bool {
	switch {
	case c.Silence != "", c.Release != j.Release:
		return false
	case c.Local:
		return r.lag == "" && c.Template == j.template
	case j.template == "", c.Template == j.template:
		return true
	case j.reused && c.Phase == rolloutv1.Complete:
		return j.arrived[c.Name] && !j.earlier[c.Template]
	}
	return !j.earlier[c.Template]
}

func (j *Judge) why(c Cluster, r Report) string {
	switch {
	case c.Silence != "":
		return string(c.Silence)
	case c.Local && r.lag != "":
		return r.lag
	case c.Phase == "":
		return cmp.Or(c.Reason, "its controller has yet to report")
	case c.Release != j.Release:
		return "it has release " + c.Release
	case !j.has(c, r):
		return "it has another template of that name; give each new template a new version label"
	}
	return string(c.Phase)
}

// own is the local cluster's release. The Fleet knows of a new one before the status does.
func (r Report) own() version {
	if i := slices.IndexFunc(r.Clusters, func(c Cluster) bool { return c.Local }); i >= 0 && r.applied.template == "" {
		return version{r.Clusters[i].Release, r.Clusters[i].Template}
	}
	return r.applied
}

// newest is for a source that has no release itself. It is the only one that is not complete, or else the one that all have, or empty.
func (r Report) newest() string {
	var all, unfinished []string
	for _, c := range r.Clusters {
		if c.Release != "" {
			all = append(all, c.Release)
		}
		if c.Release != "" && c.Phase != rolloutv1.Complete {
			unfinished = append(unfinished, c.Release)
		}
	}
	for _, names := range [][]string{unfinished, all} {
		if len(slices.Compact(names)) == 1 {
			return names[0]
		}
	}
	return ""
}

// SeesFleet reports whether the Fleet itself was read. If not, a template applied a moment ago may be missed.
func (r Report) SeesFleet() bool { return r.applied.template != "" }
