package peers

import (
	"sync"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/keys"
)

// maxKeys bounds what one peer can make us remember.
const maxKeys = 1_000_000

// keyTable needs no place for its holders: all are in one cluster.
type keyTable = keys.Table[struct{}]

// Keys is what one cluster last said that it holds, over any connection. It outlasts outages and the
// connections themselves: forgetting a key whose cluster cannot be asked would give it a second server.
type Keys struct {
	mu sync.RWMutex
	// table belongs to the stream that spoke last. It is nil until one has named every key.
	table keyTable
}

func (k *Keys) hold(key claim.ID) (keys.Hold, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	holder, held := k.table.Latest(key)
	return holder.Hold, held
}

// count also reports whether the cluster has ever named its keys.
func (k *Keys) count() (count int, heard bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.table), k.table != nil
}

// apply changes a stream's own table, and adopts it if it is whole.
func (k *Keys) apply(table keyTable, update *peerv1.Update, whole bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range update.GetKeysRemoved() {
		delete(table, claim.IDFrom(key))
	}
	for _, added := range update.GetKeysAdded() {
		if len(table) < maxKeys {
			table.Set(claim.IDFrom(added.GetKey()), keys.Holder[struct{}]{Hold: keys.HoldFrom(added)})
		}
	}
	if whole {
		k.table = table
	}
}
