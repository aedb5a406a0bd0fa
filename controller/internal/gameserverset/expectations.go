package gameserverset

import (
	"maps"
	"math"
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

// expectations are the changes to a set's servers that the API server has and the cache has yet to show.
// A set scales only while none is pending, so a slow cache delays it but never misleads it.
type expectations struct {
	mu      sync.Mutex
	pending map[string]expectation
}

type expectation struct {
	// version is the least resourceVersion that the cache must show.
	version uint64
	// unseenSince is set for a server that the cache has never shown. Any other server that is absent has been deleted.
	unseenSince time.Time
}

// gone is a version that no server reaches, so only its absence meets the expectation.
const gone = math.MaxUint64

func (e *expectations) put(name string, want expectation) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pending == nil {
		e.pending = map[string]expectation{}
	}
	e.pending[name] = want
}

func (e *expectations) awaitArrival(name string, now time.Time) {
	e.put(name, expectation{unseenSince: now})
}

func (e *expectations) awaitVersion(name string, version uint64) {
	e.put(name, expectation{version: version})
}

func (e *expectations) drop(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pending, name)
}

// satisfiedBy drops the expectations that the cached servers meet, and reports whether none is left.
func (e *expectations) satisfiedBy(servers []*agonesv1.GameServer) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) == 0 {
		return true
	}
	shown := make(map[string]uint64, len(e.pending))
	for _, server := range servers {
		if _, awaited := e.pending[server.Name]; awaited {
			shown[server.Name] = ctrlutil.Version(server)
		}
	}
	maps.DeleteFunc(e.pending, func(name string, want expectation) bool {
		if version, present := shown[name]; present {
			return version >= want.version
		}
		return want.unseenSince.IsZero()
	})
	return len(e.pending) == 0
}

// overdue returns the servers that have not arrived within patience, and gives them as long again.
func (e *expectations) overdue(now time.Time, patience time.Duration) []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var names []string
	for name, want := range e.pending {
		if !want.unseenSince.IsZero() && now.Sub(want.unseenSince) >= patience {
			names = append(names, name)
			e.pending[name] = expectation{unseenSince: now}
		}
	}
	return names
}
