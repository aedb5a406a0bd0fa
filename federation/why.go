package federation

import (
	"context"
	"fmt"
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/policy"
)

const (
	maxPassedOver = 16
	// A log line has the first steps of a plan, the winner, and so many each of the later steps that are not open and the policies left out.
	firstStepsLogged = 10
	othersLogged     = 10
)

// usedPlan is the last plan that a request acted on.
type usedPlan struct {
	policy.Plan
	table    *peers.Table
	planning policy.Request
}

// usePlan makes a plan to act on, and keeps it to explain the result.
func (c *call) usePlan() (*peers.Table, policy.Plan) {
	table, now := c.table(), time.Now()
	planning := c.planningAt(now)
	c.used = usedPlan{Plan: table.Plan(planning, table.Observe(c.selectors, now)), table: table, planning: planning}
	return table, c.used.Plan
}

// placeOf is the index of the step that won, or -1.
func (u *usedPlan) placeOf(won *attempt) int {
	if won == nil {
		return -1
	}
	return u.placeOfCluster(won.route.Cluster)
}

func (u *usedPlan) placeOfCluster(cluster string) int {
	return slices.IndexFunc(u.Steps, func(step policy.Step) bool { return u.table.Routes[step.Index].Cluster == cluster })
}

// wanted is the cluster that would have come first if every one were healthy and had room.
func (u *usedPlan) wanted() string {
	if len(u.Steps) == 0 {
		return ""
	}
	first := u.Steps[0]
	demoted := func(step policy.Step) bool {
		return step.Outlook > first.Outlook && step.RanksAsHigh(first, u.planning)
	}
	if slices.ContainsFunc(u.Steps, demoted) {
		for _, step := range u.table.Plan(u.planning, nil).Steps {
			// A plan that has seen nothing also lists the clusters that are too old for the request.
			if cluster := u.table.Routes[step.Index].Cluster; u.placeOfCluster(cluster) >= 0 {
				return cluster
			}
		}
	}
	return u.table.Routes[first.Index].Cluster
}

// passedOver lists the clusters that came before the winner, those that would have but for their state, and those that
// the request could not use. A replay passes nothing over, since its key decides the cluster.
func (c *call) passedOver(won *attempt) (passed []*billetv1.PassedOver) {
	used := &c.used
	place := used.placeOf(won)
	if place < 0 || won.result.HoldsKey {
		return nil
	}
	winner := used.Steps[place]
	for i, step := range used.Steps {
		demoted := step.Outlook > winner.Outlook && step.RanksAsHigh(winner, used.planning)
		if (i < place || demoted) && len(passed) < maxPassedOver {
			route := &used.table.Routes[step.Index]
			passed = append(passed, &billetv1.PassedOver{Cluster: route.Cluster, Reason: peers.Clip(c.whyNot(route, step.Outlook, won))})
		}
	}
	for _, out := range used.LeftOut {
		cluster := used.table.Routes[out.Index].Cluster
		listed := func(p *billetv1.PassedOver) bool { return p.GetCluster() == cluster }
		if len(passed) == maxPassedOver || unwanted(out.Cause) || slices.ContainsFunc(passed, listed) || used.placeOfCluster(cluster) >= 0 {
			continue
		}
		words := used.table.Explain(used.planning, policy.Plan{LeftOut: []policy.LeftOut{out}})
		passed = append(passed, &billetv1.PassedOver{Cluster: cluster, Reason: peers.Clip(words[0].GetReason())})
	}
	return passed
}

// unwanted is true of a policy that the request never meant to use.
func unwanted(cause policy.Cause) bool {
	return cause == policy.NotSelected || cause == policy.Duplicate || cause == policy.OtherCluster
}

// whyNot says what a cluster answered or, if it was not asked, how it looked.
func (c *call) whyNot(route *peers.Route, outlook policy.Outlook, won *attempt) string {
	if result, asked := c.search.Result(route.Cluster); asked && result.Full() && result.Message == "" {
		return "full: it has no matching server"
	} else if asked {
		return result.String()
	}
	switch {
	case outlook == policy.Down:
		return withFault("down", route)
	case outlook == policy.Broken:
		return withFault("broken", route)
	case won.try != nil:
		return fmt.Sprintf("selectorsFirst: another cluster gave a server for gameServerSelectors[%d]", won.try.Selector)
	case outlook == policy.LooksFull:
		return "looks full: it last reported no matching server"
	default:
		return "another cluster had room for this request first"
	}
}

func withFault(reason string, route *peers.Route) string {
	if _, fault := route.Best(time.Now()); fault != nil {
		return reason + ": " + fault.String()
	}
	return reason
}

// logPlan gives the plan to the request's log line, if there is to be one. Only the part that is logged is put into words.
func (c *call) logPlan(ctx context.Context, won *attempt) {
	logged, used := allocationlog.PlanOf(ctx), &c.used
	if logged == nil || used.table == nil {
		return
	}
	if logged.Wanted = used.wanted(); logged.OnlyWanted {
		return
	}
	first := min(len(used.Steps), firstStepsLogged)
	shown := policy.Plan{Steps: used.Steps[:first:first], LeftOut: used.mostTellingLeftOut()}
	var laterPlaces []int
	for i, winner := first, used.placeOf(won); i < len(used.Steps); i++ {
		if i == winner || used.Steps[i].Outlook != policy.Open && len(laterPlaces) < othersLogged {
			shown.Steps, laterPlaces = append(shown.Steps, used.Steps[i]), append(laterPlaces, i+1)
		}
	}
	var placements [firstStepsLogged + 1 + 2*othersLogged]allocationlog.Placement // an array stays on the stack
	i := 0
	used.table.EachReason(used.planning, shown, func(from *policy.Policy, reason string) {
		p := allocationlog.Placement{Cluster: from.Cluster, Policy: from.Name, Region: from.Region, Reason: reason}
		if i < first {
			p.Place = i + 1
		} else if i < len(shown.Steps) {
			p.Place = laterPlaces[i-first]
		}
		if p.Place > 0 && shown.Steps[i].Outlook >= policy.Down {
			p.Reason = withFault(p.Reason, &used.table.Routes[shown.Steps[i].Index])
		}
		if c.local != nil && c.request.GetCluster() == "" {
			p.Policy, p.Reason = "", onlyHere+p.Reason
		}
		placements[i] = p
		i++
	})
	logged.Set(placements[:i], len(used.Steps)+len(used.LeftOut)-i)
	if won != nil && !won.result.HoldsKey && c.surelyJoined(won) {
		logged.SetJoined()
	}
}

// surelyJoined reports whether the winning claim had only selectors of running matches. A cluster does not say which selector it used.
func (c *call) surelyJoined(won *attempt) bool {
	sent := c.selectorsAt(won.route, won.try)
	return len(sent) > 0 && joining.Leading(sent) == len(sent)
}

// mostTellingLeftOut prefers the policies that the request would have liked to use.
func (u *usedPlan) mostTellingLeftOut() []policy.LeftOut {
	if len(u.LeftOut) <= othersLogged {
		return u.LeftOut
	}
	kept := make([]policy.LeftOut, 0, othersLogged)
	for _, takeUnwanted := range []bool{false, true} {
		for _, out := range u.LeftOut {
			if unwanted(out.Cause) == takeUnwanted && len(kept) < othersLogged {
				kept = append(kept, out)
			}
		}
	}
	return kept
}
