package ledger

import (
	"iter"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

const (
	// maxUnread bounds the changes that wait for one reader.
	maxUnread = 20_000
	// partBytes keeps a large update from delaying heartbeats on a slow link.
	partBytes = 64 << 10
)

// Journal collects the changes that one reader has yet to take.
type Journal struct {
	changed chan struct{}
	unread  []*Match
	// replaceable has the places in unread of the changes that a later one may overwrite. Starts and ends never are.
	replaceable map[string]int
	overflowed  bool
}

// Opening is what a new Journal's changes follow on from. It needs no lock.
type Opening struct {
	ends    []*Match
	running Snapshot
}

// Open starts a Journal, which the caller must Close. The opening has the ends since a time.
func (l *Ledger) Open(since time.Time) (*Journal, Opening) {
	j := &Journal{changed: make(chan struct{}, 1), replaceable: map[string]int{}}
	l.journals[j] = struct{}{}
	return j, Opening{ends: l.history.since(since), running: l.Snapshot()}
}

// Close ends a Journal.
func (l *Ledger) Close(j *Journal) { delete(l.journals, j) }

func (l *Ledger) tell(m *Match, startsOrEnds bool) {
	for j := range l.journals {
		place, replaces := j.replaceable[m.Server.Name]
		switch {
		case len(j.unread) == maxUnread:
			j.unread, j.overflowed = nil, true
			l.Close(j)
		case startsOrEnds:
			delete(j.replaceable, m.Server.Name)
			j.unread = append(j.unread, m)
		case replaces:
			j.unread[place] = m
		default:
			j.replaceable[m.Server.Name] = len(j.unread)
			j.unread = append(j.unread, m)
		}
		select {
		case j.changed <- struct{}{}:
		default:
		}
	}
}

// Changed receives once after any number of changes.
func (j *Journal) Changed() <-chan struct{} { return j.changed }

// Take returns the changes since the last call, in order. It reports false if there were too many to keep.
func (j *Journal) Take() ([]*Match, bool) {
	taken := j.unread
	j.unread = nil
	clear(j.replaceable)
	return taken, !j.overflowed
}

// All gives the ends, oldest first, and then the running matches.
func (o Opening) All(yield func(*Match) bool) {
	for _, m := range o.ends {
		if !yield(m) {
			return
		}
	}
	o.running.ordered.Ascend(yield)
}

// Parts puts matches in their wire form, a message's worth at a time.
func Parts(matches iter.Seq[*Match]) iter.Seq[[]*peerv1.MatchState] {
	return func(yield func([]*peerv1.MatchState) bool) {
		var part []*peerv1.MatchState
		bytes := 0
		for m := range matches {
			if part, bytes = append(part, m.state()), bytes+m.size(); bytes >= partBytes {
				if !yield(part) {
					return
				}
				part, bytes = nil, 0
			}
		}
		if len(part) > 0 {
			yield(part)
		}
	}
}
