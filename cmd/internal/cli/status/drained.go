package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// FindSenders notes on each drained row what still sends matches to its cluster. all has every row that could be read.
func (r Report) FindSenders(all []Row) {
	for i := range r.Rows {
		drained := &r.Rows[i]
		if drained.Health != Drained {
			continue
		}
		for _, row := range all {
			if row.Weight > 0 && row.leadsTo(drained.Cluster) {
				drained.StillSentBy = append(drained.StillSentBy, "policy "+row.Namespace+"/"+row.Policy)
			}
			for _, gap := range row.weightGaps() {
				peer := "the policies of " + row.Cluster
				if gap.cluster == drained.Cluster && gap.liveThere && !slices.Contains(drained.StillSentBy, peer) {
					drained.StillSentBy = append(drained.StillSentBy, peer)
				}
			}
		}
	}
}

func (r Row) leadsTo(cluster string) bool {
	return r.Cluster == cluster || r.Reason == reasonWrongCluster && strings.Contains(r.Message, fmt.Sprintf("its matches go to %q", cluster))
}

// describeDrained claims no more than was seen, since an operator may start an upgrade on its word.
func (r Report) describeDrained(page *display.Page, row Row, ofFleet, flags string) {
	partly, state := len(row.StillSentBy) > 0, "drained"
	if partly {
		state = "only partly drained"
	}
	page.Gap()
	switch _, fault, unwell := strings.Cut(row.Message, alsoUnwell); {
	case unwell:
		page.Linef("%s is %s, and still %s", row.name(), state, strings.TrimSuffix(fault, ")"))
	case partly:
		page.Linef("%s is %s.", row.name(), state)
	case r.Unseen != "":
		page.Linef("%s is drained, and gets no new matches from this region's namespace %s.", row.name(), row.Namespace)
	default:
		page.Linef("%s is drained, and gets no new matches from this region.", row.name())
	}
	if partly {
		page.Linef("  IT STILL GETS NEW MATCHES from %s.", display.Few(row.StillSentBy))
	}
	if partly && row.Matches != nil && *row.Matches == 0 {
		page.Linef("  No match%s runs there now, but one can start at any moment.", ofFleet)
	} else {
		describeEvacuation(page, row.Matches, ofFleet)
	}
	if row.JoinsOnly {
		page.Linef("  Its running matches can still be joined.")
	}
	if r.Unseen != "" {
		page.Linef("  Other namespaces may send it matches too: %s.", r.Unseen)
	}
	cluster, contexts := display.Word(row.Cluster), cmp.Or(r.EveryContext, flags)
	if partly {
		page.Linef("  To drain it in every namespace:  billet drain %s -A%s", cluster, contexts)
	} else {
		page.Linef("  Before you work on it, check that nothing is left to drain:  billet drain %s -A --dry-run%s", cluster, contexts)
	}
	page.Linef("  To use it again:  billet undrain %s -n %s%s", cluster, row.Namespace, contexts)
	if r.EveryContext == "" {
		page.Linef("  Those reach one region's policies. Add --context for each other region that requests enter through.")
	}
}
