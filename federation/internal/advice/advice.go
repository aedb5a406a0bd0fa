// Package advice says what may be wrong with a request that is valid: a misspelt name, or an option that it probably wants.
// It reads no clock and opens no connection, and never changes how the request is served.
package advice

import (
	"fmt"
	"slices"
	"strings"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/policy"
)

const (
	// maxWarnings is for regions, and again for Fleets. An error's message repeats them, and gRPC carries that in a header.
	maxWarnings = 3
	maxListed   = 5
)

// SelectorOrder warns of a request that would start a new match in one cluster while another has the match to join.
func SelectorOrder(request *billetv1.AllocateRequest, plan policy.Plan) []string {
	selectors := request.GetAllocation().GetGameServerSelectors()
	join := slices.IndexFunc(selectors, joining.IsJoin)
	if request.GetSelectorsFirst() || len(plan.Steps) < 2 || join < 0 {
		return nil
	}
	ready := join + joining.Leading(selectors[join:])
	if ready == len(selectors) {
		return nil
	}
	return []string{fmt.Sprintf("each cluster tries every selector before the next cluster is asked, so gameServerSelectors[%d] may start "+
		"a new match while another cluster has one that gameServerSelectors[%d] would join; set selectorsFirst", ready, join)}
}

// StatelessRejoin warns of a request with selectorsFirst that looks for a player only among Ready servers.
func StatelessRejoin(request *billetv1.AllocateRequest) []string {
	selectors := request.GetAllocation().GetGameServerSelectors()
	if !request.GetSelectorsFirst() || slices.ContainsFunc(selectors, joining.IsRejoin) {
		return nil
	}
	for i, selector := range selectors {
		for _, wanted := range selector.GetLists() {
			if wanted.GetContainsValue() != "" {
				return []string{fmt.Sprintf(`gameServerSelectors[%d]: it has containsValue and asks for a Ready server, so it finds no `+
					`running match; to rejoin one, set its gameServerState to "ALLOCATED"`, i)}
			}
		}
	}
	return nil
}

// Drained names the clusters that a request which found nothing could not take a server from because they are drained.
func Drained(request *billetv1.AllocateRequest, table *policy.Table, plan policy.Plan) (warnings []string) {
	joins := len(joining.Only(request))
	if closed := leftOut(table, plan, policy.Drained); len(closed) > 0 && joins > 0 {
		warnings = append(warnings,
			"drained, so not asked: "+list(closed)+"; to let players join the matches there, use `billet drain --allow-joins`")
	} else if len(closed) > 0 {
		warnings = append(warnings, "drained, so not asked: "+list(closed))
	}
	var joinsOnly []string
	for _, step := range plan.Steps {
		if p := &table.Policies[step.Index]; p.JoinsOnly {
			joinsOnly = append(joinsOnly, p.Cluster)
		}
	}
	if len(joinsOnly) > 0 && joins != len(request.GetAllocation().GetGameServerSelectors()) {
		warnings = append(warnings, "drained, so asked only for running matches: "+list(joinsOnly))
	}
	return warnings
}

// Unsearched is for a request with selectorsFirst that did not find the player's match. It names the clusters where it could not look.
func Unsearched(table *policy.Table, plan policy.Plan) (warnings []string) {
	const maybe = "selectorsFirst: the player's match may be in a cluster that was not asked, as it is "
	if far := leftOut(table, plan, policy.OverCap); len(far) > 0 {
		warnings = append(warnings, maybe+"over the latency cap: "+list(far))
	}
	if closed := leftOut(table, plan, policy.Drained); len(closed) > 0 {
		warnings = append(warnings, maybe+"drained without --allow-joins: "+list(closed))
	}
	if older := slices.Concat(leftOut(table, plan, policy.TooOld), leftOut(table, plan, policy.CannotConfirm)); len(older) > 0 {
		warnings = append(warnings, maybe+"too old for the request's other options: "+list(older))
	}
	return warnings
}

// leftOut lists the clusters that are left out for a cause, and that no other policy leads to.
func leftOut(table *policy.Table, plan policy.Plan, cause policy.Cause) (clusters []string) {
	for _, out := range plan.LeftOut {
		cluster := table.Policies[out.Index].Cluster
		asked := func(step policy.Step) bool { return table.Policies[step.Index].Cluster == cluster }
		if out.Cause == cause && !slices.Contains(clusters, cluster) && !slices.ContainsFunc(plan.Steps, asked) {
			clusters = append(clusters, cluster)
		}
	}
	return clusters
}

// list quotes the first few names.
func list(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxListed)] {
		quoted = append(quoted, spelling.Quote(name))
	}
	return strings.Join(quoted, ", ") + andMore(len(names)-len(quoted))
}

func andMore(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(" and %d more", count)
}
