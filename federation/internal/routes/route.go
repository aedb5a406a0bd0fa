// Package routes turns the policies and their Secrets into ways to reach each cluster, and keeps them current.
package routes

import (
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/policy"
)

// Reasons that a route is not usable, beside the link's own.
const (
	InvalidPolicy link.Reason = "InvalidPolicy"
	MissingSecret link.Reason = "MissingSecret"
	InvalidSecret link.Reason = "InvalidSecret"
	Failing       link.Reason = "Failing"
)

// Table is one namespace's policies, each with its route. It is never changed once made.
type Table struct {
	*policy.Table
	// Routes has one entry for each policy, in the same order.
	Routes []Route
}

// Route is how to reach one policy's cluster.
type Route struct {
	*policy.Policy
	// Resource is nil for the route of a request that uses no policies.
	Resource *multiclusterv1.GameServerAllocationPolicy
	// Doors are in order of preference. There are none if Broken is set.
	Doors  []*Door
	Broken *link.Fault

	// keys is nil for the allocator's own cluster.
	keys *link.Keys
}

// Holding is the cluster's hold on a key, as far as is known without asking. A route that is broken,
// or no longer offers the peer service, still knows it: the match may well be running.
func (r *Route) Holding(key claim.ID) *peerv1.KeyHolding {
	if r.keys == nil {
		return r.Doors[0].home.Holding(r.Namespace, key)
	}
	return r.keys.Holding(key)
}

// MayHoldKeys is false for stock Agones, and for a broken route that has never worked.
func (r *Route) MayHoldKeys() bool {
	if r.Broken != nil {
		_, heard := r.keys.Len()
		return heard
	}
	if view := r.Doors[0].View(); view.Stock {
		known, _ := r.keys.Len()
		return known > 0
	}
	return true
}

// Best returns the first door in good health or, with the reason, the most hopeful of the rest.
// The door is nil only for a broken route.
func (r *Route) Best(now time.Time) (*Door, *link.Fault) {
	var best *Door
	fault := r.Broken
	for _, door := range r.Doors {
		view := door.View()
		cause, aside := door.SetAside(now)
		switch {
		case view.Phase == link.Down:
			if best == nil {
				best, fault = door, &view.Fault
			}
		case !aside:
			return door, nil
		case best == nil || fault.Reason != Failing:
			best, fault = door, &link.Fault{Reason: Failing, Cause: cause, Cure: "check that cluster's API server and its allocator's log"}
		}
	}
	return best, fault
}

// Hopeful reports whether a door is connected and has not failed, though it may be slow.
func (r *Route) Hopeful() bool {
	return slices.ContainsFunc(r.Doors, func(door *Door) bool { return door.View().Phase != link.Down && !door.breaker.Failed() })
}

// Observe says what is known of each cluster, for a request with these selectors.
func (t *Table) Observe(selectors uint64, now time.Time) []policy.Observation {
	seen := make([]policy.Observation, len(t.Routes))
	for i := range t.Routes {
		route := &t.Routes[i]
		door, fault := route.Best(now)
		if door == nil {
			seen[i].Outlook = policy.Broken
			continue
		}
		seen[i].Stock, seen[i].Capacity = door.View().Stock, door.Capacity(route.Namespace)
		if fault != nil {
			seen[i].Outlook = policy.Down
		} else if door.SaidFull(Want{route.Namespace, selectors}, seen[i].Capacity, now) {
			seen[i].Outlook = policy.LooksFull
		}
	}
	return seen
}
