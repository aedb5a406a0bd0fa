package peers

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/billet-project/billet/api/claim"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/policy"
)

// Table is one namespace's policies, each with its route. It is never changed once made.
type Table struct {
	*policy.Table
	// Routes has one entry for each policy, in the same order.
	Routes []Route

	// self is the allocator's cluster name, which may be empty.
	self      string
	namespace string
	described *description
	// misled is a cache, and the one part that changes.
	misled atomic.Pointer[timedMisled]
}

// Route is how to reach one policy's cluster.
type Route struct {
	*policy.Policy
	// Resource is nil for the route of a request that uses no policies.
	Resource *multiclusterv1.GameServerAllocationPolicy
	// Endpoints are in order of preference. There are none if Broken is set.
	Endpoints []*Endpoint
	Broken    *Fault

	// One of local and keys is set.
	local Local
	keys  *Keys
}

// Place is a namespace in a cluster.
type Place struct{ Cluster, Namespace string }

// Place is where the route leads.
func (r *Route) Place() Place { return Place{Cluster: r.Cluster, Namespace: r.Namespace} }

// IsLocal reports whether the route leads to the allocator's own cluster.
func (r *Route) IsLocal() bool { return r.local != nil }

// Settle waits until each new connection has succeeded or failed, so that the cluster's keys are known.
func (r *Route) Settle(ctx context.Context) {
	for _, endpoint := range r.Endpoints {
		endpoint.Settled(ctx)
	}
}

// AwaitKeys returns once Hold can be relied on for the requests that go to the owner of a subject.
func (r *Route) AwaitKeys(ctx context.Context, subject string) error {
	if r.IsLocal() {
		return r.local.AwaitKeys(ctx, r.Namespace, subject)
	}
	r.Settle(ctx)
	return nil
}

// Hold is the cluster's hold on a key, as far as is known without asking. A route that is broken,
// or no longer offers the peer service, still knows it: the match may well be running.
func (r *Route) Hold(key claim.ID) (keys.Hold, bool) {
	if r.IsLocal() {
		holding := r.local.Holding(r.Namespace, key)
		return keys.HoldFrom(holding), holding != nil
	}
	return r.keys.hold(key)
}

// MayHoldKeys is false for stock Agones, and for a broken route that has never worked.
func (r *Route) MayHoldKeys() bool {
	if r.Broken == nil && r.Endpoints[0].Cluster().KeepsKeys() {
		return true
	}
	known, heard := r.keys.count()
	return known > 0 || heard && r.Broken != nil
}

// Obstructed reports whether the route is broken or refused the peer service. Its cluster may then hold keys that were never heard of.
func (r *Route) Obstructed() bool { return r.Broken != nil || r.Endpoints[0].View().peerRefusal != "" }

// Best returns the first endpoint in good health or, with the reason, the most hopeful of the rest.
// The endpoint is nil only for a broken route.
func (r *Route) Best(now time.Time) (*Endpoint, *Fault) {
	var best *Endpoint
	fault, connected := r.Broken, false
	for _, endpoint := range r.Endpoints {
		if view := endpoint.View(); view.Phase == Down {
			if best == nil {
				best, fault = endpoint, &view.Fault
			}
			continue
		}
		trouble := endpoint.trouble(now)
		if trouble == nil {
			return endpoint, nil
		}
		if !connected {
			best, fault, connected = endpoint, trouble, true
		}
	}
	return best, fault
}

// Usable returns the healthy endpoints or, if there are none, those that are at least connected.
func (r *Route) Usable(now time.Time) []*Endpoint {
	var healthy, setAside []*Endpoint
	for _, endpoint := range r.Endpoints {
		if endpoint.View().Phase == Down {
			continue
		}
		if endpoint.trouble(now) != nil {
			setAside = append(setAside, endpoint)
		} else {
			healthy = append(healthy, endpoint)
		}
	}
	if len(healthy) == 0 {
		return setAside
	}
	return healthy
}

// Hopeful reports whether an endpoint is connected and has not failed, though it may be slow.
func (r *Route) Hopeful() bool {
	return slices.ContainsFunc(r.Endpoints, func(e *Endpoint) bool {
		view := e.View()
		return view.Phase != Down && view.apiServerFault == "" && !e.breaker.Failed()
	})
}

// Observe says what is known of each cluster, for a request with these selectors.
func (t *Table) Observe(selectors uint64, now time.Time) []policy.Observation {
	seen := make([]policy.Observation, len(t.Routes))
	for i := range t.Routes {
		route := &t.Routes[i]
		endpoint, fault := route.Best(now)
		if endpoint == nil {
			seen[i].Outlook = policy.Broken
			continue
		}
		cluster := endpoint.Cluster()
		seen[i].Stock, seen[i].Capacity = !cluster.KeepsKeys(), cluster.Capacity(route.Namespace)
		seen[i].FirstRelease = fault == nil && endpoint.View().FirstRelease
		if fault != nil {
			seen[i].Outlook = policy.Down
		} else if endpoint.SaidFull(Want{route.Namespace, selectors}, seen[i].Capacity, now) {
			seen[i].Outlook = policy.LooksFull
		}
	}
	return seen
}
