package gameserverset

import (
	"maps"
	"slices"
	"sync"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// drain is how leaving Nodes bear on one set. Its maps are by server name. The zero value means that they do not.
type drain struct {
	// onLeavingNode has the servers that count and are on a leaving Node.
	onLeavingNode map[string]bool
	// pinned says why an idle one is not replaced: its replacement could land on the same Node, and so on for ever.
	pinned map[string]string
	// replacements has the new server that was created for each old one.
	replacements map[string]string
}

// movable reports whether a server is to be replaced on another Node.
func (d drain) movable(server *agonesv1.GameServer) bool {
	return d.onLeavingNode[server.Name] && idle(server) && d.pinned[server.Name] == ""
}

// surge is how many servers a set may have beyond its replicas, to replace others: a quarter, as in a default rollout.
func surge(replicas int) int { return (replicas + 3) / 4 }

// handOver deals with old servers that were claimed after their replacements were created. Were those given up, a full set
// that reuses its servers might never finish one. Each goes to an idle old server that has none, or else stays with
// the claimed server, which then goes at its next Ready. It returns all the pairs, and up to surge of the latter kind.
func (d drain) handOver(servers []*agonesv1.GameServer, surge int) (all, claimed map[string]string) {
	if len(d.replacements) == 0 {
		return nil, nil
	}
	staying := map[string]bool{}
	for _, server := range servers {
		staying[server.Name] = counts(server) && !d.movable(server)
	}
	paired := func(s *agonesv1.GameServer) bool { return staying[d.replacements[s.Name]] }
	unpaired := filter(servers, func(s *agonesv1.GameServer) bool { return d.movable(s) && !paired(s) })
	all, claimed = maps.Clone(d.replacements), map[string]string{}
	for _, old := range filter(servers, func(s *agonesv1.GameServer) bool { return d.onLeavingNode[s.Name] && !idle(s) && paired(s) }) {
		if len(unpaired) > 0 {
			all[unpaired[0].Name], unpaired = all[old.Name], unpaired[1:]
		} else if len(claimed) < surge {
			claimed[old.Name] = all[old.Name]
		}
	}
	return all, claimed
}

// moves is the part of a plan that takes a set's idle servers off leaving Nodes.
type moves struct {
	shutDown []*agonesv1.GameServer
	// kept counts the old servers that still fill a place, and replacing those of them that get a new server beside them now.
	kept, replacing int
	// replacements succeeds the drain's. An old server that is due a new one has "".
	replacements map[string]string
}

// move decides on old, which are the movable servers with the first to go in front. The set wants this many idle
// servers, and others are the rest that count.
//
// An old server goes once the others make up the number without it. A busy set is always short of that, as some of
// its servers are always starting, so an old server also goes once the one created for it can take over.
func (d drain) move(old, others []*agonesv1.GameServer, wanted, surge int) moves {
	m := moves{replacements: map[string]string{}}
	byName := make(map[string]*agonesv1.GameServer, len(others))
	var othersReady, othersStarting int
	for _, server := range others {
		byName[server.Name] = server
		if ready(server) {
			othersReady++
		} else if idle(server) && onNode(server) {
			othersStarting++
		}
	}

	var waiting []*agonesv1.GameServer
	for _, server := range old {
		if replacement := byName[d.replacements[server.Name]]; replacement != nil {
			m.replacements[server.Name] = replacement.Name
			if takesOver(replacement, server) {
				m.shutDown = append(m.shutDown, server)
				continue
			}
		}
		waiting = append(waiting, server)
	}
	keep := func(servers []*agonesv1.GameServer, needed int) []*agonesv1.GameServer {
		spare := max(len(servers)-max(needed, 0), 0)
		m.shutDown = append(m.shutDown, servers[:spare]...)
		return servers[spare:]
	}
	keptReady := keep(filter(waiting, ready), wanted-othersReady)
	keptStarting := keep(filter(waiting, notReady), wanted-othersReady-len(keptReady)-othersStarting)
	kept := slices.Concat(keptStarting, keptReady)
	m.kept, m.replacing = len(kept), min(len(kept), surge)

	unpaired := filter(kept, func(s *agonesv1.GameServer) bool { return m.replacements[s.Name] == "" })
	underWay := len(kept) - len(unpaired)
	for _, server := range unpaired[:max(m.replacing-underWay, 0)] {
		m.replacements[server.Name] = ""
	}
	return m
}

// takesOver reports whether a replacement has got as far as the old server. One that is still starting
// may never be Ready, and would then hold its Node for ever.
func takesOver(replacement, old *agonesv1.GameServer) bool {
	return serverindex.InService(replacement.Status.State) || !ready(old) && onNode(replacement)
}

func idle(server *agonesv1.GameServer) bool { return !serverindex.Claimed(server.Status.State) }

func notReady(server *agonesv1.GameServer) bool { return !ready(server) }

func onNode(server *agonesv1.GameServer) bool {
	return server.Status.NodeName != "" && !server.Status.State.Final()
}

// replacements remembers which new server was created for which old one.
// Forgetting it only makes old servers wait for the set's number, or for the next new ones.
type replacements struct {
	mu    sync.Mutex
	byOld map[string]string
}

func (r *replacements) read() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byOld)
}

func (r *replacements) reset(byOld map[string]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byOld = byOld
}

// assign gives a new server to an old one that is due one, if there is any.
func (r *replacements) assign(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := ""
	for old, replacement := range r.byOld {
		if replacement == "" && (first == "" || old < first) {
			first = old
		}
	}
	if first != "" {
		r.byOld[first] = name
	}
}
