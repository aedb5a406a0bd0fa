// Package admission decides which requests a busy allocator holds, and in what order they start.
// However much one namespace or caller asks for, there is room for the next.
package admission

import "sync"

// bytesPerPlace is the size of request that takes about as much memory, once decoded, as the call that carries it.
const bytesPerPlace = 8 << 10

// Client is whom a request is for.
type Client struct {
	Namespace string
	Caller    string
	// OnBehalfOf tells apart the clients of a caller that is another region.
	OnBehalfOf uint64
}

// Shares bounds the requests held in memory. A namespace may take three quarters of the places that the others have left, and
// a client three quarters of what the others have left of its namespace's. A caller has the same bound as a namespace, over all
// of them. Whoever is past these may still have a little of what is free. So nobody need be evicted, and clients that all want
// more end up with equal parts.
type Shares struct {
	places int

	mu         sync.Mutex
	used       int
	namespaces map[string]int
	callers    map[string]int
	clients    map[Client]int
}

// NewShares has room for this many small requests.
func NewShares(places int) *Shares {
	return &Shares{places: places, namespaces: map[string]int{}, callers: map[string]int{}, clients: map[Client]int{}}
}

// Share is the room that one request holds.
type Share struct {
	shares *Shares
	client Client
	places int
}

// Take finds room for a request of this many bytes, or reports that its client has had its share.
func (s *Shares) Take(client Client, bytes int) (Share, bool) {
	share := Share{shares: s, client: client, places: 1 + bytes/bytesPerPlace}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.clients[client]
	alone, first := s.used == 0, own == 0 && s.used+share.places <= s.places
	if !alone && !first && own+share.places > s.allowance(client, own) {
		return Share{}, false
	}
	s.add(client, share.places)
	return share, true
}

// allowance is the most places that a client may hold, as things stand.
func (s *Shares) allowance(client Client, own int) int {
	free := s.places - s.used
	leftTo := func(group int) int { return 3*(free+group)/4 - (group - own) }
	inNamespace, asCaller := 3*leftTo(s.namespaces[client.Namespace])/4, leftTo(s.callers[client.Caller])
	return max(min(inNamespace, asCaller), (free+own)/32)
}

// Release gives the room back. Call it once.
func (s Share) Release() {
	s.shares.mu.Lock()
	defer s.shares.mu.Unlock()
	s.shares.add(s.client, -s.places)
}

func (s *Shares) add(client Client, places int) {
	s.used += places
	count(s.namespaces, client.Namespace, places)
	count(s.callers, client.Caller, places)
	count(s.clients, client, places)
}

func count[Key comparable](held map[Key]int, key Key, places int) {
	if held[key] += places; held[key] == 0 {
		delete(held, key)
	}
}
