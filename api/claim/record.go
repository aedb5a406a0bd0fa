// Package claim defines the record that an allocation leaves on a GameServer.
// The claiming write stores it, so it costs nothing extra and survives any restart.
package claim

import (
	"encoding/json"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const (
	// Prefix starts Billet's own bookkeeping. It is refused in requests and stripped from replies.
	Prefix = "billet.dev/"
	// Annotation holds the Record as JSON.
	Annotation = Prefix + "claim"
	// FenceAnnotation is written only to change a server's resourceVersion, so that a claim in doubt can no longer succeed.
	FenceAnnotation = Prefix + "fence"

	version = 1
)

// Record says who claimed an Allocated server.
type Record struct {
	Version int `json:"v"`
	// LastAllocated is the last-allocated annotation written with the record. Any other value voids it.
	LastAllocated string `json:"at"`
	// Sealed means that somebody may have been told of the server, so it is never taken back.
	Sealed bool `json:"sealed,omitempty"`
	// ConfirmBy is when an unsealed server is shut down. Zero means never.
	ConfirmBy time.Time `json:"confirmBy,omitzero"`
	// AcknowledgeBy is until when replies wait for the game. On an unsealed record it also means that nobody has
	// been told of the server: it is cleared first, and an allocator or sidecar that does not know it drops it.
	AcknowledgeBy time.Time `json:"acknowledgeBy,omitzero"`
	// CollectBy is when such a server is taken back. Zero means never.
	CollectBy time.Time `json:"collectBy,omitzero"`
	// Entries are oldest first. Only the first can have claimed the server from Ready.
	Entries []Entry `json:"entries,omitempty"`
}

// stored is a Record whose joins are packed.
type stored struct {
	Record
	Joins []byte `json:"joins,omitempty"`
}

// Entry is one attempt that claimed or joined the server.
type Entry struct {
	Attempt ID `json:"attempt"`
	// Sender is the cluster that may take the attempt back. It is empty if nobody may: for a join, or once a
	// replay has told somebody of a server that still awaits confirmation.
	Sender string `json:"sender,omitempty"`
	// SentAt is in Unix milliseconds, on the sender's clock.
	SentAt  int64 `json:"sentAt,omitempty"`
	Key     ID    `json:"key,omitzero"`
	Request ID    `json:"request,omitzero"`
	// Joined means that the server was already Allocated.
	Joined bool `json:"-"`
}

// Read returns the record in a server's annotations, unless it is absent, unreadable or void.
func Read(state agonesv1.State, annotations map[string]string) (Record, bool) {
	var record stored
	text := annotations[Annotation]
	if state != agonesv1.StateAllocated || text == "" || json.Unmarshal([]byte(text), &record) != nil {
		return Record{}, false
	}
	if record.Version != version || record.LastAllocated != annotations[agonesv1.LastAllocatedAnnotation] {
		return Record{}, false
	}
	entries, ok := unpackJoins(record.Entries, record.Joins)
	if !ok {
		return Record{}, false
	}
	record.Entries = entries
	return record.Record, true
}

// Write stores the record in annotations, tied to the last-allocated value now there.
func (r Record) Write(annotations map[string]string) {
	r.Version, r.LastAllocated = version, annotations[agonesv1.LastAllocatedAnnotation]
	record := stored{Record: r}
	record.Entries = nil
	for _, entry := range r.Entries {
		if entry.Joined {
			record.Joins = packJoin(record.Joins, entry)
		} else {
			record.Entries = append(record.Entries, entry)
		}
	}
	text, _ := json.Marshal(record) // no field can fail to encode
	annotations[Annotation] = string(text)
}
