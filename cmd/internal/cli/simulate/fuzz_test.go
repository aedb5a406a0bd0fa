package simulate

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTraceFile(f *testing.F) {
	f.Add("start,seconds,region\n2025-11-12T07:00:16Z,2023,europe\n")
	f.Add("sep=;\r\nTitle\r\nSeconds;Start\r\n\"2.023,5\";13/11/25 7:00 PM +01:00\r\n0:33:43;45974,75\r\n")
	f.Add("start\tseconds\n1763060416000\t2,023\n13-Nov-25 19:00\t945")
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := read(text)
		if err != nil {
			return
		}
		require.NotEmpty(t, trace.Matches)
		require.True(t, slices.IsSortedFunc(trace.Matches, Match.compare))
		for _, match := range trace.Matches {
			require.True(t, match.Length >= 0 && match.Length <= maxLength, match)
			require.LessOrEqual(t, match.Start.Sub(trace.Matches[0].Start), maxSpan)
			require.InDelta(t, 2085, match.Start.Year(), 116)
		}
	})
}

func FuzzReadAutoscalers(f *testing.F) {
	f.Add(manifest("a", buffer(2, 10)) + "---\nkind: List\napiVersion: v1\nitems: []\n")
	f.Add(manifest("a", `{type: Chain, chain: [{id: x, type: Schedule, schedule: {activePeriod: {startCron: "0 * * * *", duration: 5m}, `+
		`policy: {type: Demand, demand: {maxReplicas: 5, missRate: 1%}}}}]}`))
	f.Fuzz(func(t *testing.T, text string) {
		if autoscalers, err := ReadAutoscalers([]string{"-"}, strings.NewReader(text)); err == nil {
			_, err := Run(t.Context(), autoscalers, Trace{Matches: matchesAt(60, 0, 10, 100)}, startTime)
			require.NoError(t, err)
		}
	})
}
