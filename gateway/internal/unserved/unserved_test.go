package unserved

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestAMinuteOfOneNamespaceIsCounted(t *testing.T) {
	var tally Tally
	start := time.Unix(1000, 0)
	tally.Record("games", Ending{Failed: true, Reason: billetv1.Failure_NO_POLICY}, start)
	later := start.Add(30 * time.Second)
	tally.Record("games", Ending{}, later)
	tally.Record("games", Ending{Failed: true, Reason: billetv1.Failure_NO_SERVER}, later)
	tally.Record("games", Ending{Failed: true, Reason: billetv1.Failure_NO_SERVER, Join: true}, later)
	tally.Record("other", Ending{Failed: true}, later)
	after := func(seconds int) string {
		counts := tally.LastMinute("games", start.Add(time.Duration(seconds)*time.Second))
		s := counts.Summary()
		return fmt.Sprint(s.GetRequests(), s.GetUnserved(), s.GetUnservedJoins(), s.GetCommonestReason(), s.GetCommonestCount())
	}
	assert.Equal(t, "4 3 1 NO_SERVER 2", after(59))
	assert.Equal(t, "3 2 1 NO_SERVER 2", after(60))
	assert.Equal(t, "0 0 0 REASON_UNSPECIFIED 0", after(90))
	assert.Zero(t, testing.AllocsPerRun(10, func() { tally.Record("games", Ending{}, later) }))

	for i := range 2 * maxNamespaces {
		tally.Record(fmt.Sprint(i), Ending{}, start)
	}
	assert.Len(t, tally.namespaces, maxNamespaces)
	assert.Contains(t, tally.namespaces, "games", "the quietest go first")
}
