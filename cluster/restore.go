package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
)

// timeToRegain is how long a sidecar gets to write that its game has a match, which a restore has undone.
// Its tries are up to 30 s apart, and the first few may fail.
const timeToRegain = 2 * time.Minute

var errAllocationLost = errors.New("etcd was restored to before it was allocated")

// learnSince is learn, for a call that began when before was already known.
// Its answer is the newer even if its version is lower, which happens only when etcd has been restored from a backup.
func (n *namespace) learnSince(before, s *server) {
	if known := n.servers[s.name]; known != nil && known.version == before.version && s.version < before.version {
		n.overrule(s)
	} else {
		n.learn(s)
	}
}

// overrule replaces what is known of a server, whatever the versions say, and deals with a server that has gone back in time.
func (n *namespace) overrule(s *server) {
	known := n.servers[s.name]
	if known == nil {
		n.set(s.name, s)
		return
	}
	unsealed := len(s.entries()) > 0 && !s.record.Sealed
	// A write after the restore can give the server a higher version than it had.
	sealLost := unsealed && known.holds(s.entries()[0].Attempt) && known.record.Sealed
	claimLost := s.uid == known.uid && s.candidate != nil && s.lastAllocated < known.lastAllocated
	rolledBack := s.version < known.version || sealLost || claimLost
	if rolledBack && known.allocated() && s.uid == known.uid {
		n.rewound[s.name] = time.Now().Add(timeToRegain)
	}
	if n.set(s.name, s); !rolledBack {
		return
	}
	n.pool.metrics.rolledBack.Add(context.Background(), 1)
	if unsealed {
		// A caller may have been told of it, or confirmed it, since the backup.
		n.toSeal[s.name] = s.entries()[0].Attempt
	}
	if known.allocated() && !s.allocated() {
		if s.candidate != nil && !s.development {
			n.setAsideFor(s.name, timeToRegain, errAllocationLost)
		}
		n.pool.log.Warn("etcd was restored to before a GameServer was allocated; its match may still be running",
			"namespace", n.name, "name", s.name)
		n.warn(s.name, s.uid, "AllocationLost", "Its match may still be running: "+errAllocationLost.Error())
	}
}

func (s *server) allocated() bool { return s.candidate != nil && s.candidate.Allocated }

// sealRestored seals the claims that a restore brought back unsealed, so that no replica ends their matches.
func (p *Pool) sealRestored(ctx context.Context) error {
	var names []apiclient.Name
	p.mu.Lock()
	for _, n := range p.namespaces {
		for name := range n.toSeal {
			names = append(names, n.nameOf(name))
		}
	}
	p.mu.Unlock()
	return inParallel(len(names), func(i int) error { return p.sealIfRestored(ctx, names[i]) })
}

func (p *Pool) sealIfRestored(ctx context.Context, name apiclient.Name) error {
	var attempt claim.ID
	p.mu.Lock()
	n := p.namespaces[name.Namespace]
	if n != nil {
		attempt = n.toSeal[name.Name]
	}
	p.mu.Unlock()
	if attempt == (claim.ID{}) {
		return nil
	}
	if _, err := p.amend(ctx, name, seal(attempt)); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(n.toSeal, name.Name)
	return nil
}
