package advice

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/policy"
)

// maxSpellings bounds the different sets of names that one request's players are checked for. They mostly share one.
const maxSpellings = 4

// Unmeasured warns of the players who have no measurements at all.
func Unmeasured(request *billetv1.AllocateRequest) []string {
	first, count := 0, 0
	for i, player := range slices.Backward(request.GetPlayers()) {
		if len(player.GetLatencyMs()) == 0 {
			first, count = i, count+1
		}
	}
	if count == 0 {
		return nil
	}
	effect := "left out of the ordering"
	if len(request.GetLatencyCaps()) > 0 {
		effect = "no latency cap admits any region; send measurements, or no caps"
	}
	return []string{fmt.Sprintf("players[%d]%s: no measurements, so %s", first, andMore(count-1), effect)}
}

// Regions warns of names that are no policy's region. Players measure regions that have no policy here, so such a name counts only
// if it resembles a region that its list lacks, or if the list has no known name. With all, each one in regionOrder counts.
func Regions(request *billetv1.AllocateRequest, table *policy.Table, all bool) (warnings []string) {
	if len(table.Policies) == 0 {
		return nil
	}
	if order := request.GetRegionOrder(); len(order) > 0 {
		warnings = misspelt("regionOrder", order, table, all)
	}
	var checked []map[string]uint32
	for i, player := range request.GetPlayers() {
		measured := player.GetLatencyMs()
		sameNames := func(other map[string]uint32) bool {
			return maps.EqualFunc(measured, other, func(_, _ uint32) bool { return true })
		}
		if len(measured) == 0 || hasEveryRegion(measured, table) || slices.ContainsFunc(checked, sameNames) {
			continue
		}
		warnings = append(warnings, misspelt(fmt.Sprintf("players[%d].latencyMs", i), slices.Sorted(maps.Keys(measured)), table, false)...)
		if checked = append(checked, measured); len(checked) == maxSpellings {
			break
		}
	}
	return warnings[:min(len(warnings), maxWarnings)]
}

func hasEveryRegion(measured map[string]uint32, table *policy.Table) bool {
	for i := range table.Policies {
		if _, found := measured[table.Policies[i].Region]; !found {
			return false
		}
	}
	return true
}

// maxUnknown bounds the names in one list that are compared with the regions.
const maxUnknown = 32

func misspelt(field string, names []string, table *policy.Table, all bool) (warnings []string) {
	// A region that the list lacks may be meant by a slip for its own name, or for its cluster's.
	var spellings, meant []string
	known := make([]bool, len(names))
	for i := range table.Policies {
		p, listed := &table.Policies[i], false
		for j, name := range names {
			if strings.EqualFold(name, p.Region) {
				known[j], listed = true, true
			}
		}
		if !listed {
			spellings, meant = append(spellings, p.Region), append(meant, p.Region)
		}
		if !listed && p.Cluster != p.Region {
			spellings, meant = append(spellings, p.Cluster), append(meant, p.Region)
		}
	}
	var strange []string
	for j, name := range names {
		if known[j] || len(strange) == maxUnknown || len(warnings) == maxWarnings {
			continue
		}
		if i := spelling.Slip(name, spellings); i >= 0 {
			warnings = append(warnings,
				fmt.Sprintf("%s: no policy has the region %s; did you mean %s?", field, spelling.Quote(name), spelling.Quote(meant[i])))
		} else {
			strange = append(strange, name)
		}
	}
	if len(strange) > 0 && (all || len(warnings) == 0 && !slices.Contains(known, true)) {
		warnings = append(warnings,
			fmt.Sprintf("%s: no policy has the region %s; the regions are %s", field, list(strange), list(regions(table))))
	}
	return warnings
}

func regions(table *policy.Table) (names []string) {
	for i := range table.Policies {
		names = append(names, table.Policies[i].Region)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
