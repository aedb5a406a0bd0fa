package gameserverset

import (
	"maps"
	"math"
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/kube"
)

// ledger lists what the API server knows of a set's servers and the cache does not yet.
// A set scales only while its ledger is clear, so a slow cache delays it but never misleads it.
type ledger struct {
	mu      sync.Mutex
	entries map[string]entry
}

type entry struct {
	// version is the least resourceVersion that the cache must show.
	version uint64
	// unseenSince is set for a server that the cache has never shown. For any other, absence is news enough.
	unseenSince time.Time
}

// gone is a version that no server reaches, so only its absence clears the entry.
const gone = math.MaxUint64

func (l *ledger) put(name string, e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = map[string]entry{}
	}
	l.entries[name] = e
}

func (l *ledger) awaitArrival(name string, now time.Time) { l.put(name, entry{unseenSince: now}) }

func (l *ledger) awaitVersion(name string, version uint64) { l.put(name, entry{version: version}) }

func (l *ledger) drop(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.entries, name)
}

// clearedBy strikes out what servers show, and reports whether nothing is left.
func (l *ledger) clearedBy(servers []*agonesv1.GameServer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) == 0 {
		return true
	}
	shown := make(map[string]uint64, len(l.entries))
	for _, server := range servers {
		if _, awaited := l.entries[server.Name]; awaited {
			shown[server.Name] = kube.Version(server)
		}
	}
	maps.DeleteFunc(l.entries, func(name string, e entry) bool {
		if version, present := shown[name]; present {
			return version >= e.version
		}
		return e.unseenSince.IsZero()
	})
	return len(l.entries) == 0
}

// overdue returns the servers that have not arrived within patience, and gives them as long again.
func (l *ledger) overdue(now time.Time, patience time.Duration) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var names []string
	for name, e := range l.entries {
		if !e.unseenSince.IsZero() && now.Sub(e.unseenSince) >= patience {
			names = append(names, name)
			l.entries[name] = entry{unseenSince: now}
		}
	}
	return names
}
