package faults

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/billet-project/billet/internal/sandbox"
)

type trouble string

const (
	killAllocator    trouble = "kill an allocator"
	freezeAllocator  trouble = "freeze an allocator"
	killController   trouble = "kill the controller"
	freezeController trouble = "freeze the controller"
	freezeAPIServer  trouble = "freeze the API server"
	isolate          trouble = "cut a region off"
	cutOneWay        trouble = "cut one way"
	losePeerReplies  trouble = "lose a peer's replies"
	loseReplies      trouble = "lose replies to callers"
)

var troubles = []trouble{
	killAllocator, freezeAllocator, killController, freezeController, freezeAPIServer, isolate, cutOneWay, losePeerReplies, loseReplies,
}

// fault lasts until every region is in touch again.
type fault struct {
	span
	trouble trouble
	// other is the far end, for trouble with one link.
	region, other string
}

func (f fault) String() string { return fmt.Sprintf("%s (%s %s)", f.trouble, f.region, f.other) }

// schedule deals the troubles in a seeded order, each once before any repeats.
type schedule struct {
	draws *rand.Rand
	deck  []int
}

func (s *schedule) inflict(federation *sandbox.Federation) fault {
	if len(s.deck) == 0 {
		s.deck = s.draws.Perm(len(troubles))
	}
	pair := s.draws.Perm(len(federation.Regions))
	region, other := federation.Regions[pair[0]], federation.Regions[pair[1]].Name
	allocator := region.Allocators[s.draws.IntN(len(region.Allocators))]
	f := fault{span: span{from: time.Now()}, trouble: troubles[s.deck[0]], region: region.Name}
	s.deck = s.deck[1:]
	switch f.trouble {
	case killAllocator:
		allocator.Kill()
	case freezeAllocator:
		allocator.Freeze()
	case killController:
		region.Controller.Kill()
	case freezeController:
		region.Controller.Freeze()
	case freezeAPIServer:
		region.APIServer.Freeze()
	case isolate:
		federation.Isolate(region.Name)
	case cutOneWay:
		f.other = other
		federation.CutOneWay(region.Name, other)
	case losePeerReplies:
		f.other = other
		federation.Link(region.Name, other).LoseReplies()
	case loseReplies:
		region.Endpoint.LoseReplies()
	}
	return f
}

// between draws a time.
func (s *schedule) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.draws.Int64N(int64(most-least)))
}
