package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/policy"
)

// maxOutages bounds the failures shown for one namespace, as each lists every other cluster.
const maxOutages = 100

// Report is where policies send requests that give no latencies.
type Report struct {
	Namespaces []Traffic `json:"namespaces"`
	Rollouts   []Rollout `json:"rollouts,omitempty"`
	// Compared names the context whose policies the changes are against.
	Compared string   `json:"comparedWith,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Traffic is one namespace's plan.
type Traffic struct {
	Namespace string   `json:"namespace"`
	Policies  []Row    `json:"policies"`
	Outages   []Outage `json:"outages"`
	Changes   []Change `json:"changes,omitempty"`
}

// Row is one policy, with every cluster well.
type Row struct {
	Policy   string  `json:"policy"`
	Cluster  string  `json:"cluster"`
	Region   string  `json:"region"`
	Priority int32   `json:"priority"`
	Weight   int64   `json:"weight"`
	Share    float64 `json:"share"`
	// Note says why it has no share.
	Note string `json:"note,omitempty"`
}

// Outage is where traffic goes while some clusters are down or full.
type Outage struct {
	Down   []string `json:"down"`
	Shares []Share  `json:"shares"`
}

// Share is a cluster's part of the requests, from 0 to 1.
type Share struct {
	Cluster string  `json:"cluster"`
	Share   float64 `json:"share"`
}

var notes = map[policy.Cause]string{
	policy.NotSelected: "not selected",
	policy.Drained:     "drained",
	policy.Duplicate:   "unused: another policy has its clusterName",
}

// Report plans each namespace, for requests with this policy selector.
func (f *Files) Report(selector labels.Selector) Report {
	report := Report{Namespaces: []Traffic{}, Warnings: slices.Clone(f.Warnings)}
	for _, r := range f.rollouts {
		report.Rollouts = append(report.Rollouts, r.summary())
	}
	for _, group := range kubeclient.ByNamespace(f.Policies) {
		p := newPlanner(group, selector)
		traffic := Traffic{Namespace: group[0].Namespace, Policies: p.rows(), Outages: []Outage{}}
		failures := p.failures()
		if len(failures) > maxOutages {
			failures = failures[:maxOutages]
			warning := fmt.Sprintf("namespace %s: only the first %d outages are shown", traffic.Namespace, maxOutages)
			report.Warnings = append(report.Warnings, warning)
		}
		for _, down := range failures {
			traffic.Outages = append(traffic.Outages, Outage{Down: down, Shares: p.shares(down)})
		}
		report.Namespaces = append(report.Namespaces, traffic)
	}
	return report
}

// Stranded reports whether a namespace's requests have nowhere to go even with every cluster well.
func (r Report) Stranded() bool { return slices.ContainsFunc(r.Namespaces, Traffic.stranded) }

func (t Traffic) stranded() bool {
	return !slices.ContainsFunc(t.Policies, func(row Row) bool { return row.Share > 0 })
}

// planner asks the allocator's own policy package.
type planner struct {
	table   *policy.Table
	request policy.Request
}

func newPlanner(policies []*resource, selector labels.Selector) planner {
	return planner{policy.NewTable(policies, ""), policy.Request{Policies: selector}}
}

func (p planner) rows() []Row {
	rows := make([]Row, len(p.table.Policies))
	for i, one := range p.table.Policies {
		rows[i] = Row{Policy: one.Name, Cluster: one.Cluster, Region: one.Region, Priority: one.Priority, Weight: one.Weight}
	}
	plan := p.table.Plan(p.request, nil)
	for _, step := range plan.Steps {
		if rows[step.Index].Share = plan.Share(step); rows[step.Index].Share == 0 {
			rows[step.Index].Note = "standby"
		}
	}
	for _, out := range plan.LeftOut {
		rows[out.Index].Note = notes[out.Cause]
		if out.Cause == policy.Drained && p.table.Policies[out.Index].JoinsOnly {
			rows[out.Index].Note += ", joins allowed"
		}
	}
	return rows
}

// failures are each cluster that has traffic, and then whole priorities in turn while another is left.
func (p planner) failures() (failures [][]string) {
	var inUse []Row
	for _, row := range p.rows() {
		if row.Share > 0 {
			failures = append(failures, []string{row.Cluster})
		}
		if row.Share > 0 || row.Note == "standby" {
			inUse = append(inUse, row)
		}
	}
	var down []string
	for i, row := range inUse {
		if i > 1 && row.Priority != inUse[i-1].Priority {
			failures = append(failures, slices.Clone(down))
		}
		down = append(down, row.Cluster)
	}
	return failures
}

func (p planner) shares(down []string) []Share {
	seen := make([]policy.Observation, len(p.table.Policies))
	for i, one := range p.table.Policies {
		if slices.Contains(down, one.Cluster) {
			seen[i].Outlook = policy.Down
		}
	}
	plan, shares := p.table.Plan(p.request, seen), []Share{}
	for _, step := range slices.SortedFunc(slices.Values(plan.Steps), func(a, b policy.Step) int { return a.Index - b.Index }) {
		if share := plan.Share(step); share > 0 {
			shares = append(shares, Share{p.table.Policies[step.Index].Cluster, share})
		}
	}
	return shares
}
