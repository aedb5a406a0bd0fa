package status

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/spelling"
)

// maxNamed bounds the Fleets that one page of advice names.
const maxNamed = 20

// SoldOut is a Fleet with no Ready server in any cluster that takes a namespace's new matches.
type SoldOut struct {
	Namespace string `json:"namespace"`
	Fleet     string `json:"fleet"`
	// Refusing means that a request for it was refused in the last minute.
	Refusing bool `json:"refusing"`
}

// SoldOutIn gathers what allocators have written on policies, with the Fleets that refuse requests first.
func SoldOutIn(policies []*multiclusterv1.GameServerAllocationPolicy) []SoldOut {
	var refusing, others []SoldOut
	for _, p := range policies {
		for _, fleet := range p.Status.SoldOut {
			if fleet.Refusing {
				refusing = append(refusing, SoldOut{p.Namespace, fleet.Name, true})
			} else {
				others = append(others, SoldOut{p.Namespace, fleet.Name, false})
			}
		}
	}
	// A namespace's policies all say the same, but are not written at the same moment.
	var all []SoldOut
	seen := map[[2]string]bool{}
	for _, out := range slices.Concat(refusing, others) {
		if key := [2]string{out.Namespace, out.Fleet}; !seen[key] {
			seen[key], all = true, append(all, out)
		}
	}
	return all
}

func (s SoldOut) advise(page *display.Page) {
	page.Gap()
	if s.Refusing {
		page.Linef("FLEET %s IS SOLD OUT in namespace %s: no usable cluster has a Ready server, and requests were refused in the last minute.",
			s.Fleet, s.Namespace)
	} else {
		page.Linef("Fleet %s is sold out in namespace %s: no usable cluster has a Ready server, so a request that needs one would fail.",
			s.Fleet, s.Namespace)
	}
}

// known is nil for a count of 0 from a cluster that may have left something out.
func (r Row) known(count int64) *int64 {
	if count == 0 && !r.FleetsComplete {
		return nil
	}
	return &count
}

func (r *Row) countMatches() {
	var matches int64
	for _, fleet := range r.Fleets {
		matches += int64(fleet.Allocated)
	}
	r.Matches = r.known(matches)
}

func cell(count *int64) string {
	if count == nil {
		return "unknown"
	}
	return strconv.FormatInt(*count, 10)
}

// describeEvacuation says how far a drained cluster is from empty. of is empty, or names a Fleet.
func describeEvacuation(page *display.Page, matches *int64, of string) {
	switch {
	case matches == nil:
		page.Linef("  It does not say how many matches%s still run there.", of)
	case *matches == 0 && of == "":
		page.Linef("  No match runs there any more, in the namespace that this policy leads to.")
	case *matches == 0:
		page.Linef("  No match%s runs there any more.", of)
	case *matches == 1:
		page.Linef("  1 match%s still runs there.", of)
	default:
		page.Linef("  %d matches%s still run there.", *matches, of)
	}
}

// FleetReport is one Fleet in every cluster.
type FleetReport struct {
	Source  string     `json:"source"`
	Stale   string     `json:"stale,omitempty"`
	Fleet   string     `json:"fleet"`
	SoldOut []SoldOut  `json:"soldOut,omitempty"`
	Rows    []FleetRow `json:"policies"`

	// whole is the report on the namespaces that have the Fleet.
	whole Report
}

// FleetRow is a Fleet in one policy's cluster.
type FleetRow struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	Cluster   string `json:"cluster"`
	Region    string `json:"region"`
	// Health is Full where the cluster is well and the Fleet has no Ready server, and Absent where it has no such Fleet.
	Health Health `json:"health"`
	Reason string `json:"reason,omitempty"`
	// Available and Matches are null where the cluster does not say.
	Available *int64 `json:"available"`
	Matches   *int64 `json:"matches"`
}

