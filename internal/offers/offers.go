// Package offers tests a request's selectors against what a cluster says of its servers and Fleets.
package offers

import (
	"iter"
	"slices"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// want is a selector laid out in slices. It is tested against every offer of every cluster,
// and ranging over its maps each time would take most of a plan's time.
type want struct {
	state           allocation.GameServerSelector_GameServerState
	labels          []label
	expressions     []*allocation.LabelMatchExpressions
	counters, lists []need
}

type label struct{ key, value string }

type need struct {
	key  string
	room int64
}

// Wants are one request's selectors, ready to be tested.
type Wants []want

// NewWants prepares selectors. None means any Ready server.
func NewWants(selectors []*allocation.GameServerSelector) Wants {
	wants := make(Wants, max(len(selectors), 1)) // the zero want is any Ready server
	for i, selector := range selectors {
		w := &wants[i]
		w.state, w.expressions = selector.GetGameServerState(), selector.GetMatchExpressions()
		for key, value := range selector.GetMatchLabels() {
			w.labels = append(w.labels, label{key, value})
		}
		for key, counter := range selector.GetCounters() {
			w.counters = append(w.counters, need{key, counter.GetMinAvailable()})
		}
		for key, list := range selector.GetLists() {
			w.lists = append(w.lists, need{key, list.GetMinAvailable()})
		}
	}
	return wants
}

// Room estimates how many of a cluster's servers match. It is 0 only if none can.
func Room(capacity *peerv1.Capacity, wants Wants) int {
	if capacity == nil {
		return 1
	}
	servers := 0
	for _, offer := range capacity.GetOffers() {
		for i := range wants {
			if mayMatch(offer, &wants[i]) {
				servers += int(offer.GetServers())
				break
			}
		}
	}
	if capacity.GetTruncated() {
		return max(servers, 1)
	}
	return servers
}

// FleetsFor yields each Fleet whose new servers a selector may match, with the first such selector's place in the list.
// They come in the order of the selectors.
func FleetsFor(selectors []*allocation.GameServerSelector, fleets []*peerv1.Fleet) iter.Seq2[int, *peerv1.Fleet] {
	return func(yield func(int, *peerv1.Fleet) bool) {
		wants := NewWants(selectors)
		for i := range wants {
			for _, fleet := range fleets {
				matches := func(w want) bool { return mayMatch(fleet.GetTemplate(), &w) }
				if matches(wants[i]) && !slices.ContainsFunc(wants[:i], matches) && !yield(i, fleet) {
					return
				}
			}
		}
	}
}

func mayMatch(offer *peerv1.Offer, w *want) bool {
	if offer.GetState() != w.state {
		return false
	}
	for _, l := range w.labels {
		if !mayHaveLabel(offer, l.key, l.value) {
			return false
		}
	}
	for _, expression := range w.expressions {
		if !maySatisfy(offer, expression) {
			return false
		}
	}
	return mayHaveRoom(offer, offer.GetCounters(), w.counters) && mayHaveRoom(offer, offer.GetLists(), w.lists)
}

func findLabel(offer *peerv1.Offer, key string) *peerv1.LabelValues {
	for _, label := range offer.GetLabels() {
		if label.GetKey() == key {
			return label
		}
	}
	return nil
}

func mayHaveLabel(offer *peerv1.Offer, key, value string) bool {
	label := findLabel(offer, key)
	if label == nil {
		return offer.GetMoreLabels()
	}
	return label.GetMore() || slices.Contains(label.GetValues(), value)
}

func maySatisfy(offer *peerv1.Offer, expression *allocation.LabelMatchExpressions) bool {
	key, values := expression.GetKey(), expression.GetValues()
	label := findLabel(offer, key)
	switch expression.GetOperator() {
	case allocation.LabelMatchExpressions_In:
		return slices.ContainsFunc(values, func(value string) bool { return mayHaveLabel(offer, key, value) })
	case allocation.LabelMatchExpressions_NotIn:
		return !label.GetOnAll() || label.GetMore() ||
			slices.ContainsFunc(label.GetValues(), func(value string) bool { return !slices.Contains(values, value) })
	case allocation.LabelMatchExpressions_Exists:
		return label != nil || offer.GetMoreLabels()
	case allocation.LabelMatchExpressions_DoesNotExist:
		return !label.GetOnAll()
	}
	return true
}

func mayHaveRoom(offer *peerv1.Offer, rooms []*peerv1.Room, needs []need) bool {
	for _, n := range needs {
		i := slices.IndexFunc(rooms, func(room *peerv1.Room) bool { return room.GetKey() == n.key })
		if i < 0 && !offer.GetMoreRooms() || i >= 0 && n.room > max(rooms[i].GetMost(), 0) {
			return false
		}
	}
	return true
}
