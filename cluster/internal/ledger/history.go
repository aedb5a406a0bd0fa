package ledger

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

// The limits that docs/limits.md states, for each namespace.
const (
	keptFor   = time.Hour
	keptEnds  = 10_000
	keptBytes = 16 << 20
)

// history is the latest ends.
type history struct {
	// ends are oldest first.
	ends  []*Match
	bytes int
	byKey map[claim.ID][]*Match
	// forgotten is when the latest end that was dropped took place.
	forgotten time.Time
}

func (m *Match) endedAt() time.Time { return m.end.GetEndedAt().AsTime() }

func (h *history) add(m *Match, now time.Time) {
	if h.byKey == nil {
		h.byKey = map[claim.ID][]*Match{}
	}
	h.ends, h.bytes = append(h.ends, m), h.bytes+m.size()
	for _, entry := range m.Entries {
		if entry.Key != (claim.ID{}) {
			h.byKey[entry.Key] = append(h.byKey[entry.Key], m)
		}
	}
	h.prune(now)
}

func (h *history) prune(now time.Time) {
	for len(h.ends) > 0 && (len(h.ends) > keptEnds || h.bytes > keptBytes || now.Sub(h.ends[0].endedAt()) > keptFor) {
		oldest := h.ends[0]
		h.ends[0], h.ends = nil, h.ends[1:]
		h.bytes, h.forgotten = h.bytes-oldest.size(), oldest.endedAt()
		for _, entry := range oldest.Entries {
			// The oldest of all is also the first of each of its keys.
			if ends := h.byKey[entry.Key]; len(ends) > 1 {
				ends[0], h.byKey[entry.Key] = nil, ends[1:]
			} else {
				delete(h.byKey, entry.Key)
			}
		}
	}
}

func (h *history) since(t time.Time) []*Match {
	first := len(h.ends)
	for first > 0 && !h.ends[first-1].endedAt().Before(t) {
		first--
	}
	return slices.Clone(h.ends[first:])
}

// FindEnd says how the match that a key asked for last has ended. began is when the caller started to follow the servers.
func (l *Ledger) FindEnd(request *peerv1.FindEndRequest, began, now time.Time) *peerv1.FindEndResponse {
	l.history.prune(now)
	found := &peerv1.FindEndResponse{Remembered: durationpb.New(min(keptFor, now.Sub(began), now.Sub(l.history.forgotten)))}
	key := claim.IDFrom(request.GetKey())
	for _, m := range l.history.byKey[key] {
		if name := request.GetServerName(); name != "" && name != m.Server.Name {
			continue
		}
		for _, entry := range m.Entries {
			if entry.Key == key && entry.SentAt >= found.GetSentAt() {
				found.Ended, found.SentAt = &billetv1.EndedMatch{ServerName: m.Server.Name, End: m.end}, entry.SentAt
			}
		}
	}
	return found
}