// Fleets names those that any cluster reports.
func (r Report) Fleets() (names []string) {
	for _, row := range r.Rows {
		for _, fleet := range row.Fleets {
			names = append(names, fleet.Name)
		}
	}
	for _, out := range r.SoldOut {
		names = append(names, out.Fleet)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// CheckFleet refuses a name that no cluster reports, with the names that there are.
func (r Report) CheckFleet(name string) error {
	names := r.Fleets()
	if slices.Contains(names, name) {
		return nil
	}
	if r.NoNamespace != "" {
		return errors.New(r.NoNamespace)
	}
	text := "no cluster reports a Fleet " + spelling.Quote(name)
	if nearest := spelling.Nearest(name, names); nearest != "" {
		text += "; did you mean " + spelling.Quote(nearest) + "?"
	}
	if len(names) > 0 {
		text += "\nThe Fleets are " + display.Few(names)
	} else {
		text += ", or any other; see `billet status`, or choose another namespace"
	}
	var silent []string
	for _, row := range r.Rows {
		if !row.FleetsComplete && !slices.Contains(silent, row.Cluster) {
			silent = append(silent, row.Cluster)
		}
	}
	if len(silent) > 0 {
		text += "\nThere may be more in the clusters that do not say: " + display.Few(silent)
	}
	return errors.New(text)
}

// ForFleet narrows a report to one Fleet, and to the namespaces that have it, if any does.
func (r Report) ForFleet(name string) FleetReport {
	isIt := func(fleet Fleet) bool { return fleet.Name == name }
	report := FleetReport{Source: r.Source, Stale: r.Stale, Fleet: name, Rows: []FleetRow{}, whole: r}
	report.whole.Rows, report.whole.SoldOut = nil, nil
	namespaces := map[string]bool{}
	for _, out := range r.SoldOut {
		if out.Fleet == name {
			report.SoldOut, namespaces[out.Namespace] = append(report.SoldOut, out), true
		}
	}
	for _, row := range r.Rows {
		if row.Has(name) {
			namespaces[row.Namespace] = true
		}
	}
	for _, row := range r.Rows {
		if len(namespaces) > 0 && !namespaces[row.Namespace] {
			continue
		}
		var counts Fleet
		if i := slices.IndexFunc(row.Fleets, isIt); i >= 0 {
			counts = row.Fleets[i]
		}
		narrow := FleetRow{
			Namespace: row.Namespace, Policy: row.Policy, Cluster: row.Cluster, Region: row.Region, Health: row.Health, Reason: row.Reason,
			Available: row.known(int64(counts.Ready)), Matches: row.known(int64(counts.Allocated)),
		}
		if (row.Health == Ready || row.Health == Full) && row.FleetsComplete && !row.Has(name) {
			narrow.Health = Absent
		} else if row.Health == Ready && narrow.Available != nil && *narrow.Available == 0 {
			narrow.Health = Full
		}
		report.Rows, report.whole.Rows = append(report.Rows, narrow), append(report.whole.Rows, row)
	}
	return report
}

// OK is as for a Report, but asks that this Fleet is not sold out, whatever the others are.
func (r FleetReport) OK() bool { return r.whole.OK() && len(r.SoldOut) == 0 }

// Describe writes the table, and then what needs a person. flags make a suggested command reach the same cluster.
func (r FleetReport) Describe(page *display.Page, flags string, now time.Time) {
	r.whole.describeSource(page, flags)
	page.Gap()
	lines := [][]string{{"NAMESPACE", "CLUSTER", "FLEET", "HEALTH", "REASON", "AVAILABLE", "MATCHES"}}
	for i, row := range r.Rows {
		lines = append(lines, []string{
			row.Namespace, r.whole.Rows[i].name(), r.Fleet, string(row.Health), row.Reason, cell(row.Available), cell(row.Matches),
		})
	}
	page.Table(lines)
	for _, out := range r.SoldOut {
		out.advise(page)
		r.cure(page, out.Namespace)
	}
	for i, row := range r.whole.Rows {
		row.Matches = r.Rows[i].Matches
		r.whole.advise(page, row, " of "+r.Fleet, flags, now)
	}
	r.whole.adviseOnAll(page, flags)
}

// cure says what would give a sold-out Fleet a Ready server.
func (r FleetReport) cure(page *display.Page, namespace string) {
	var canGrow, stocked bool
	var starting int
	for i, row := range r.whole.Rows {
		switch ready := r.Rows[i].Available; {
		case row.Namespace != namespace || row.Reason == ReasonDuplicate:
		case row.Usable():
			if canGrow = canGrow || r.Rows[i].Health != Absent; row.Reason == ReasonLocal {
				starting = r.whole.Starting[[2]string{namespace, r.Fleet}]
			}
		case row.Health == Drained && ready != nil && *ready > 0:
			stocked = true
			page.Linef("  %s has %s of it, but is drained. Undrain it, as below.", row.name(), display.Count(int(*ready), "Ready server"))
		case row.Has(r.Fleet):
			page.Linef("  %s has the Fleet, but is %s.", row.name(), strings.ToLower(string(row.Health)))
		}
	}
	switch {
	case !canGrow:
		page.Linef("  No usable cluster has this Fleet. To serve it from one of them, apply it there.")
	case starting > 0:
		page.Linef("  It is starting %s in this cluster. If none becomes Ready, `billet doctor` says why.", display.Count(starting, "server"))
	case stocked:
		page.Linef("  Or give it more servers in a cluster that is not drained.")
	default:
		page.Linef("  Servers may be starting, as for a Demand policy. In each cluster, this shows:  kubectl get fleet,fas -n %s", namespace)
		page.Linef("  If none is, it needs more replicas, or a higher maxReplicas. If they do not start, `billet doctor` there says why.")
	}
}
