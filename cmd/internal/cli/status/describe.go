package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// Describe writes the table, and then what needs a person. flags make a suggested command reach the same cluster.
func (r Report) Describe(page *display.Page, flags string, now time.Time) {
	r.describeSource(page, flags)
	page.Gap()
	if len(r.Rows) == 0 {
		r.describeNoPolicies(page)
		if r.Requests != nil {
			r.describeRequests(page)
		}
		return
	}
	page.Linef("%s", r.summary())
	r.describeRequests(page)
	page.Gap()
	Table(page, r.Rows)
	for _, out := range r.SoldOut[:min(len(r.SoldOut), maxNamed)] {
		out.advise(page)
		page.Linef("  By cluster:  billet status --fleet %s -n %s%s", display.Word(out.Fleet), out.Namespace, r.Again)
	}
	for _, row := range r.Rows {
		r.advise(page, row, "", flags, now)
	}
	r.adviseOnAll(page, flags)
}

func (r Report) describeNoPolicies(page *display.Page) {
	switch {
	case r.NoNamespace != "":
		page.Linef("There are no policies: %s.", r.NoNamespace)
	case r.Namespace == "":
		page.Linef("There are no policies in any namespace, so multi-cluster requests fail. Run `billet trust policies --apply`.")
	default:
		page.Linef("There are no policies in namespace %s, so its multi-cluster requests fail.", r.Namespace)
		page.Linef("  Check that name. If it is right, run `billet trust policies --apply -n %s`.", r.Namespace)
	}
}

func (r Report) describeSource(page *display.Page, flags string) {
	if r.Cluster != "" {
		page.Linef("Seen from cluster %s at %s, with %s", r.Cluster, r.Source, display.Count(max(len(r.Replicas), 1), "allocator replica"))
	} else {
		page.Linef("Seen from %s", r.Source)
	}
	if r.Stale != "" {
		page.Gap()
		page.Linef("THIS MAY BE OUT OF DATE: %s.", r.Stale)
		page.Linef("  Find out why:  billet doctor%s", flags)
	}
}

// summary counts the clusters by their health, after the Fleets that are sold out.
func (r Report) summary() string {
	var fleets, counts []string
	for _, out := range r.SoldOut {
		if !slices.Contains(fleets, out.Fleet) {
			fleets = append(fleets, out.Fleet)
		}
	}
	const partlyDrained Health = "partly drained"
	byHealth := map[Health]int{}
	for _, row := range r.Rows {
		if len(row.StillSentBy) > 0 {
			row.Health = partlyDrained
		}
		byHealth[row.Health]++
	}
	for _, health := range []Health{Unwell, Unknown, Full, partlyDrained, Drained, Ready} {
		if n := byHealth[health]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, health))
		}
	}
	clusters := "Clusters: " + strings.Join(counts, ", ") + "."
	if slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Difference.Problem }) {
		clusters += " A drain is incomplete."
	}
	switch {
	case len(fleets) == 0 && r.Requests.failing():
		return "REQUESTS FAIL. " + clusters
	case len(fleets) == 0:
		return clusters
	case r.SoldOut[0].Refusing, r.Requests.failing():
		return "REQUESTS FAIL. Sold out: " + display.Few(fleets) + ". " + clusters
	}
	return "Sold out: " + display.Few(fleets) + ". " + clusters
}

func (r Report) adviseOnAll(page *display.Page, flags string) {
	for _, row := range r.Rows {
		row.describeDisagreements(page, r.EveryContext)
	}
	for _, namespace := range r.Stranded() {
		page.Gap()
		page.Linef("NO CLUSTER IS USABLE in namespace %s, so its multi-cluster requests fail.", namespace)
	}
	if slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Reason == reasonNoStatus }) {
		page.Gap()
		page.Linef("No allocator has reported on the policies marked %s.", reasonNoStatus)
		page.Linef("  Beside Agones, whose policies have no status:  billet status --endpoint HOST --tls-dir DIR")
		page.Linef("  Otherwise:                                     billet doctor%s", flags)
	}
	if r.PendingTakeBacks > 0 {
		page.Gap()
		page.Linef("%s will be taken back once their clusters answer.", display.Count(int(r.PendingTakeBacks), "unanswered attempt"))
	}
}

// Table writes one line for each policy.
func Table(page *display.Page, rows []Row) {
	lines := [][]string{{"NAMESPACE", "CLUSTER", "HEALTH", "REASON", "PRIORITY", "WEIGHT", "SHARE", "AVAILABLE", "ROUND TRIP", "MATCHES"}}
	for _, row := range rows {
		available := ""
		if row.Available != nil {
			available = fmt.Sprint(*row.Available)
		}
		lines = append(lines, []string{
			row.Namespace, row.name(), string(row.Health), row.Reason, fmt.Sprint(row.Priority), fmt.Sprint(row.Weight),
			display.Percent(row.Share), available, row.RoundTrip, cell(row.Matches),
		})
	}
	page.Table(lines)
}

func (r Row) name() string {
	if r.Policy == r.Cluster {
		return r.Cluster
	}
	return fmt.Sprintf("%s (policy %s)", r.Cluster, r.Policy)
}

// advise takes in ofFleet the words that follow "matches", if they are only one Fleet's.
func (r Report) advise(page *display.Page, row Row, ofFleet, flags string, now time.Time) {
	target := fmt.Sprintf("%s -n %s%s", display.Word(row.Cluster), row.Namespace, flags)
	switch {
	case row.Health == Unwell:
		since := ""
		if !row.Since.IsZero() {
			since = " since " + row.Since.UTC().Format(time.DateTime) + " UTC"
		}
		page.Gap()
		page.Linef("%s is unwell%s (%s): %s", row.name(), since, row.Reason, row.Message)
		// Draining a duplicate's cluster would also drain the policy that works.
		if row.Reason == reasonWrongCluster {
			page.Linef("  Requests still go there. To mend it:  kubectl edit gsap %s -n %s%s", display.Word(row.Policy), row.Namespace, flags)
		} else if row.Reason != ReasonDuplicate && !slices.Contains(r.Stranded(), row.Namespace) {
			page.Linef("  Requests already go elsewhere. To keep them away until you say:  billet drain %s", target)
			r.adviseOtherEntries(page, row)
		}
	case row.Health == Drained:
		r.describeDrained(page, row, ofFleet, flags)
	case row.Health == Full:
		page.Gap()
		page.Linef("%s has no Ready server. In that cluster, `billet doctor` says whether its Fleets can grow.", row.name())
	case row.Reason == reasonPeerRefused:
		page.Gap()
		page.Linef("%s: %s", row.name(), row.Message)
	}
	if expiry := row.CertificateExpiry; expiry.After(now) && expiry.Sub(now) < ExpiryWarning {
		page.Gap()
		page.Linef("A certificate between here and %s expires on %s.", row.name(), expiry.UTC().Format(time.DateOnly))
		page.Linef("  To renew it:  billet trust renew --install")
	}
}

// adviseOtherEntries follows a drain that edits one cluster's copy of the policies.
func (r Report) adviseOtherEntries(page *display.Page, row Row) {
	if r.EveryContext == "" {
		page.Linef("  That edits one region's policies. Add --context for each other region that requests enter through.")
		return
	}
	page.Linef("  That edits one region's policies. For every region's:  billet drain %s -n %s%s",
		display.Word(row.Cluster), row.Namespace, r.EveryContext)
}
