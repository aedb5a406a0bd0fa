package policy

import (
	"slices"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

var anyReadyServer = []*allocation.GameServerSelector{{}}

// room estimates how many of a cluster's servers match. It is 0 only if none can.
func room(capacity *peerv1.Capacity, selectors []*allocation.GameServerSelector) int {
	if capacity == nil {
		return 1
	}
	if len(selectors) == 0 {
		selectors = anyReadyServer
	}
	servers := 0
	for _, offer := range capacity.GetOffers() {
		for _, selector := range selectors {
			if mayMatch(offer, selector) {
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

func mayMatch(offer *peerv1.Offer, selector *allocation.GameServerSelector) bool {
	if offer.GetState() != selector.GetGameServerState() {
		return false
	}
	for key, value := range selector.GetMatchLabels() {
		if !mayHaveLabel(offer, key, value) {
			return false
		}
	}
	for _, expression := range selector.GetMatchExpressions() {
		if !maySatisfy(offer, expression) {
			return false
		}
	}
	for key, counter := range selector.GetCounters() {
		if !mayHaveRoom(offer, offer.GetCounters(), key, counter.GetMinAvailable()) {
			return false
		}
	}
	for key, list := range selector.GetLists() {
		if !mayHaveRoom(offer, offer.GetLists(), key, list.GetMinAvailable()) {
			return false
		}
	}
	return true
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

func mayHaveRoom(offer *peerv1.Offer, rooms []*peerv1.Room, key string, wanted int64) bool {
	for _, room := range rooms {
		if room.GetKey() == key {
			return wanted == 0 || room.GetMost() >= wanted
		}
	}
	return offer.GetMoreRooms()
}
