package claim

import (
	"slices"
	"time"
)

// A shared server's record is bounded. The first claim's entry always stays.
const (
	// MaxJoinKeys is how many keyed joins a record keeps, and so the most that one write may add.
	MaxJoinKeys = 256
	// JoinKeyRetention is how long a join's key is kept at least, unless MaxJoinKeys later ones push it out.
	JoinKeyRetention = 15 * time.Minute

	// Joins without a key only tell a writer that its write took effect, so few are kept.
	maxUnkeyedJoins = 32
)

// Add returns the record after one write that serves these attempts. Only a lone claim of a
// Ready server is left unsealed.
func (r Record) Add(now time.Time, entries ...Entry) Record {
	all := slices.Concat(r.Entries, entries)
	oldest := now.Add(-JoinKeyRetention).UnixMilli()
	kept := make([]Entry, 0, len(all))
	keyed, unkeyed := 0, 0
	for i, entry := range slices.Backward(all) {
		switch {
		case !entry.Joined:
		case entry.Key == (ID{}):
			if unkeyed++; unkeyed > maxUnkeyedJoins {
				continue
			}
			entry = Entry{Attempt: entry.Attempt, Joined: true}
		default:
			if keyed++; keyed > MaxJoinKeys || (i < len(r.Entries) && entry.SentAt < oldest) {
				continue
			}
		}
		kept = append(kept, entry)
	}
	slices.Reverse(kept)
	r.Entries = kept
	r.Sealed = r.Sealed || r.Shared()
	return r
}

// Shared reports whether anybody has joined the server.
func (r Record) Shared() bool {
	return slices.ContainsFunc(r.Entries, func(e Entry) bool { return e.Joined })
}

// Find returns an attempt's entry.
func (r Record) Find(attempt ID) (Entry, bool) {
	for _, entry := range r.Entries {
		if entry.Attempt == attempt {
			return entry, true
		}
	}
	return Entry{}, false
}
