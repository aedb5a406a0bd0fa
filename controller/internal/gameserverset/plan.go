package gameserverset

import (
	"maps"
	"slices"
	"sync"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/scaledown"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// SupersededAnnotation marks a set that its Fleet is rolling away from.
const SupersededAnnotation = "billet.dev/superseded"

// Superseded reports whether a set carries SupersededAnnotation.
func Superseded(set *agonesv1.GameServerSet) bool { return set.Annotations[SupersededAnnotation] != "" }

// LastGoodAnnotation marks the set that its Fleet falls back on. It goes on serving and growing even if it is superseded.
const LastGoodAnnotation = "billet.dev/last-good"

// LastGood reports whether a set carries LastGoodAnnotation.
func LastGood(set *agonesv1.GameServerSet) bool { return set.Annotations[LastGoodAnnotation] != "" }

// plan is what would bring a set to its spec.
type plan struct {
	create   int
	shutDown []*agonesv1.GameServer
	// overflow are the Allocated servers still to be given the overflow labels and annotations.
	overflow []*agonesv1.GameServer
	// starting counts the servers that are kept and not yet in service.
	starting int
	// replacements is what to remember of the drain.
	replacements map[string]string
}

func (p plan) empty() bool { return p.create+len(p.shutDown)+len(p.overflow) == 0 }

// decide never picks an Allocated or Reserved server to shut down. load is called only when servers must be chosen.
func decide(set *agonesv1.GameServerSet, servers []*agonesv1.GameServer, load func() scaledown.NodeLoad, d drain) plan {
	var p plan
	var counted, claimed, allocated int
	for _, server := range servers {
		if !counts(server) {
			continue
		}
		counted++
		switch state := server.Status.State; {
		case state == agonesv1.StateAllocated:
			claimed, allocated = claimed+1, allocated+1
		case state == agonesv1.StateReserved:
			claimed++
		case state != agonesv1.StateReady:
			p.starting++
		}
	}
	load = sync.OnceValue(load)
	choose := func(eligible func(*agonesv1.GameServer) bool) []*agonesv1.GameServer {
		return scaledown.Order(filter(servers, eligible), set.Spec.Scheduling, set.Spec.Priorities, load())
	}

	desired := int(set.Spec.Replicas)
	// A claimed server that already has its replacement is part of the surge, and fills no place.
	var replaced map[string]string
	if !Superseded(set) || LastGood(set) {
		d.replacements, replaced = d.handOver(servers, surge(desired))
	}
	claimed, counted = claimed-len(replaced), counted-len(replaced)
	wanted := max(desired-claimed, 0)
	stays := func(s *agonesv1.GameServer) bool { return !d.movable(s) }
	moved := moves{replacements: map[string]string{}}
	if slices.ContainsFunc(servers, d.movable) {
		moved = d.move(choose(d.movable), filter(servers, stays), wanted, surge(desired))
	}
	p.shutDown, p.replacements = moved.shutDown, moved.replacements
	maps.Copy(p.replacements, replaced)

	// The idle servers that stay fill the places that old ones do not, and replace some of those.
	missing := wanted - moved.kept + moved.replacing - (counted - claimed - moved.kept - len(moved.shutDown))
	// Old servers hold up the surge until they have gone, which may be refused or put off.
	p.create = max(min(missing, claimed+wanted+surge(desired)-counted-len(replaced)), 0)
	if missing < 0 {
		order := choose(func(s *agonesv1.GameServer) bool { return idle(s) && stays(s) })
		order = toFront(order, func(s *agonesv1.GameServer) bool { return !ready(s) || d.onLeavingNode[s.Name] })
		p.shutDown = append(p.shutDown, order[:-missing]...)
	}
	if marks := set.Spec.AllocationOverflow; marks != nil && allocated > desired {
		unmarked := func(s *agonesv1.GameServer) bool {
			marked := holds(s.Labels, marks.Labels) && holds(s.Annotations, marks.Annotations)
			return s.Status.State == agonesv1.StateAllocated && !marked && replaced[s.Name] == ""
		}
		// Those already marked count towards the excess, so what may stay unmarked is the desired number.
		if excess := len(filter(servers, unmarked)) - desired; excess > 0 {
			p.overflow = choose(unmarked)[:excess]
		}
	}
	return p
}

// counts reports whether a server fills one of its set's places. One in Error does until it is deleted,
// which slows the next try.
func counts(server *agonesv1.GameServer) bool {
	return !serverindex.Leaving(server) && server.Status.State != agonesv1.StateUnhealthy
}

func ready(server *agonesv1.GameServer) bool { return server.Status.State == agonesv1.StateReady }

// filter returns the servers that count and are eligible.
func filter(servers []*agonesv1.GameServer, eligible func(*agonesv1.GameServer) bool) []*agonesv1.GameServer {
	return slices.DeleteFunc(slices.Clone(servers), func(s *agonesv1.GameServer) bool { return !counts(s) || !eligible(s) })
}

// toFront moves some servers ahead of the rest, and keeps the order within each part.
func toFront(servers []*agonesv1.GameServer, first func(*agonesv1.GameServer) bool) []*agonesv1.GameServer {
	return slices.Concat(filter(servers, first), filter(servers, func(s *agonesv1.GameServer) bool { return !first(s) }))
}

func holds(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || got != value {
			return false
		}
	}
	return true
}
