// Package joining tells the selectors that join a running match from those that start a new one.
package joining

import (
	"slices"

	"github.com/billet-project/billet/api/allocation"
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
