// Package capacity summarises what a namespace can offer. The summary is bounded whatever the
// servers carry: it may overstate, and never understates. The caller does the locking.
package capacity

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/cluster/internal/index"
)

const (
	maxOffers      = 128
	maxLabelKeys   = 16
	maxLabelValues = 16
	// maxRoomKeys applies to counters and to lists.
	maxRoomKeys = 8
	// maxRoomKeyLength is a label key's limit, which counters and lists lack.
	maxRoomKeyLength = 317
	// maxExamined bounds the work of choosing what to list.
	maxExamined = 512
)

// Summary follows the servers on offer.
type Summary struct {
	offers   map[offerKey]*offer
	revision uint64
	current  *peerv1.Capacity // nil after a change
}

// New returns the summary of no servers.
func New() *Summary {
	// A random start keeps a reader from taking another replica's revision for one it has seen.
	return &Summary{offers: map[offerKey]*offer{}, revision: uint64(rand.Uint32()) << 20}
}

type offerKey struct {
	fleet string
	state allocation.GameServerSelector_GameServerState
}

type offer struct {
	servers         int
	labels          tallies[string]
	counters, lists tallies[int64]
	current         *peerv1.Offer // nil after a change
}

// tallies counts, for each key, the servers with each value.
type tallies[V cmp.Ordered] map[string]*tally[V]

type tally[V cmp.Ordered] struct {
	servers int
	values  map[V]int
	// highest is at least the highest of the values.
	highest V
}

func (ts tallies[V]) count(key string, value V, change int) {
	t := ts[key]
	if t == nil {
		t = &tally[V]{values: map[V]int{}}
		ts[key] = t
	}
	t.highest = max(t.highest, value)
	if t.values[value] += change; t.values[value] == 0 {
		delete(t.values, value)
	}
	if t.servers += change; t.servers == 0 {
		delete(ts, key)
	}
}

// Replace notes that a server changed. Either may be nil, for one that is not on offer.
func (s *Summary) Replace(before, after *index.Server) {
	s.count(after, 1)
	s.count(before, -1)
	s.Revise()
}

// Revise makes the summary a new one, so that readers forget that they were told "full".
func (s *Summary) Revise() {
	s.revision++
	s.current = nil
}

func (s *Summary) count(server *index.Server, change int) {
	if server == nil {
		return
	}
	key := offerKey{fleet: server.Fleet()}
	if server.Allocated {
		key.state = allocation.GameServerSelector_ALLOCATED
	}
	o := s.offers[key]
	if o == nil {
		o = &offer{labels: tallies[string]{}, counters: tallies[int64]{}, lists: tallies[int64]{}}
		s.offers[key] = o
	}
	o.current = nil
	for _, label := range server.Labels {
		o.labels.count(label.Key(), label.Value(), change)
	}
	for _, counter := range server.Counters {
		o.counters.count(counter.Key, counter.Room(), change)
	}
	for _, list := range server.Lists {
		o.lists.count(list.Key, list.Room(), change)
	}
	if o.servers += change; o.servers == 0 {
		delete(s.offers, key)
	}
}

// Capacity returns the summary, which must not be changed. It is the same one until a server changes.
func (s *Summary) Capacity() *peerv1.Capacity {
	if s.current != nil {
		return s.current
	}
	// Ready servers come first, so they are the last to be left out.
	keys := firstKeys(s.offers, maxOffers, func(a, b offerKey) int {
		return cmp.Or(cmp.Compare(a.state, b.state), cmp.Compare(a.fleet, b.fleet))
	})
	s.current = &peerv1.Capacity{Revision: s.revision, Truncated: len(keys) < len(s.offers)}
	for _, key := range keys {
		s.current.Offers = append(s.current.Offers, s.offers[key].describe(key))
	}
	return s.current
}

func (o *offer) describe(key offerKey) *peerv1.Offer {
	if o.current != nil {
		return o.current
	}
	described := &peerv1.Offer{
		Fleet: key.fleet, State: key.state, Servers: uint32(o.servers),
		Counters: rooms(o.counters), Lists: rooms(o.lists), MoreLabels: len(o.labels) > maxLabelKeys,
	}
	described.MoreRooms = len(described.Counters) < len(o.counters) || len(described.Lists) < len(o.lists)
	for _, key := range o.labels.commonest(maxLabelKeys) {
		t := o.labels[key]
		label := &peerv1.LabelValues{Key: key, OnAll: t.servers == o.servers, More: len(t.values) > maxLabelValues}
		if !label.More {
			label.Values = slices.Sorted(maps.Keys(t.values))
		}
		described.Labels = append(described.Labels, label)
	}
	o.current = described
	return described
}

func rooms(ts tallies[int64]) []*peerv1.Room {
	var described []*peerv1.Room
	for _, key := range ts.commonest(maxRoomKeys) {
		t := ts[key]
		if t.values[t.highest] == 0 && len(t.values) <= maxExamined {
			t.highest = 0
			for room := range t.values {
				t.highest = max(t.highest, room)
			}
		}
		if len(key) <= maxRoomKeyLength {
			described = append(described, &peerv1.Room{Key: key, Most: t.highest})
		}
	}
	return described
}

// commonest returns the keys that most servers have, sorted by key.
func (ts tallies[V]) commonest(limit int) []string {
	keys := firstKeys(ts, limit, func(a, b string) int { return cmp.Or(ts[b].servers-ts[a].servers, cmp.Compare(a, b)) })
	slices.Sort(keys)
	return keys
}

// firstKeys returns up to limit keys in order. From a huge map they are the first of a sample.
func firstKeys[K comparable, V any](m map[K]V, limit int, compare func(a, b K) int) []K {
	keys := make([]K, 0, min(len(m), maxExamined))
	for key := range m {
		if keys = append(keys, key); len(keys) == maxExamined {
			break
		}
	}
	slices.SortFunc(keys, compare)
	return keys[:min(len(keys), limit)]
}
