package keys

import (
	"bytes"
	"cmp"
	"slices"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

// Hold is an attempt that claimed a server for a key.
type Hold struct {
	Attempt claim.ID
	// SentAt is in Unix milliseconds, on the sender's clock.
	SentAt int64
}

// HoldFrom converts a hold's wire form.
func HoldFrom(holding *peerv1.KeyHolding) Hold {
	return Hold{Attempt: claim.IDFrom(holding.GetAttempt()), SentAt: holding.GetSentAt()}
}

// Proto returns the hold's wire form.
func (h Hold) Proto(key claim.ID) *peerv1.KeyHolding {
	return &peerv1.KeyHolding{Key: key.Bytes(), Attempt: h.Attempt.Bytes(), SentAt: h.SentAt}
}

// Holder is a hold and where it is: on a server, or in a cluster.
type Holder[Where any] struct {
	Hold
	Where Where
}

// LatestFirst sorts a key's holders in place, so that the first wins. Ties break the same way in every process.
func LatestFirst[Where any](holders []Holder[Where]) {
	slices.SortStableFunc(holders, func(a, b Holder[Where]) int {
		return cmp.Or(cmp.Compare(b.SentAt, a.SentAt), bytes.Compare(b.Attempt[:], a.Attempt[:]))
	})
}

// Current returns the holders that count, latest first: each attempt once, and none that its sender abandoned.
func Current[Where any](holders []Holder[Where], abandoned []claim.ID) []Holder[Where] {
	var current []Holder[Where]
	for _, holder := range holders {
		same := func(attempt claim.ID) bool { return SameAttempt(attempt, holder.Attempt) }
		listed := slices.ContainsFunc(current, func(other Holder[Where]) bool { return same(other.Attempt) })
		if !listed && !slices.ContainsFunc(abandoned, same) {
			current = append(current, holder)
		}
	}
	LatestFirst(current)
	return current
}

// Table lists the holders of each key, latest first. It is not safe for concurrent use.
type Table[Where any] map[claim.ID][]Holder[Where]

// Add gives a key one more holder.
func (t Table[Where]) Add(key claim.ID, holder Holder[Where]) {
	t[key] = append(t[key], holder)
	LatestFirst(t[key])
}

// AddFunc is Add for holders that may have equal holds. tieBreak orders those, whichever was added first.
func (t Table[Where]) AddFunc(key claim.ID, holder Holder[Where], tieBreak func(a, b Where) int) {
	t[key] = append(t[key], holder)
	slices.SortFunc(t[key], func(a, b Holder[Where]) int { return tieBreak(a.Where, b.Where) })
	LatestFirst(t[key])
}

// Set makes this the key's only holder.
func (t Table[Where]) Set(key claim.ID, holder Holder[Where]) { t[key] = []Holder[Where]{holder} }

// Remove drops those of a key's holders that are gone.
func (t Table[Where]) Remove(key claim.ID, gone func(Holder[Where]) bool) {
	if rest := slices.DeleteFunc(t[key], gone); len(rest) > 0 {
		t[key] = rest
	} else {
		delete(t, key)
	}
}

// Latest returns the holder that wins, if the key has any.
func (t Table[Where]) Latest(key claim.ID) (Holder[Where], bool) {
	if holders := t[key]; len(holders) > 0 {
		return holders[0], true
	}
	return Holder[Where]{}, false
}
