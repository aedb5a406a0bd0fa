package policy

import (
	"fmt"
	"strconv"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Explain puts a plan into words: every policy, with its place or why it is left out.
func (t *Table) Explain(request Request, plan Plan) []*billetv1.Placement {
	ruler := newRuler(request)
	// Every allocation's log line comes this way, so memory is taken in one piece and fmt is avoided.
	all := make([]billetv1.Placement, len(plan.Steps)+len(plan.LeftOut))
	placements := make([]*billetv1.Placement, 0, len(all))
	add := func(index, place int, reason string) {
		p := &t.Policies[index]
		all[len(placements)] = billetv1.Placement{
			Policy: p.Name, Cluster: p.Cluster, Region: p.Region,
			Priority: p.Priority, Weight: p.Weight, Place: uint32(place), Reason: reason,
		}
		placements = append(placements, &all[len(placements)])
	}
	for i, step := range plan.Steps {
		add(step.Index, i+1, describeOutlook(step.Outlook)+ruler.describe(step.distance)+
			"priority "+strconv.Itoa(int(step.priority))+", weight "+strconv.FormatInt(step.weight, 10))
	}
	for i, step := range plan.Steps {
		if t.Policies[step.Index].JoinsOnly {
			placements[i].Reason = "drained, so only for joins; " + placements[i].GetReason()
		}
	}
	for _, out := range plan.LeftOut {
		add(out.Index, 0, ruler.describeCause(out.Cause, &t.Policies[out.Index]))
	}
	return placements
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
		return fmt.Sprintf("the caller's choice %d; ", d.worst+1)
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
