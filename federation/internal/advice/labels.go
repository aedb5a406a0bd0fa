package advice

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/internal/spelling"
)

// maxLabelChecks bounds the labels of one request that are checked.
const maxLabelChecks = 16

// label is one that a selector needs, with any of the values. With none, every value will do.
type label struct {
	key    string
	values []string
}

// Labels warns of the labels that a request needs on a Ready server, and that no Fleet or server has.
// Those of a join are left alone: they are often set at allocation, and so absent until a match has them.
func Labels(selectors []*allocation.GameServerSelector, clusters iter.Seq[Cluster]) (warnings []string) {
	for cluster := range clusters {
		if !cluster.complete() {
			return nil
		}
	}
	checks := 0
	for i, selector := range selectors {
		if joining.IsJoin(selector) {
			continue
		}
		fleet := selector.GetMatchLabels()[agonesv1.FleetLabel]
		for _, needed := range labelsOf(selector) {
			if lack := needed.lack("", clusters); lack != "" {
				warnings = append(warnings, fmt.Sprintf("gameServerSelectors[%d]: no Fleet or server has %s", i, lack))
			} else if lack := needed.lack(fleet, clusters); lack != "" {
				warnings = append(warnings,
					fmt.Sprintf("gameServerSelectors[%d]: neither Fleet %s nor any of its servers has %s", i, spelling.Quote(fleet), lack))
			}
			if checks++; checks == maxLabelChecks || len(warnings) == maxWarnings {
				return warnings
			}
		}
	}
	return warnings
}

func labelsOf(selector *allocation.GameServerSelector) (needed []label) {
	for _, key := range slices.Sorted(maps.Keys(selector.GetMatchLabels())) {
		needed = append(needed, label{key, []string{selector.GetMatchLabels()[key]}})
	}
	for _, e := range selector.GetMatchExpressions() {
		if operator := e.GetOperator(); operator == allocation.LabelMatchExpressions_In || operator == allocation.LabelMatchExpressions_Exists {
			needed = append(needed, label{e.GetKey(), e.GetValues()})
		}
	}
	return slices.DeleteFunc(needed, func(l label) bool { return l.key == agonesv1.FleetLabel })
}

// lack says what one Fleet lacks or, if none is named, what all do. It is empty if any may have the label, or if there is no such Fleet.
// It repeats nothing of a running match, which the caller may not be allowed to list.
func (l label) lack(fleet string, clusters iter.Seq[Cluster]) string {
	keys, values, anyOffer, hasKey := map[string]bool{}, map[string]bool{}, false, false
	for cluster := range clusters {
		for offer := range cluster.offers {
			if fleet != "" && offer.GetFleet() != fleet {
				continue
			}
			listed, shown := false, offer.GetState() == allocation.GameServerSelector_READY
			for _, other := range offer.GetLabels() {
				if other.GetKey() != l.key {
					note(keys, shown, other.GetKey())
					continue
				}
				wanted := func(value string) bool { return slices.Contains(l.values, value) }
				if len(l.values) == 0 || other.GetMore() || slices.ContainsFunc(other.GetValues(), wanted) {
					return ""
				}
				listed, hasKey = true, true
				note(values, shown, other.GetValues()...)
			}
			if anyOffer = true; !listed && offer.GetMoreLabels() {
				return ""
			}
		}
	}
	if !anyOffer {
		return ""
	}
	lack := "the label " + spelling.Quote(l.key)
	if !hasKey {
		names := slices.Sorted(maps.Keys(keys))
		if slip := spelling.Slip(l.key, names); slip >= 0 {
			return lack + "; did you mean " + spelling.Quote(names[slip]) + "?"
		}
		return lack + "; check the selector, or add it to the Fleet's template"
	}
	if lack += " with the value " + list(l.values); len(values) > 0 {
		lack += "; its values are " + list(slices.Sorted(maps.Keys(values)))
	}
	return lack
}

func note(known map[string]bool, shown bool, names ...string) {
	for _, name := range names {
		if shown && len(known) < maxCandidates {
			known[spelling.Clip(name)] = true
		}
	}
}
