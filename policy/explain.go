package policy

import (
	"fmt"
	"strconv"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Explain puts a plan into words: every policy, with its place or why it is left out.
func (t *Table) Explain(request Request, plan Plan) []*billetv1.Placement {
	placements := make([]*billetv1.Placement, 0, len(plan.Steps)+len(plan.LeftOut))
	t.EachReason(request, plan, func(p *Policy, reason string) {
		placement := &billetv1.Placement{
			Policy: p.Name, Cluster: p.Cluster, Region: p.Region, Priority: p.Priority, Weight: p.Weight, Reason: reason,
		}
		if len(placements) < len(plan.Steps) {
			placement.Place = uint32(len(placements) + 1)
		}
		placements = append(placements, placement)
	})
	return placements
}

// EachReason gives Explain's words alone: for each step, and then for each policy left out.
// It runs for every request, and unlike an iterator it leaves its caller's variables on the stack.
func (t *Table) EachReason(request Request, plan Plan, use func(p *Policy, reason string)) {
	ruler := newRuler(request)
	for _, step := range plan.Steps {
		use(&t.Policies[step.Index], ruler.describeStep(step, &t.Policies[step.Index]))
	}
	for _, out := range plan.LeftOut {
		use(&t.Policies[out.Index], ruler.describeCause(out.Cause, &t.Policies[out.Index]))
	}
}

func (r *ruler) describeStep(step Step, p *Policy) string {
	joins, rank := "", p.rankWords
	if p.JoinsOnly {
		joins = "drained, so only for joins; "
	}
	if rank == "" || step.priority != p.Priority || step.weight != p.Weight {
		rank = describeRank(step.priority, step.weight)
	}
	return joins + describeOutlook(step.Outlook) + r.describe(step.distance) + rank
}

func describeRank(priority int32, weight int64) string {
	return fmt.Sprintf("priority %d, weight %d", priority, weight)
}

func describeOutlook(outlook Outlook) string {
	return [...]string{Open: "", LooksFull: "looks full; ", Down: "down; ", Broken: "broken; "}[outlook]
}

func (r *ruler) describe(d distance) string {
	switch {
	case len(r.players) > 0 && d.worst == unmeasured:
		return "not measured by every player; "
	case len(r.players) > 0:
		return "worst player " + strconv.Itoa(int(d.worst)) + " ms, mean " + strconv.Itoa(int(d.mean)) + " ms; "
	case len(r.order) > 0 && d.worst == unmeasured:
		return "not in the caller's order; "
	case len(r.order) > 0:
		return "the caller's choice " + strconv.Itoa(int(d.worst+1)) + "; "
	}
	return ""
}

func (r *ruler) describeCause(cause Cause, p *Policy) string {
	switch cause {
	case NotSelected:
		return "its labels do not match the policy selector"
	case Drained:
		if p.JoinsOnly {
			return "drained: its weight is 0, and it takes only joins"
		}
		return "drained: its weight is 0"
	case Duplicate:
		return "another policy has the same clusterName, and each cluster is asked once"
	case OverCap:
		if r.blind {
			return fmt.Sprintf("a player has no measurements; the cap is %d ms", r.cap)
		}
		return fmt.Sprintf("%sthe cap is %d ms", r.describe(r.measure(p.Region)), r.cap)
	case CannotConfirm:
		return "it offers only the Agones service, which has no confirm-within"
	case OtherCluster:
		return "the request names another cluster"
	case TooOld:
		return "it runs Agones or an older Billet, which would ignore serverName, allOrNothing and acknowledgeWithin; upgrade it"
	case NotAllowed:
		return fmt.Sprintf("it leads to namespace %q, which the caller's access rule does not list in targetNamespaces", p.Namespace)
	}
	return ""
}
