package ledger

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/index"
)

// Match is one match at one moment. It never changes once a Ledger has it.
type Match struct {
	Server  *index.Server
	Lineage *peerv1.Lineage
	Started time.Time
	// Entries are those of its latest valid claim record.
	Entries []claim.Entry
	// end is nil while it runs.
	end *billetv1.MatchEnd
}

func byName(a, b *Match) bool { return a.Server.Name < b.Server.Name }

func named(name string) *Match { return &Match{Server: &index.Server{Name: name}} }

// looksLike reports whether a watcher would learn nothing from the other.
func (m *Match) looksLike(other *Match) bool {
	a, b := m.Server, other.Server
	sameList := func(a, b index.List) bool {
		return a.Key == b.Key && a.Capacity == b.Capacity && slices.Equal(a.Values, b.Values)
	}
	return slices.Equal(a.Labels, b.Labels) && slices.Equal(a.Counters, b.Counters) && slices.EqualFunc(a.Lists, b.Lists, sameList) &&
		proto.Equal(m.Lineage, other.Lineage)
}

// size is about how many bytes the match takes, in memory or in a message.
func (m *Match) size() int {
	const fixed, perItem, perValue, perEntry = 400, 48, 16, 96
	size := fixed + len(m.Server.Name) + len(m.end.GetMessage()) + perEntry*len(m.Entries)
	for _, label := range m.Server.Labels {
		size += perValue + len(label.Key()) + len(label.Value())
	}
	for _, counter := range m.Server.Counters {
		size += perItem + len(counter.Key)
	}
	for _, list := range m.Server.Lists {
		size += perItem + len(list.Key)
		for _, value := range list.Values {
			size += perValue + len(value)
		}
	}
	return size
}

// public is what any caller may see: no address, Node or bookkeeping.
func (m *Match) public() *billetv1.Match {
	shown := &billetv1.Match{
		ServerName: m.Server.Name, Fleet: m.Server.Fleet(), StartedAt: timestamppb.New(m.Started),
		Labels: make(map[string]string, len(m.Server.Labels)), Counters: m.Server.CounterStatuses(), Lists: m.Server.ListStatuses(),
	}
	if claimed := m.Lineage.GetClaim(); claimed != 0 {
		shown.Id = strconv.FormatUint(claimed, 36)
	}
	for _, label := range m.Server.Labels {
		if !strings.HasPrefix(label.Key(), claim.Prefix) {
			shown.Labels[label.Key()] = label.Value()
		}
	}
	return shown
}

func (m *Match) state() *peerv1.MatchState {
	return &peerv1.MatchState{Match: m.public(), Lineage: m.Lineage, End: m.end}
}
