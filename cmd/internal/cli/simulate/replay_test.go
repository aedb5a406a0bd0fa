package simulate

import (
	"context"
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/cmd/internal/cli/display"
)

const startTime = time.Minute

// matchesAt takes seconds, and counts them from one second past a Monday's midnight.
func matchesAt(length int, starts ...int) (matches []Match) {
	for _, start := range starts {
		matches = append(matches, Match{weekStart.Add(time.Duration(1+start) * time.Second), time.Duration(length) * time.Second})
	}
	return matches
}

func report(t *testing.T, matches []Match, manifests ...string) *Report {
	t.Helper()
	r, err := Run(t.Context(), autoscalers(t, manifests...), Trace{Source: "a test", Matches: matches}, startTime)
	require.NoError(t, err)
	return r
}

func TestReplayOfSmallCases(t *testing.T) {
	const percent = `{type: Buffer, buffer: {bufferSize: 50%, minReplicas: 1, maxReplicas: 100}}`
	for name, tc := range map[string]struct {
		policy              string
		matches             []Match
		missed, spare, busy int // in seconds
	}{
		"a replacement is Ready one start time later": {buffer(1, 10), matchesAt(600, 0, 59, 60), 1, 60, 1200},
		"a burst takes only the Ready servers":        {buffer(2, 10), matchesAt(600, 0, 0, 0, 100), 1, 200, 1800},
		"at the maximum, an ending match makes room":  {buffer(1, 1), matchesAt(100, 0, 159, 160), 1, 60, 200},
		"a match of no length still uses its server":  {buffer(1, 10), matchesAt(0, 0, 30), 1, 30, 0},
		// The second match starts two servers. The first one's end removes one of them, and the other is Ready at 130.
		"shrinking keeps the servers that are furthest on": {percent, matchesAt(100, 0, 70, 129, 130), 1, 70 + 2*30 + 30, 300},
		"the largest Fleet takes no memory": {
			buffer(math.MaxInt32, math.MaxInt32), matchesAt(10, 0, 1), 0, math.MaxInt32 - 1, 20,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Replay(t.Context(), autoscalers(t, manifest("a", tc.policy))[0].Policy, tc.matches, startTime)
			require.NoError(t, err)
			require.Equal(t, [2]int{len(tc.matches), tc.missed}, [2]int{got.Matches, got.Missed})
			require.InDelta(t, tc.spare, got.SpareHours*3600, 1e-3)
			require.InDelta(t, tc.busy, got.BusyHours*3600, 1e-3)
		})
	}
}

// A Buffer of n is a loss system of n lines, each held for one start time. Erlang's formula is an answer that shares no code with Replay.
func TestABufferMissesAsErlangPredicts(t *testing.T) {
	const load = 4.0
	random, now, matches := seeded(), weekStart, make([]Match, 50_000)
	for i := range matches {
		now = now.Add(time.Duration(random.ExpFloat64() / load * float64(startTime)))
		matches[i] = Match{now, 30 * time.Minute}
	}
	loss := 1.0
	for size := 1; size <= 7; size++ {
		if loss = load * loss / (float64(size) + load*loss); size%3 == 1 {
			got := report(t, matches, manifest("a", buffer(size, 1000))).runs[0]
			require.InEpsilon(t, loss, float64(got.Missed)/float64(got.Matches), 0.05, size)
			require.InEpsilon(t, float64(size)*now.Sub(matches[0].Start).Hours(), got.SpareHours, 1e-9)
		}
	}
}

func TestWhatMayMisleadIsWarnedOf(t *testing.T) {
	schedule := func(when string) string {
		return "type: Schedule, schedule: {" + when + ", policy: " + buffer(3, 10) + "}"
	}
	hourly := matchesAt(60, 0, 3600, 7200, 10800)
	for name, tc := range map[string]struct {
		policy  string
		matches []Match
		want    string
	}{
		"nothing":     {buffer(1, 10), hourly, ""},
		"the maximum": {buffer(1, 1), matchesAt(600, 0, 120), "a was at its maximum for 2 minutes, and missed 1 match there"},
		"no seconds":  {buffer(1, 10), matchesAt(60, 59, 119, 299), "every start is a multiple of 1 minute"},
		"a lone schedule": {
			"{" + schedule(`between: {start: "2026-01-05T02:00:01Z"}`) + "}", hourly, "a had no active schedule for 2 hours",
		},
		"a schedule that ended before the matches": {
			"{type: Chain, chain: [{id: old, " + schedule(`between: {end: "2020-01-01T00:00:00Z"}`) + "}, " + buffer(1, 10) + "]}",
			hourly, "a never applied its chain's entry old",
		},
	} {
		t.Run(name, func(t *testing.T) {
			warnings := report(t, tc.matches, manifest("a", tc.policy)).Warnings
			require.Len(t, warnings, min(len(tc.want), 1))
			require.Contains(t, strings.Join(warnings, ""), tc.want)
		})
	}
}

