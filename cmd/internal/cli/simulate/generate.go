package simulate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// shift is how far Scaled may move a match, either way.
const shift = 30 * time.Minute

// The built-in week.
var (
	weekStart = time.Date(2026, time.January, 5, 0, 0, 0, 0, time.UTC) // a Monday
	launch    = weekStart.Add(4*day + 17*time.Hour)
)

// seeded makes every run give the same matches.
func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// BuiltIn is a week of a game that has scale times 120 matches an hour on an ordinary day, and a launch on its Friday.
func BuiltIn(scale int) (Trace, error) {
	trace, random := Trace{Source: scaledSource("the built-in week", scale)}, seeded()
	for at := weekStart; at.Before(weekStart.Add(7 * day)); {
		if len(trace.Matches) == maxMatches {
			return Trace{}, tooMany(scale)
		}
		length := time.Duration(float64(30*time.Minute) * math.Exp(0.3*random.NormFloat64()))
		trace.Matches = append(trace.Matches, Match{at, length.Round(time.Second)})
		at = at.Add(time.Duration(random.ExpFloat64() / (float64(scale) * matchesAnHour(at)) * float64(time.Hour)))
	}
	return trace, nil
}

// matchesAnHour peaks at 20:00. The launch multiplies it by five within ten minutes, and fades over some hours.
func matchesAnHour(at time.Time) float64 {
	rate := 120 * (1 + 0.6*math.Cos(2*math.Pi*(at.Sub(weekStart).Hours()-20)/24))
	if since := at.Sub(launch); since > 0 {
		rate *= 1 + 4*min(since.Minutes()/10, 1)*math.Exp(-since.Hours()/4)
	}
	return rate
}

// Scaled is a larger game: each match scale times, with each copy moved at random. A scale of 1 moves nothing.
func (t Trace) Scaled(scale int) (Trace, error) {
	if scale == 1 {
		return t, nil
	}
	if scale > maxMatches/len(t.Matches) {
		return Trace{}, tooMany(scale)
	}
	copies, random := make([]Match, 0, scale*len(t.Matches)), seeded()
	for _, match := range t.Matches {
		for range scale {
			copies = append(copies, Match{match.Start.Add(time.Duration(random.Int64N(int64(2*shift))) - shift), match.Length})
		}
	}
	slices.SortFunc(copies, Match.compare)
	return Trace{Source: scaledSource(t.Source, scale), Matches: copies, Warnings: t.Warnings}, nil
}

func scaledSource(source string, scale int) string {
	if scale == 1 {
		return source
	}
	return fmt.Sprintf("%s, times %d", source, scale)
}

func tooMany(scale int) error {
	return fmt.Errorf("--scale %d makes more than the limit of %d matches; use a smaller one", scale, maxMatches)
}
