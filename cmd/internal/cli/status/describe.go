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
	page.Gap()
	if len(r.Rows) == 0 {
		page.Linef("There are no policies, so multi-cluster requests fail. Choose another namespace, or run `billet trust policies --apply`.")
		return
	}
	Table(page, r.Rows)
	for _, row := range r.Rows {
		r.advise(page, row, flags, now)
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
	lines := [][]string{{"NAMESPACE", "CLUSTER", "HEALTH", "REASON", "PRIORITY", "WEIGHT", "SHARE", "AVAILABLE", "ROUND TRIP"}}
	for _, row := range rows {
		available := ""
		if row.Available != nil {
			available = fmt.Sprint(*row.Available)
		}
		lines = append(lines, []string{
			row.Namespace, row.name(), string(row.Health), row.Reason, fmt.Sprint(row.Priority), fmt.Sprint(row.Weight),
			display.Percent(row.Share), available, row.RoundTrip,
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

func (r Report) advise(page *display.Page, row Row, flags string, now time.Time) {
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
		if row.Reason != reasonDuplicate && !slices.Contains(r.Stranded(), row.Namespace) {
			page.Linef("  Requests already go elsewhere. To keep them away until you say:  billet drain %s", target)
		}
	case row.Health == Drained:
		page.Gap()
		if _, fault, unwell := strings.Cut(row.Message, alsoUnwell); unwell {
			page.Linef("%s is drained, and still %s", row.name(), strings.TrimSuffix(fault, ")"))
		} else {
			page.Linef("%s is drained, and gets no new matches.", row.name())
		}
		if row.JoinsOnly {
			page.Linef("  Its running matches can still be joined.")
		}
		page.Linef("  To use it again:  billet undrain %s", target)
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