func TestAChainFollowsItsScheduleOnTheMatchesClock(t *testing.T) {
	chain := `{type: Chain, chain: [{type: Schedule, schedule: {` +
		`activePeriod: {timezone: Europe/Paris, startCron: "0 2 * * *", duration: 1h}, ` +
		"policy: " + buffer(3, 10) + "}}, " + buffer(1, 10) + "]}"
	r := report(t, matchesAt(60, 0, 0, 0, 3600, 3600, 3600, 10800), manifest("a", chain))
	require.Equal(t, 2, r.runs[0].Missed, "the burst at 01:00 UTC is served, and the one at midnight is not")
	require.InDelta(t, 10800+2*(3600+90), r.runs[0].SpareHours*3600, 1e-3)
	require.Empty(t, r.Warnings)
}

func TestAutoscalersAreComparedWithTheFirst(t *testing.T) {
	var page display.Page
	report(t, matchesAt(1800, 0, 0, 0, 7200), manifest("two", buffer(2, 10)), manifest("one", buffer(1, 10)), manifest("five", buffer(5, 10))).
		Describe(&page)
	require.Equal(t, `4 matches from a test
2026-01-05 00:00 to 2026-01-05 02:00 UTC; a server takes 1m0s to start

AUTOSCALER   POLICY     MISSED   MISS RATE   SPARE HOURS   BUSY HOURS   SPARE SHARE
two          Buffer 2   1        25%         4.0           1.5          72.7%
one          Buffer 1   2        50%         2.0           1.0          66.7%
five         Buffer 5   0        0%          10.0          2.0          83.3%

Compared with two:
  one misses 1 more, with 2.0 fewer spare hours (0.50 times as many)
  five misses 1 fewer, with 6.0 more spare hours (2.50 times as many)
`, page.String())
}

func TestACancelledRunEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(ctx, autoscalers(t, manifest("a", buffer(1, 10))), Trace{Matches: matchesAt(60, 0, 1)}, startTime)
	require.ErrorIs(t, err, context.Canceled)
}

func TestTheBuiltInWeekHasADailyCurveAndALaunch(t *testing.T) {
	week, err := BuiltIn(2)
	require.NoError(t, err)
	again, _ := BuiltIn(2)
	require.True(t, slices.Equal(week.Matches, again.Matches))
	require.True(t, slices.IsSortedFunc(week.Matches, Match.compare))
	var byHour [7 * 24]float64
	for _, match := range week.Matches {
		byHour[match.Start.Sub(weekStart)/time.Hour]++
	}
	require.InEpsilon(t, 2*120*1.6, byHour[20], 0.2)
	require.InEpsilon(t, 2*120*0.4, byHour[8], 0.3)
	require.Greater(t, byHour[4*24+17], 3*byHour[3*24+17])
}

func TestScaledRepeatsEachMatchWithinHalfAnHour(t *testing.T) {
	original := Trace{Matches: append(matchesAt(60, 0), matchesAt(90, 86400)...)}
	scaled, err := original.Scaled(500)
	require.NoError(t, err)
	again, _ := original.Scaled(500)
	require.Equal(t, scaled, again)
	require.Len(t, scaled.Matches, 1000)
	require.True(t, slices.IsSortedFunc(scaled.Matches, Match.compare))
	for i, match := range scaled.Matches {
		require.Equal(t, original.Matches[i/500].Length, match.Length)
		require.WithinDuration(t, original.Matches[i/500].Start, match.Start, shift)
	}
	require.Greater(t, scaled.Matches[499].Start.Sub(scaled.Matches[0].Start), 58*time.Minute)

	same, _ := original.Scaled(1)
	require.Equal(t, original, same)
	_, err = original.Scaled(math.MaxInt)
	require.ErrorContains(t, err, "more than the limit")
}

func TestThePlotsSeriesAddUpToTheResult(t *testing.T) {
	week, err := BuiltIn(1)
	require.NoError(t, err)
	matches := week.Matches[:2000]
	got, line := report(t, matches, manifest("a", "{type: Demand, demand: {maxReplicas: 80}}")).runs[0], newTimeline(matches)
	var spareHours, missed float64
	for i := range got.spare {
		spareHours += got.spare[i] * min(line.width, line.span()-line.width*time.Duration(i)).Hours()
		missed += got.missed[i]
	}
	require.Positive(t, got.Missed)
	require.Equal(t, float64(got.Missed), missed)
	require.InEpsilon(t, got.SpareHours, spareHours, 1e-9)
	require.InDelta(t, 80, slices.Max(got.servers()), 1e-6)
}

func TestThePlotIsWellFormedAndKeepsNamesAsText(t *testing.T) {
	const name = `</text><script>&"`
	for missed, matches := range [][]Match{matchesAt(60, 0), matchesAt(60, 0, 1, 365*86400)} {
		svg := report(t, matches, manifest(name, buffer(1, 10)), manifest("b\x1b", buffer(2, 10))).Plot()
		var page struct {
			Texts []string `xml:"text"`
			Rects []struct {
				Class string `xml:"class,attr"`
			} `xml:"rect"`
		}
		require.NoError(t, xml.Unmarshal(svg, &page))
		require.Subset(t, page.Texts, []string{name + ": Buffer 1", `b\x1b: Buffer 2`, "servers", "matches", "time (UTC)"})
		require.NotRegexp(t, `NaN|Inf|<script`, string(svg))
		bars := -1 // the legend has one
		for _, rect := range page.Rects {
			bars += strings.Count(rect.Class, "missed")
		}
		require.Equal(t, missed, bars)
	}
}
