package ending

import peerv1 "github.com/billet-project/billet/api/billet/peer/v1"

// Continues reports whether two Allocated versions of a server may have the same match. Versions between them may have been missed.
// In doubt they do: joins and SDK Allocate move last-allocated, and Agones's allocator and sidecar void the claim record.
func Continues(earlier, later *peerv1.Lineage) bool {
	switch {
	case earlier.GetUid() != later.GetUid():
		return false
	case later.GetClaim() != 0:
		return later.GetClaim() == earlier.GetClaim()
	}
	// The sidecar removes a valid record only when the game has called Ready or Reserve.
	return !earlier.GetValidRecord() || later.GetHasRecord() || later.GetAllocatedAt() == earlier.GetAllocatedAt()
}
