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
	Entries   []Entry   `json:"entries"`
}

// Entry is one attempt that claimed or joined the server.
type Entry struct {
	Attempt ID     `json:"attempt"`
	Sender  string `json:"sender,omitempty"`
	// SentAt is in Unix milliseconds, on the sender's clock.
	SentAt  int64 `json:"sentAt,omitempty"`
	Key     ID    `json:"key,omitzero"`
	Request ID    `json:"request,omitzero"`
	// Joined means that the server was already Allocated.
	Joined bool `json:"joined,omitempty"`
}

// Read returns the record in a server's annotations, unless it is absent, unreadable or void.
func Read(state agonesv1.State, annotations map[string]string) (Record, bool) {
	var record Record
	text := annotations[Annotation]
	if state != agonesv1.StateAllocated || text == "" || json.Unmarshal([]byte(text), &record) != nil {
		return Record{}, false
	}
	if record.Version != version || record.LastAllocated != annotations[agonesv1.LastAllocatedAnnotation] {
		return Record{}, false
	}
	return record, true
}

// Write stores the record in annotations, tied to the last-allocated value now there.
func (r Record) Write(annotations map[string]string) {
	r.Version, r.LastAllocated = version, annotations[agonesv1.LastAllocatedAnnotation]
	text, _ := json.Marshal(r) // no field can fail to encode
	annotations[Annotation] = string(text)
}
