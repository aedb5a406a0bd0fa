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

// Shares bounds the requests held in memory. A namespace may take three quarters of the places that the others
// have left, and a caller three quarters of what the others have left of its namespace's. So nobody need be evicted,
// and clients that all want more end up with equal parts.
type Shares struct {
	places int

	mu         sync.Mutex
	used       int
	namespaces map[string]int
	clients    map[Client]int
}

// NewShares has room for this many small requests.
func NewShares(places int) *Shares {
	return &Shares{places: places, namespaces: map[string]int{}, clients: map[Client]int{}}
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
	inNamespace, own := s.namespaces[client.Namespace], s.clients[client]
	forNamespace := threeQuarters(s.places - (s.used - inNamespace))
	forCaller := threeQuarters(forNamespace - (inNamespace - own))
	if own+share.places > forCaller && s.used > 0 {
		return Share{}, false
	}
	s.add(client, share.places)
	return share, true
}

// threeQuarters rounds down, but lets the last place be used.
func threeQuarters(places int) int { return max(3*places/4, min(places, 1)) }

// Release gives the room back. Call it once.
func (s Share) Release() {
	s.shares.mu.Lock()
	defer s.shares.mu.Unlock()
	s.shares.add(s.client, -s.places)
}

func (s *Shares) add(client Client, places int) {
	s.used += places
	if s.namespaces[client.Namespace] += places; s.namespaces[client.Namespace] == 0 {
		delete(s.namespaces, client.Namespace)
	}
	if s.clients[client] += places; s.clients[client] == 0 {
		delete(s.clients, client)
	}
}
