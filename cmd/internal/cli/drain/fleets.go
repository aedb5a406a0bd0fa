package drain

import (
	"slices"

	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// LostFleet is a Fleet that only the drained clusters are known to have.
type LostFleet struct {
	Namespace string `json:"namespace"`
	Fleet     string `json:"fleet"`
	// Unsure means that a cluster that remains does not say what it has.
	Unsure bool `json:"unsure,omitempty"`
}

// LostFleets names the Fleets that a drain's edits take away from their namespaces. policies are from before the edits.
func LostFleets(policies []*resource, edits []Edit) (lost []LostFleet) {
	var drained, remaining []status.Row
	for _, row := range status.FromPolicies(policies) {
		if slices.ContainsFunc(edits, func(e Edit) bool { return e.From > 0 && e.To == 0 && is(row)(e.resource) }) {
			drained = append(drained, row)
		} else if row.Usable() || row.Weight > 0 && row.Reason == status.ReasonDuplicate { // a duplicate takes over
			remaining = append(remaining, row)
		}
	}
	for _, row := range drained {
		others := slices.DeleteFunc(slices.Clone(remaining), func(other status.Row) bool { return other.Namespace != row.Namespace })
		unsure := slices.ContainsFunc(others, func(other status.Row) bool { return !other.FleetsComplete })
		for _, fleet := range row.Fleets {
			kept := slices.ContainsFunc(others, func(other status.Row) bool { return other.Has(fleet.Name) })
			if one := (LostFleet{row.Namespace, fleet.Name, unsure}); fleet.Name != "" && !kept && !slices.Contains(lost, one) {
				lost = append(lost, one)
			}
		}
	}
	return lost
}
