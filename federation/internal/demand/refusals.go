package demand

import (
	"maps"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/offers"
)

const (
	// A refusal is remembered for refusedFor. One Fleet's are noted, and passed on, once in refusalGap.
	refusedFor, refusalGap = time.Minute, 5 * time.Second
	// maxRefused bounds the Fleets remembered in one namespace.
	maxRefused = 512
	// refusalNote begins what replicas tell each other. The namespace, a slash and the Fleet follow.
	refusalNote = "refused "
)

// Refusals remembers for which Fleets this cluster's replicas have lately refused a request.
type Refusals struct {
	// Tell passes a note to the other replicas, for their Hear. It must not block.
	Tell func(note string)

	mu sync.Mutex
	// last is by namespace, then by Fleet.
	last map[string]map[string]time.Time
}

// Add notes a request that found no server, against each Fleet whose new servers it would have taken.
func (r *Refusals) Add(namespace string, table *peers.Table, selectors []*allocation.GameServerSelector, now time.Time) {
	for i := range table.Routes {
		route := &table.Routes[i]
		endpoint, _ := route.Best(now)
		if endpoint == nil {
			continue
		}
		cluster := endpoint.Cluster()
		for _, fleet := range offers.FleetsFor(selectors, knownFleets(cluster.Fleets(route.Namespace), cluster.Capacity(route.Namespace))) {
			if name := fleet.GetTemplate().GetFleet(); r.note(namespace, name, now) {
				r.Tell(refusalNote + namespace + "/" + name)
			}
		}
	}
}

// knownFleets goes by the servers of a cluster that describes no Fleets, as one of the first release.
func knownFleets(described *peerv1.Fleets, capacity *peerv1.Capacity) []*peerv1.Fleet {
	if len(described.GetFleets()) > 0 {
		return described.GetFleets()
	}
	var fleets []*peerv1.Fleet
	for _, offer := range capacity.GetOffers() {
		fleets = append(fleets, &peerv1.Fleet{Template: &peerv1.Offer{
			Fleet: offer.GetFleet(), Labels: offer.GetLabels(), MoreLabels: offer.GetMoreLabels(), MoreRooms: true,
		}})
	}
	return fleets
}

// Hear takes in another replica's note. It ignores one of any other kind.
func (r *Refusals) Hear(note string) {
	if subject, ours := strings.CutPrefix(note, refusalNote); ours {
		namespace, fleet, _ := strings.Cut(subject, "/")
		r.note(namespace, fleet, time.Now())
	}
}

// note reports whether the refusal is news.
func (r *Refusals) note(namespace, fleet string, now time.Time) bool {
	if fleet == "" || len(fleet) > validation.DNS1123SubdomainMaxLength {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, known := r.last[namespace][fleet]; known && now.Sub(last) < refusalGap {
		return false
	}
	if r.last == nil {
		r.last = map[string]map[string]time.Time{}
	}
	if r.last[namespace] == nil {
		for other := range r.last {
			r.forgetOld(other, now)
		}
		r.last[namespace] = map[string]time.Time{}
	}
	fleets := r.last[namespace]
	if _, known := fleets[fleet]; !known && len(fleets) >= maxRefused {
		r.forgetOld(namespace, now)
		return false
	}
	fleets[fleet] = now
	return true
}

func (r *Refusals) forgetOld(namespace string, now time.Time) {
	maps.DeleteFunc(r.last[namespace], func(_ string, at time.Time) bool { return now.Sub(at) > refusedFor })
	if len(r.last[namespace]) == 0 {
		delete(r.last, namespace)
	}
}

// Lately returns the set of a namespace's Fleets that have had a refusal in the last minute.
func (r *Refusals) Lately(namespace string, now time.Time) map[string]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(namespace, now)
	refused := map[string]bool{}
	for fleet := range r.last[namespace] {
		refused[fleet] = true
	}
	return refused
}
