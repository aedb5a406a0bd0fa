package link

import (
	"sync"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

// maxKeys bounds what one peer can make us remember.
const maxKeys = 1_000_000

type keySet map[claim.ID]hold

type hold struct {
	attempt claim.ID
	sentAt  int64
}

// Keys is what one cluster last said that it holds, over any link. It outlasts outages and the links
// themselves: forgetting a key whose cluster cannot be asked would give it a second server.
type Keys struct {
	mu sync.RWMutex
	// set belongs to the stream that spoke last. It is nil until one has named every key.
	set keySet
}

// Holding returns the cluster's hold on a key, or nil.
func (k *Keys) Holding(key claim.ID) *peerv1.KeyHolding {
	k.mu.RLock()
	defer k.mu.RUnlock()
	held, ok := k.set[key]
	if !ok {
		return nil
	}
	return &peerv1.KeyHolding{Key: key.Bytes(), Attempt: held.attempt.Bytes(), SentAt: held.sentAt}
}

// Len counts the keys, and reports whether the cluster has ever named them.
func (k *Keys) Len() (count int, heard bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.set), k.set != nil
}

// apply changes a stream's own set, and adopts it if it is whole.
func (k *Keys) apply(set keySet, update *peerv1.Update, whole bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range update.GetKeysRemoved() {
		delete(set, claim.IDFrom(key))
	}
	for _, added := range update.GetKeysAdded() {
		if len(set) < maxKeys {
			set[claim.IDFrom(added.GetKey())] = hold{attempt: claim.IDFrom(added.GetAttempt()), sentAt: added.GetSentAt()}
		}
	}
	if whole {
		k.set = set
	}
}
