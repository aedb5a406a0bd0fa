package peers

import (
	"sync"
	"sync/atomic"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/keys"
)

// maxKeys bounds what one peer can make us remember.
const maxKeys = 1_000_000

// keyTable is the keys that one stream has told of.
type keyTable struct {
	mu sync.RWMutex
	// held needs no place for its holders: all are in one cluster.
	held keys.Table[struct{}]
}

func newKeyTable() *keyTable { return &keyTable{held: keys.Table[struct{}]{}} }

func (t *keyTable) apply(update *peerv1.Update) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range update.GetKeysRemoved() {
		delete(t.held, claim.IDFrom(key))
	}
	for _, added := range update.GetKeysAdded() {
		if len(t.held) < maxKeys {
			t.held.Set(claim.IDFrom(added.GetKey()), keys.Holder[struct{}]{Hold: keys.HoldFrom(added)})
		}
	}
}

func (t *keyTable) len() int {
	if t == nil {
		return 0
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.held)
}

// Keys is what one cluster last said that it holds, over any connection. It outlasts outages and the
// connections themselves: forgetting a key whose cluster cannot be asked would give it a second server.
type Keys struct {
	// table belongs to the stream that spoke last. It is nil until one has named every key.
	table atomic.Pointer[keyTable]
}

func (k *Keys) hold(key claim.ID) (keys.Hold, bool) {
	table := k.table.Load()
	if table == nil {
		return keys.Hold{}, false
	}
	table.mu.RLock()
	defer table.mu.RUnlock()
	holder, held := table.held.Latest(key)
	return holder.Hold, held
}

// count also reports whether the cluster has ever named its keys.
func (k *Keys) count() (count int, heard bool) {
	table := k.table.Load()
	return table.len(), table != nil
}
