package index

import (
	"maps"
	"slices"
	"strconv"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// maxSeenKeys and maxSeenValues bound a Version. Past them, it may match more than its servers do.
const maxSeenKeys, maxSeenValues = 64, 16

// Within returns the selector, narrowed to one GameServerSet.
func (s *Selector) Within(set string) *Selector { return s.narrow(set, false) }

// Without returns the selector, less one GameServerSet.
func (s *Selector) Without(set string) *Selector { return s.narrow(set, true) }

func (s *Selector) narrow(set string, negated bool) *Selector {
	narrowed := *s
	narrowed.labels = append(slices.Clip(s.labels), labelRule{key: agonesv1.GameServerSetLabel, values: []string{set}, negated: negated})
	narrowed.id += identity("S" + strconv.FormatBool(negated) + strconv.Itoa(len(set)) + ":" + set)
	return &narrowed
}

// A Version knows which labels the servers of one GameServerSet can have: those of its template,
// and those that its servers were seen to add, as games do through the SDK.
type Version struct {
	template map[string]string
	seen     map[string]*seenLabel // nil until a server has been seen
	moreKeys bool
}

type seenLabel struct {
	values      []string
	more, onAll bool
}

// NewVersion returns a set's Version, of which no server has been seen.
func NewVersion(fleet, set string, labels map[string]string) *Version {
	v := &Version{template: map[string]string{}}
	maps.Copy(v.template, labels)
	v.template[agonesv1.FleetLabel], v.template[agonesv1.GameServerSetLabel] = fleet, set
	return v
}

// See notes the labels of one of the set's servers.
func (v *Version) See(server *Server) {
	first := v.seen == nil
	if first {
		v.seen = map[string]*seenLabel{}
	}
	for key, seen := range v.seen {
		_, has := server.findLabel(key)
		seen.onAll = seen.onAll && has
	}
	for _, label := range server.Labels {
		seen := v.seen[label.Key()]
		switch {
		case seen == nil && len(v.seen) == maxSeenKeys:
			v.moreKeys = true
		case seen == nil:
			v.seen[label.Key()] = &seenLabel{values: []string{label.Value()}, onAll: first}
		case slices.Contains(seen.values, label.Value()):
		case len(seen.values) == maxSeenValues:
			seen.more = true
		default:
			seen.values = append(seen.values, label.Value())
		}
	}
}

// MayMatchBoth reports whether a selector's labels allow servers of both versions. In doubt, they do. A server's name does not.
func (s *Selector) MayMatchBoth(a, b *Version) bool {
	if s.name != "" {
		return false
	}
	for _, rule := range s.labels {
		inA, aHas := a.template[rule.key]
		inB, bHas := b.template[rule.key]
		if aHas || bHas {
			if !rule.holds(inA, aHas) || !rule.holds(inB, bHas) {
				return false
			}
		} else if !a.mayHold(rule) || !b.mayHold(rule) {
			return false
		}
	}
	return true
}

func (v *Version) mayHold(rule labelRule) bool {
	seen := v.seen[rule.key]
	if seen == nil {
		return v.seen == nil || v.moreKeys || rule.negated
	}
	holds := func(value string) bool { return rule.holds(value, true) }
	return seen.more || rule.negated && !seen.onAll || slices.ContainsFunc(seen.values, holds)
}

func (r labelRule) holds(value string, present bool) bool {
	return (present && (r.values == nil || slices.Contains(r.values, value))) != r.negated
}
