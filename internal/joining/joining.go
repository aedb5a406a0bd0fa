// Package joining tells the selectors that join a running match from those that start a new one.
package joining

import (
	"slices"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// IsJoin reports whether a selector looks for a running match.
func IsJoin(selector *allocation.GameServerSelector) bool {
	return selector.GetGameServerState() == allocation.GameServerSelector_ALLOCATED
}

// IsRejoin reports whether a selector looks for the running match that lists one value, such as a player.
func IsRejoin(selector *allocation.GameServerSelector) bool {
	for _, list := range selector.GetLists() {
		if list.GetContainsValue() != "" {
			return IsJoin(selector)
		}
	}
	return false
}

// Leading counts the joins that come before the first selector of a Ready server.
func Leading(selectors []*allocation.GameServerSelector) int {
	if i := slices.IndexFunc(selectors, func(s *allocation.GameServerSelector) bool { return !IsJoin(s) }); i >= 0 {
		return i
	}
	return len(selectors)
}

// Only returns the selectors of a request that can start no match. If there are none, send no claim: no selectors means any Ready server.
func Only(request *billetv1.AllocateRequest) (joins []*allocation.GameServerSelector) {
	for _, selector := range request.GetAllocation().GetGameServerSelectors() {
		if IsJoin(selector) {
			joins = append(joins, selector)
		}
	}
	return joins
}
