// Package ledger keeps one namespace's running matches in order, and those that ended lately. Its caller supplies the
// time and does the locking. What takes long is done on a Snapshot, which needs no lock.
package ledger

import (
	"context"
	"time"

	"github.com/google/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/internal/ending"
)

const (
	// maxPageBytes bounds a page, unless its first match is larger.
	maxPageBytes = 1 << 20
	// maxMessage is in characters. A container may leave 4 KiB of last words.
	maxMessage = 500
)

// Ledger is one namespace's matches.
type Ledger struct {
	running map[string]*Match
	ordered *btree.BTreeG[*Match]
	// over has the matches that have ended on servers that still say Allocated, as they do while no controller runs.
	over     map[string]*peerv1.Lineage
	history  history
	journals map[*Journal]struct{}
}

// New returns an empty Ledger.
func New() *Ledger {
	return &Ledger{
		running: map[string]*Match{}, ordered: btree.NewG(16, byName), over: map[string]*peerv1.Lineage{},
		journals: map[*Journal]struct{}{},
	}
}

// Running returns the match on a server, or nil.
func (l *Ledger) Running(server string) *Match { return l.running[server] }

// IsOver reports whether a server's match has ended, though the server still says Allocated.
func (l *Ledger) IsOver(server string) bool { return l.over[server] != nil }

// Put takes in an Allocated server. If that has another match than before, the earlier one ends.
func (l *Ledger) Put(m *Match, now time.Time) {
	name := m.Server.Name
	if over := l.over[name]; over != nil && ending.Continues(over, m.Lineage) {
		l.over[name] = m.Lineage
		return
	}
	delete(l.over, name)
	switch before := l.running[name]; {
	case before == nil:
	case ending.Continues(before.Lineage, m.Lineage):
		l.Continue(m)
		return
	case before.Lineage.GetUid() == m.Lineage.GetUid():
		l.End(name, billetv1.MatchEnd_BACK_TO_READY, "its server has begun another match", now)
	default:
		l.End(name, billetv1.MatchEnd_REASON_UNSPECIFIED, "another GameServer has taken its name", now)
	}
	l.store(m)
	l.tell(m, true)
}

// Continue takes in a later version of a running match, whatever its lineage.
func (l *Ledger) Continue(m *Match) {
	before := l.running[m.Server.Name]
	if m.Started = before.Started; m.Entries == nil {
		m.Entries = before.Entries
	}
	l.store(m)
	if len(l.journals) > 0 && !m.looksLike(before) {
		l.tell(m, false)
	}
}

func (l *Ledger) store(m *Match) {
	l.running[m.Server.Name] = m
	l.ordered.ReplaceOrInsert(m)
}

// End takes in a server that is no longer Allocated, and ends its match if it has one.
func (l *Ledger) End(server string, reason billetv1.MatchEnd_Reason, message string, now time.Time) {
	delete(l.over, server)
	m := l.running[server]
	if m == nil {
		return
	}
	delete(l.running, server)
	l.ordered.Delete(m)
	if runes := []rune(message); len(runes) > maxMessage {
		message = string(runes[:maxMessage]) + "…"
	}
	ended := *m
	ended.end = &billetv1.MatchEnd{Reason: reason, Message: message, EndedAt: timestamppb.New(now)}
	l.history.add(&ended, now)
	l.tell(&ended, true)
}

// EndGame ends the match of a server that still says Allocated.
func (l *Ledger) EndGame(server string, reason billetv1.MatchEnd_Reason, message string, now time.Time) {
	if m := l.running[server]; m != nil {
		l.End(server, reason, message, now)
		l.over[server] = m.Lineage
	}
}

// Prune forgets old ends, and reports whether anything is left.
func (l *Ledger) Prune(now time.Time) (inUse bool) {
	l.history.prune(now)
	return len(l.running)+len(l.over)+len(l.history.ends)+len(l.journals) > 0
}

// Snapshot is the matches that ran at one moment.
type Snapshot struct{ ordered *btree.BTreeG[*Match] }

// Snapshot takes constant time: the tree's nodes are copied as they are next written.
func (l *Ledger) Snapshot() Snapshot { return Snapshot{l.ordered.Clone()} }

// Page returns the first matches that meet a request. It stops at the one after them.
func (s Snapshot) Page(ctx context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	page, filter, bytes := &peerv1.PageMatchesResponse{}, index.NewFilter(request.GetSelectors()), 0
	s.ordered.AscendGreaterOrEqual(named(request.GetFrom()), func(m *Match) bool {
		if !filter.Admits(m.Server) {
			return ctx.Err() == nil
		}
		bytes += m.size()
		if page.More = len(page.Matches) > 0 && (len(page.Matches) >= int(request.GetLimit()) || bytes > maxPageBytes); !page.More {
			page.Matches = append(page.Matches, m.public())
		}
		return !page.More
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return page, nil
}
