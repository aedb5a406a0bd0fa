package simulate

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzTraceFile checks that a trace gives matches in order and in range, or an error that names it, however it was saved.
func FuzzTraceFile(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{
			"start,seconds,region\n2025-11-12T07:00:16Z,2023,europe\n",
			"sep=;\r\nTitle\r\nSeconds;Start\r\n\"2.023,5\";13/11/25 7:00 PM +01:00\r\n0:33:43;45974,75\r\n",
			"start\tseconds\n1763060416000\t2,023\n13-Nov-25 19:00\t945",
		},
		Bad: []string{"", "start,seconds\n", "start,seconds\nsoon,5\n", "start,seconds\n2025-11-12T07:00:16Z,-5\n"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := read(text)
		verdict(t, text, err)
		for _, saved := range fuzztest.Resaved(text) {
			same, sameErr := read(saved)
			fuzztest.SameVerdict(t, err, sameErr, saved)
			require.Zero(t, slices.CompareFunc(trace.Matches, same.Matches, Match.compare), "%q", saved)
		}
		if err != nil {
			require.ErrorContains(t, err, "standard input")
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

// FuzzReadAutoscalers checks that a file gives autoscalers that can run, or an error that names it, however it was saved.
func FuzzReadAutoscalers(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{
			manifest("a", buffer(2, 10)) + "---\nkind: List\napiVersion: v1\nitems: []\n",
			manifest("a", `{type: Chain, chain: [{id: x, type: Schedule, schedule: {activePeriod: {startCron: "0 * * * *", duration: 5m}, `+
				`policy: {type: Demand, demand: {maxReplicas: 5, missRate: 1%}}}}]}`),
		},
		Bad: []string{"", manifest("a", "{type: Bufer}"), manifest("a", buffer(0, 10))},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		autoscalers, err := ReadAutoscalers([]string{"-"}, strings.NewReader(text))
		verdict(t, text, err)
		for _, saved := range fuzztest.Resaved(text) {
			same, sameErr := ReadAutoscalers([]string{"-"}, strings.NewReader(saved))
			fuzztest.SameVerdict(t, err, sameErr, saved)
			require.Equal(t, autoscalers, same)
		}
		if err != nil {
			require.Regexp(t, `^(standard input:|no FleetAutoscaler is in -)`, err.Error())
			return
		}
		require.NotEmpty(t, autoscalers)
		_, err = Run(t.Context(), autoscalers, Trace{Matches: matchesAt(60, 0, 10, 100)}, startTime)
		require.NoError(t, err)
	})
}
