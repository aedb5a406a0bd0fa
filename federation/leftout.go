package federation

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-project/billet/internal/spelling"
)

// leftOut warns of actions that did not fit, where the answer cannot: a replay's first reply may have been lost,
// and stock Agones and Billet's first release do not say. It judges by the server as it was returned.
func (p *planner) leftOut(won *attempt) (warnings []string) {
	request := p.request.GetAllocation()
	if len(request.GetCounters())+len(request.GetLists()) == 0 || p.request.GetAllOrNothing() {
		return nil
	}
	if !won.result.HoldsKey && won.answer.KeepsKeys && !won.endpoint.View().FirstRelease {
		return nil
	}
	server := won.answer.GetServer()
	for _, key := range slices.Sorted(maps.Keys(request.GetCounters())) {
		action, counter := request.GetCounters()[key], server.GetCounters()[key]
		word, count := action.GetAction().GetValue(), counter.GetCount().GetValue()
		atLimit := word == "Increment" && count == counter.GetCapacity().GetValue() || word == "Decrement" && count == 0
		if counter != nil && action.GetAmount().GetValue() > 0 && atLimit {
			warnings = append(warnings, fmt.Sprintf("counter %q: it is at its limit of %d, so part of the amount may be left out", key, count))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(request.GetLists())) {
		action, list := request.GetLists()[key], server.GetLists()[key]
		missing := slices.DeleteFunc(slices.Clone(action.GetAddValues()), func(value string) bool {
			return slices.Contains(list.GetValues(), value) || slices.Contains(action.GetDeleteValues(), value)
		})
		if list != nil && len(missing) > 0 {
			warnings = append(warnings, fmt.Sprintf("list %q: with a capacity of %d, it does not hold %s",
				key, list.GetCapacity().GetValue(), spelling.QuoteFew(missing)))
		}
	}
	return warnings
}
