package claim

import (
	"encoding/binary"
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

// Every write to a shared server carries its whole record, and costs the API server in proportion.
// So a join is stored in binary: a tag, the attempt and, if keyed, the key, the request and 48 bits of SentAt.
const (
	tagUnkeyed, unkeyedSize = 0, 1 + 16
	tagKeyed, keyedSize     = 1, unkeyedSize + 16 + 16 + 6
)

func packJoin(packed []byte, join Entry) []byte {
	if join.Key == (ID{}) {
		return append(append(packed, tagUnkeyed), join.Attempt[:]...)
	}
	packed = append(append(packed, tagKeyed), join.Attempt[:]...)
	packed = append(append(packed, join.Key[:]...), join.Request[:]...)
	packed = binary.BigEndian.AppendUint16(packed, uint16(join.SentAt>>32))
	return binary.BigEndian.AppendUint32(packed, uint32(join.SentAt))
}

func unpackJoins(entries []Entry, packed []byte) ([]Entry, bool) {
	entries = slices.Grow(entries, len(packed)/keyedSize)
	for len(packed) > 0 {
		switch {
		case packed[0] == tagUnkeyed && len(packed) >= unkeyedSize:
			entries = append(entries, Entry{Attempt: ID(packed[1:]), Joined: true})
			packed = packed[unkeyedSize:]
		case packed[0] == tagKeyed && len(packed) >= keyedSize:
			sentAt := int64(binary.BigEndian.Uint16(packed[49:]))<<32 | int64(binary.BigEndian.Uint32(packed[51:]))
			entries = append(entries, Entry{Attempt: ID(packed[1:]), Key: ID(packed[17:]), Request: ID(packed[33:]), SentAt: sentAt, Joined: true})
			packed = packed[keyedSize:]
		default:
			return nil, false
		}
	}
	return entries, true
}
