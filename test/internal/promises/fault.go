package promises

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Trouble is a kind of fault.
type Trouble string

// These concern Fault.Replica. To stop a process is to end it gracefully, which Inflict need not wait for.
const (
	KillAllocator   Trouble = "kill an allocator"
	FreezeAllocator Trouble = "freeze an allocator"
	StopAllocator   Trouble = "stop an allocator"
)

// These concern Fault.Region.
const (
	KillController   Trouble = "kill the controller"
	FreezeController Trouble = "freeze the controller"
	StopController   Trouble = "stop the controller"
	FreezeAPIServer  Trouble = "freeze the API server"
	// Isolate silences the region's links to other regions and to callers.
	Isolate     Trouble = "cut a region off"
	LoseReplies Trouble = "lose replies to callers"
	// RollOut changes Fleet's template, so that its Ready servers are replaced.
	RollOut Trouble = "roll out a Fleet"
)

// These concern Fault.Region and Fault.Peer.
const (
	// CutOneWay silences every byte from the region to the peer.
	CutOneWay Trouble = "cut one way"
	// LosePeerReplies drops what the peer sends back on the connections that the region opens.
	LosePeerReplies Trouble = "lose a peer's replies"
)

// These end the game of Fault.Server, which must then become Unhealthy. If it has just gone, they do nothing.
const (
	DeletePod Trouble = "delete a Pod"
	EvictPod  Trouble = "evict a Pod"
	CrashGame Trouble = "crash a game"
)

// These concern Fault.Node.
const (
	// DeleteNode ends every game on the Node. Its name is not used again.
	DeleteNode Trouble = "delete a Node"
	// SilenceNode makes it NotReady, while its games play on.
	SilenceNode Trouble = "silence a Node"
)

// Only a simulated world can inflict these.
const (
	// PartReplicas cuts Fault.Replica off from its fellows, and from nothing else.
	PartReplicas Trouble = "cut a replica off from its fellows"
	// RefusePeer resets and refuses the connections that Fault.Region opens to Fault.Peer.
	RefusePeer Trouble = "refuse a region's connections"
	// The rest concern the API server of Fault.Region. A delayed write lands even if its sender has died, and before Heal returns.
	LagWatches       Trouble = "lag the API server's watches"
	DelayWrites      Trouble = "delay writes"
	LoseWriteAnswers Trouble = "lose the answers to writes"
	RestartAPIServer Trouble = "restart the API server"
)

// Troubles lists those that real processes can be made to suffer.
func Troubles() []Trouble {
	return []Trouble{
		KillAllocator, FreezeAllocator, StopAllocator, KillController, FreezeController, StopController, FreezeAPIServer,
		Isolate, LoseReplies, RollOut, CutOneWay, LosePeerReplies, DeletePod, EvictPod, CrashGame, DeleteNode, SilenceNode,
	}
}

func (t Trouble) in(troubles ...Trouble) bool { return slices.Contains(troubles, t) }
func (t Trouble) hitsAllocator() bool         { return t.in(KillAllocator, FreezeAllocator, StopAllocator) }
func (t Trouble) movesOwner() bool            { return t.hitsAllocator() || t == PartReplicas }
func (t Trouble) hindersWrites() bool         { return t.in(FreezeAPIServer, DelayWrites, LoseWriteAnswers) }
func (t Trouble) hitsController() bool        { return t.in(KillController, FreezeController, StopController) }
func (t Trouble) hitsPod() bool               { return t.in(DeletePod, EvictPod, CrashGame) }
func (t Trouble) hitsNode() bool              { return t.in(DeleteNode, SilenceNode) }
func (t Trouble) needsAPIServer() bool        { return t.hitsPod() || t.hitsNode() || t == RollOut }

func (t Trouble) delaysWatchers() bool { return !t.needsAPIServer() && !t.hitsController() }

// Fault is one trouble in one place. Region is always set, and the others where the trouble concerns them.
type Fault struct {
	Trouble Trouble
	Replica
	Peer, Server, Node string
}

func (f Fault) String() string {
	place := f.Region
	if f.Trouble.movesOwner() {
		place = fmt.Sprintf("%s/%d", f.Region, f.Index)
	}
	return fmt.Sprintf("%s (%s)", f.Trouble, strings.TrimSpace(place+" "+f.Peer+f.Server+f.Node))
}

// conflicts reports whether f cannot follow an earlier fault that has not been healed.
func (f Fault) conflicts(earlier Fault) bool {
	switch {
	case f.Region != earlier.Region:
		return false
	case f.Trouble.hitsAllocator() && earlier.Trouble.hitsAllocator():
		return f.Index == earlier.Index
	case f.Trouble.hitsController() && earlier.Trouble.hitsController():
		return true
	}
	return f.Trouble.needsAPIServer() && (earlier.Trouble == FreezeAPIServer || earlier.Trouble.hitsNode())
}

// schedule deals the troubles in a seeded order, each once before any repeats.
type schedule struct {
	draws    *rand.Rand
	troubles []Trouble
	replicas []Replica
	deck     []Trouble
}

// round returns from one to four faults that are to overlap. Their Server and Node are not yet chosen.
func (s *schedule) round() (round []Fault) {
	for range 1 + s.draws.IntN(4) {
		if len(s.deck) == 0 {
			s.deck = slices.Clone(s.troubles)
			s.draws.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
		}
		f := Fault{Trouble: s.deck[0], Replica: pick(s.draws, s.replicas)}
		if f.Trouble.in(CutOneWay, LosePeerReplies, RefusePeer) {
			f.Peer = pick(s.draws, slices.DeleteFunc(regionsOf(s.replicas), func(region string) bool { return region == f.Region }))
		}
		if slices.ContainsFunc(round, f.conflicts) {
			break
		}
		s.deck, round = s.deck[1:], append(round, f)
	}
	return round
}

func regionsOf(replicas []Replica) (regions []string) {
	for _, replica := range replicas {
		if !slices.Contains(regions, replica.Region) {
			regions = append(regions, replica.Region)
		}
	}
	return regions
}

func pick[T any](draws *rand.Rand, from []T) T { return from[draws.IntN(len(from))] }

func between(draws *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(draws.Int64N(int64(most-least)))
}
