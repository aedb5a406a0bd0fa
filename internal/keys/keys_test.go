package keys

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/billet-project/billet/api/claim"
)

func holder(where string, attempt byte, sentAt int64) Holder[string] {
	return Holder[string]{Hold: Hold{Attempt: claim.ID{attempt}, SentAt: sentAt}, Where: where}
}

func TestDigestsNeverChange(t *testing.T) {
	assert.Equal(t, "Tc6IpMftBjenfieFWVa2yQ", Digest("default", "match-1").String())
	assert.NotEqual(t, Digest("a", "k"), Digest("b", "k"), "keys are scoped by namespace")
}

func TestEqualHoldsAreOrderedByTheTieBreak(t *testing.T) {
	want := []Holder[string]{holder("z", 1, 20), holder("y", 2, 10), holder("a", 1, 10), holder("b", 1, 10)}
	rapid.Check(t, func(t *rapid.T) {
		table, key := Table[string]{}, claim.ID{1}
		for _, h := range rapid.Permutation(want).Draw(t, "order") {
			table.AddFunc(key, h, strings.Compare)
		}
		require.Equal(t, want, table[key])
	})
}

func TestCurrent(t *testing.T) {
	early, late, tied := holder("eu", 1, 10), holder("us", 2, 20), holder("asia", 3, 20)
	hidden := late
	hidden.Attempt = HideAttempt(late.Attempt)
	type holders = []Holder[string]
	for name, tc := range map[string]struct {
		in, want  holders
		abandoned []claim.ID
	}{
		"the latest wins":                  {in: holders{early, late}, want: holders{late, early}},
		"a tie goes to the higher id":      {in: holders{late, tied}, want: holders{tied, late}},
		"an attempt counts once":           {in: holders{late, early, hidden, late}, want: holders{late, early}},
		"an abandoned one does not count":  {in: holders{early, late}, abandoned: []claim.ID{late.Attempt}, want: holders{early}},
		"not under its hidden name either": {in: holders{early, hidden}, abandoned: []claim.ID{late.Attempt}, want: holders{early}},
	} {
		assert.Equal(t, tc.want, Current(tc.in, tc.abandoned), name)
	}
}

func TestTheWinnerDoesNotDependOnTheOrderOfNews(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []Holder[string]
		for i, sentAt := range rapid.SliceOfN(rapid.Int64Range(0, 3), 1, 6).Draw(t, "sent") {
			all = append(all, holder("", byte(i), sentAt))
		}
		table := Table[string]{}
		for _, h := range rapid.Permutation(all).Draw(t, "order") {
			table.Add(claim.ID{}, h)
		}
		require.Equal(t, Current(all, nil), table[claim.ID{}])
		table.Remove(claim.ID{}, func(Holder[string]) bool { return true })
		require.Empty(t, table)
	})
}

func TestRecentKeepsAKeyForOneToTwoGenerations(t *testing.T) {
	var recent Recent[string]
	key, began := claim.ID{9}, time.Unix(1000, 0)
	knownAfter := func(d time.Duration) bool {
		_, known := recent.Recall(key, began.Add(d))
		return known
	}
	recent.Remember(key, holder("eu", 1, 10), began)
	recent.Forget(key, "us")
	assert.True(t, knownAfter(generationTime+time.Second))
	assert.False(t, knownAfter(2*generationTime+time.Second))

	recent.Remember(key, holder("eu", 1, 10), began.Add(time.Hour))
	recent.Forget(key, "eu")
	assert.False(t, knownAfter(time.Hour))
}

func TestOneRequestAtATimeUsesAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks[string]
		unlock, err := locks.Lock(t.Context(), "match")
		require.NoError(t, err)
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = locks.Lock(impatient, "match")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.AfterFunc(time.Second, unlock)
		for _, key := range []string{"another", "match"} {
			unlock, err := locks.Lock(t.Context(), key)
			require.NoError(t, err)
			unlock()
		}
		assert.Zero(t, locks.Len())
	})
}
