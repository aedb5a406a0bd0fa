package store

import (
	"errors"
	"fmt"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// These keep the players, beside the lists and annotations, inside what the API server stores for one object.
const (
	maxPlayers     = 10000
	maxPlayerBytes = 256 << 10
)

// Players returns the players, pending changes included. A server that tracks none has a capacity of 0.
// The IDs must not be changed.
func (s *Store) Players() agonesv1.PlayersStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.players()
}

// ConnectPlayer adds a player, and reports whether the player is new.
func (s *Store) ConnectPlayer(id string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	players := s.players()
	switch {
	case slices.Contains(players.IDs, id):
		return false, nil
	case id == "":
		return false, errors.New("invalid argument: playerID is empty; name the player")
	case players.Count >= players.Capacity:
		return false, fmt.Errorf("out of range: players are already at capacity (%d); "+
			"raise it with SetPlayerCapacity or spec.players.initialCapacity", players.Capacity)
	case players.Count >= maxPlayers:
		return false, fmt.Errorf("out of range: a server tracks at most %d players; disconnect one", maxPlayers)
	case sizeOf(players.IDs)+len(id) > maxPlayerBytes:
		return false, fmt.Errorf("out of range: playerID would bring the IDs over the limit of %d bytes; use shorter IDs", maxPlayerBytes)
	}
	s.setPlayers(players.Capacity, append(slices.Clip(players.IDs), id))
	return true, nil
}

// DisconnectPlayer removes a player, and reports whether the player was there.
func (s *Store) DisconnectPlayer(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	players := s.players()
	i := slices.Index(players.IDs, id)
	if i < 0 {
		return false
	}
	s.setPlayers(players.Capacity, slices.Concat(players.IDs[:i], players.IDs[i+1:]))
	return true
}

// SetPlayerCapacity removes nobody, even if more are connected.
func (s *Store) SetPlayerCapacity(capacity int64) error {
	if capacity < 0 {
		return fmt.Errorf("out of range: player capacity %d must be 0 or more", capacity)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setPlayers(capacity, s.players().IDs)
	return nil
}

// The methods below need s.mu.

func (s *Store) players() (players agonesv1.PlayersStatus) {
	if s.stored.Status.Players != nil {
		players = *s.stored.Status.Players
	}
	for _, c := range s.pending() {
		if c.players != nil {
			players = *c.players
		}
	}
	players.Count = int64(len(players.IDs)) // a local file may leave it out
	return players
}

func (s *Store) setPlayers(capacity int64, ids []string) {
	if ids == nil {
		ids = []string{} // a merge patch takes null as a removal
	}
	s.unsent.players = &agonesv1.PlayersStatus{Count: int64(len(ids)), Capacity: capacity, IDs: ids}
	s.submit()
}
