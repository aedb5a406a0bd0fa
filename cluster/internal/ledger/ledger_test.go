package ledger

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/index"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func keyOf(n int) claim.ID { return claim.ID{1, byte(n), byte(n >> 8)} }

// claimed is a match whose claim and key are both given by a number.
func claimed(server string, n int, players ...string) *Match {
	hidden := map[string]string{claim.Prefix + "x": "y"}
	m := &Match{
		Server:  index.NewServer(server, "node", hidden, nil, map[string]agonesv1.List{"p": {Values: players}}),
		Lineage: &peerv1.Lineage{Uid: server, Claim: uint64(n), AllocatedAt: int64(n), HasRecord: true, ValidRecord: true},
		Entries: []claim.Entry{{Key: keyOf(n), SentAt: int64(n)}},
	}
	m.Server.Allocated = true
	return m
}

func story(j *Journal) (lines []string) {
	changes, _ := j.Take()
	for _, m := range changes {
		line := fmt.Sprint(m.Lineage.GetClaim(), m.Server.Lists[0].Values)
		if m.end != nil {
			line += " " + m.end.GetReason().String()
		}
		lines = append(lines, line)
	}
	return lines
}

func TestJournalHasEveryStartAndEndAndTheLatestChange(t *testing.T) {
	l := New()
	j, _ := l.Open(noon)
	l.Put(claimed("a", 1), noon)
	l.Put(claimed("a", 1, "ann"), noon)
	l.Put(claimed("a", 1, "ann", "bob"), noon)
	l.Put(claimed("a", 2), noon) // it was never seen Ready
	assert.Equal(t, []string{"1 []", "1 [ann bob]", "1 [ann bob] BACK_TO_READY", "2 []"}, story(j))

	l.Put(claimed("a", 2), noon)
	l.EndGame("a", billetv1.MatchEnd_CRASHED, "", noon)
	l.Put(claimed("a", 2, "cy"), noon) // a write to the dead server
	l.End("a", billetv1.MatchEnd_DELETED, "", noon)
	assert.Equal(t, []string{"2 [] CRASHED"}, story(j))

	for n := range maxUnread + 1 {
		l.Put(claimed(fmt.Sprint(n), n+1), noon)
	}
	changes, whole := j.Take()
	assert.False(t, whole)
	assert.Empty(t, changes)
}

func TestHistoryIsBoundedAndSaysSo(t *testing.T) {
	l, began := New(), noon.Add(-24*time.Hour)
	find := func(n int, now time.Time) *peerv1.FindEndResponse {
		return l.FindEnd(&peerv1.FindEndRequest{Key: keyOf(n).Bytes()}, began, now)
	}
	assert.Equal(t, time.Minute, find(1, began.Add(time.Minute)).GetRemembered().AsDuration())
	for n := 1; n <= keptEnds+1; n++ {
		l.Put(claimed("a", n), noon)
		l.End("a", billetv1.MatchEnd_FINISHED, "", noon)
	}
	later := noon.Add(time.Second)
	assert.Nil(t, find(1, later).GetEnded())
	assert.Equal(t, time.Second, find(1, later).GetRemembered().AsDuration())
	assert.NotNil(t, find(2, later).GetEnded())
	assert.Nil(t, find(2, later.Add(keptFor)).GetEnded())
	assert.False(t, l.Prune(later.Add(keptFor)))
	assert.Empty(t, l.history.byKey)

	for n := 1; n <= 20; n++ {
		l.Put(claimed("a", n, strings.Repeat("x", 1<<20)), noon)
	}
	assert.Len(t, l.history.ends, keptBytes>>20-1)
}

func TestAPageIsOfOneMomentAndOfBoundedSize(t *testing.T) {
	l := New()
	for n, name := range []string{"c", "a", "b"} {
		l.Put(claimed(name, n+1, strings.Repeat("x", maxPageBytes/3)), noon)
	}
	snapshot := l.Snapshot()
	l.End("a", billetv1.MatchEnd_FINISHED, "", noon)
	page, err := snapshot.Page(t.Context(), &peerv1.PageMatchesRequest{Limit: 10})
	require.NoError(t, err)
	require.Len(t, page.GetMatches(), 2)
	assert.True(t, page.GetMore())
	assert.Equal(t, "a", page.GetMatches()[0].GetServerName())
	assert.Empty(t, page.GetMatches()[0].GetLabels())
}

func TestListAndWatchSelectAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word, small := rapid.SampledFrom([]string{"a", "b"}), rapid.Int64Range(0, 3)
		words := rapid.SliceOfNDistinct(word, 0, 2, rapid.ID)
		server := index.NewServer("s", "node", rapid.MapOf(word, word).Draw(t, "labels"),
			rapid.MapOf(word, rapid.Custom(func(t *rapid.T) agonesv1.Counter {
				return agonesv1.Counter{Count: small.Draw(t, "count"), Capacity: 3}
			})).Draw(t, "counters"),
			rapid.MapOf(word, rapid.Custom(func(t *rapid.T) agonesv1.List {
				return agonesv1.List{Values: words.Draw(t, "values"), Capacity: 3}
			})).Draw(t, "lists"))
		server.Allocated = true
		kinds := []*allocation.GameServerSelector{
			{MatchLabels: map[string]string{"a": word.Draw(t, "value")}},
			{MatchExpressions: []*allocation.LabelMatchExpressions{{
				Key: "a", Values: words.Draw(t, "set"), Operator: allocation.LabelMatchExpressions_Operator(small.Draw(t, "operator")),
			}}},
			{Counters: map[string]*allocation.CounterSelector{"a": {MinCount: small.Draw(t, "least"), MaxAvailable: small.Draw(t, "most")}}},
			{Lists: map[string]*allocation.ListSelector{"a": {ContainsValue: word.Draw(t, "member"), MinAvailable: small.Draw(t, "room")}}},
		}
		for one := range slices.Chunk(kinds, 1) {
			filter := index.NewFilter(one)
			assert.Equal(t, filter.Admits(server), filter.AdmitsMatch((&Match{Server: server}).public()), "%v", one)
		}
	})
}
