package cluster

import (
	"slices"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/keys"
)

var (
	noCapacity      = &peerv1.Capacity{}
	unknownCapacity = &peerv1.Capacity{Truncated: true}
)

// Capacity returns what a namespace can offer, which must not be changed. It is never nil, and
// is the same pointer until a server on offer changes. Before the pool has synced, anything may match.
func (p *Pool) Capacity(namespace string) *peerv1.Capacity {
	if !closed(p.synced) {
		return unknownCapacity
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[namespace]; n != nil && len(n.usable) > 0 {
		return n.summary.Capacity()
	}
	return noCapacity
}

// Subscription follows one namespace's capacity and keys.
type Subscription struct {
	pool      *Pool
	namespace string
	changed   chan struct{}
	// unread has the keys that changed since Keys was called, each with whether it was held then.
	// It is nil before the first call. The pool's lock guards it.
	unread map[claim.ID]bool
}

// Subscribe starts following a namespace. The caller must Close the subscription.
func (p *Pool) Subscribe(namespace string) *Subscription {
	s := &Subscription{pool: p, namespace: namespace, changed: make(chan struct{}, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.subscriptions[namespace] = append(p.subscriptions[namespace], s)
	return s
}

func (p *Pool) notify(namespace string) {
	for _, s := range p.subscriptions[namespace] {
		s.signal()
	}
}

func (s *Subscription) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Subscription) keyChanged(key claim.ID, was, is bool) {
	s.signal()
	if s.unread == nil {
		return
	}
	if atLastRead, ok := s.unread[key]; ok {
		was = atLastRead
	}
	// A key that came and went unseen is forgotten, which bounds what an idle reader costs.
	if was || is {
		s.unread[key] = was
	} else {
		delete(s.unread, key)
	}
}

// Changed receives once after any number of changes in capacity or keys.
func (s *Subscription) Changed() <-chan struct{} { return s.changed }

// Keys returns every key held on the first call, and after that the changes since the last.
// A key is added again when another attempt comes to hold it.
func (s *Subscription) Keys() (added []*peerv1.KeyHolding, removed [][]byte) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	var held keys.Table[heldServer]
	if n := s.pool.namespaces[s.namespace]; n != nil {
		held = n.keys
	}
	if s.unread == nil {
		for key, holders := range held {
			added = append(added, holders[0].Proto(key))
		}
	}
	for key := range s.unread {
		if holders := held[key]; holders != nil {
			added = append(added, holders[0].Proto(key))
		} else {
			removed = append(removed, key.Bytes())
		}
	}
	s.unread = map[claim.ID]bool{}
	return added, removed
}

// Close ends the subscription. It does not close Changed.
func (s *Subscription) Close() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	all := s.pool.subscriptions
	all[s.namespace] = slices.DeleteFunc(all[s.namespace], func(other *Subscription) bool { return other == s })
	if len(all[s.namespace]) == 0 {
		delete(all, s.namespace)
	}
}
