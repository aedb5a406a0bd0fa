// Package gameservers finds the GameServers that need a person: those long Allocated, and those held by finalizers.
package gameservers

import (
	"slices"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

// UnusuallyLong is also the allocator's default for --long-allocated.
const UnusuallyLong = 6 * time.Hour

// Allocated is a server with a match.
type Allocated struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Fleet     string `json:"fleet,omitempty"`
	Node      string `json:"node,omitempty"`
	// Since is its last allocation or join or, if that is not recorded, its creation.
	Since time.Time `json:"since"`
	// Claim is nil if the server has no valid record: Agones or the game itself allocated it.
	Claim *Claim `json:"claim,omitempty"`
}

// Claim is what a server's record says.
type Claim struct {
	// By is the region whose allocator sent the first claim on record.
	By        string    `json:"by"`
	Keyed     bool      `json:"keyed"`
	Sealed    bool      `json:"sealed"`
	Shared    bool      `json:"shared"`
	ConfirmBy time.Time `json:"confirmBy,omitzero"`
}

// AllocatedBefore returns the servers whose last allocation was before a time, oldest first.
func AllocatedBefore(all []agonesv1.GameServer, before time.Time) []Allocated {
	found := []Allocated{}
	for _, server := range all {
		since, err := time.Parse(time.RFC3339Nano, server.Annotations[agonesv1.LastAllocatedAnnotation])
		if err != nil {
			since = server.CreationTimestamp.Time
		}
		if server.Status.State != agonesv1.StateAllocated || since.After(before) {
			continue
		}
		a := Allocated{
			Namespace: server.Namespace, Name: server.Name, Fleet: server.Labels[agonesv1.FleetLabel], Node: server.Status.NodeName, Since: since,
		}
		if record, ok := claim.Read(server.Status.State, server.Annotations); ok {
			a.Claim = &Claim{Sealed: record.Sealed, Shared: record.Shared(), ConfirmBy: record.ConfirmBy}
			if len(record.Entries) > 0 {
				a.Claim.By, a.Claim.Keyed = claimant(record.Entries[0].Sender), record.Entries[0].Key != claim.ID{}
			}
		}
		found = append(found, a)
	}
	slices.SortStableFunc(found, func(a, b Allocated) int { return a.Since.Compare(b.Since) })
	return found
}

// claimant shortens a peer's "certificate/cluster" when the two names agree.
func claimant(sender string) string {
	if certificate, cluster, _ := strings.Cut(sender, "/"); certificate == cluster {
		return cluster
	}
	return sender
}
