package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/billet-project/billet/internal/spelling"
)

// ErrNotFound means that no FleetRollout fits a Name.
var ErrNotFound = errors.New("there is no FleetRollout")

// Name means a Fleet, a FleetRollout, or whichever of the two has it. The zero value means the namespace's only one.
type Name struct{ fleet, rollout string }

// ParseName reads NAME, fleet/NAME or fleetrollout/NAME, with kubectl's other spellings of those kinds.
func ParseName(text string) (Name, error) {
	kind, name, hasKind := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	if !hasKind {
		name = kind
	}
	kind, _, _ = strings.Cut(kind, ".")
	switch {
	case name == "":
		return Name{}, fmt.Errorf("%s holds no name; give a Fleet's or a FleetRollout's", spelling.Quote(text))
	case !hasKind:
		return Name{name, name}, nil
	case slices.Contains([]string{"fleet", "fleets", "flt"}, kind):
		return Name{fleet: name}, nil
	case slices.Contains([]string{"fleetrollout", "fleetrollouts", "fro"}, kind):
		return Name{rollout: name}, nil
	}
	return Name{}, fmt.Errorf("%s is of no kind that has releases; write NAME, fleet/NAME or fleetrollout/NAME", spelling.Quote(text))
}

// OfFleet means one Fleet, whichever FleetRollout governs it.
func OfFleet(fleet string) Name { return Name{fleet: fleet} }

// entry is a FleetRollout's name and its Fleet's.
type entry struct {
	fleet, name string
	// displacedBy names the FleetRollout that governs the Fleet, if that is another.
	displacedBy string
}

// find returns the index of the entry that is meant.
func (n Name) find(known []entry, namespace string) (int, error) {
	var fits []int
	var fleets, names []string
	for i, e := range known {
		meant := n == Name{} || e.fleet == n.fleet || e.name != "" && e.name == n.rollout
		if meant && e.displacedBy == "" {
			fits, fleets = append(fits, i), append(fleets, "fleet/"+e.fleet)
		}
		if n.fleet != "" {
			names = append(names, e.fleet)
		}
		if n.rollout != "" && e.name != "" {
			names = append(names, e.name)
		}
	}
	if len(fits) == 1 {
		return fits[0], nil
	}
	if len(fits) > 1 {
		return 0, fmt.Errorf("in namespace %s that could mean %s; name one of them", namespace, strings.Join(fleets, " or "))
	}
	if len(names) == 0 {
		return 0, fmt.Errorf("%w in namespace %s; choose another with -n, or apply one", ErrNotFound, namespace)
	}
	for _, e := range known {
		if e.displacedBy != "" && e.name == n.rollout {
			return 0, fmt.Errorf("FleetRollout %s governs nothing, since %s governs Fleet %s; name that one, and delete one of the two",
				e.name, e.displacedBy, e.fleet)
		}
	}
	given := cmp.Or(n.fleet, n.rollout)
	slices.Sort(names)
	return 0, fmt.Errorf("%w for %s in namespace %s; %s",
		ErrNotFound, spelling.Quote(given), namespace, spelling.Hint(given, slices.Compact(names)))
}
