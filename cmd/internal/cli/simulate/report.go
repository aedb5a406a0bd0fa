package simulate

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

const minuteLayout = "2006-01-02 15:04"

// Report is what each autoscaler made of the same matches.
type Report struct {
	// Warnings tell of what may make the results mislead.
	Warnings []string

	trace     Trace
	startTime time.Duration
	runs      []run
}

// run is one autoscaler's part.
type run struct {
	Autoscaler
	outcome
}

// Run replays a trace of at least one match against each autoscaler.
func Run(ctx context.Context, autoscalers []Autoscaler, trace Trace, startTime time.Duration) (*Report, error) {
	r := &Report{Warnings: slices.Clone(trace.Warnings), trace: trace, startTime: startTime, runs: make([]run, len(autoscalers))}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, autoscaler := range autoscalers {
		group.Go(func() error {
			out, err := replay(ctx, autoscaler.Policy, trace.Matches, startTime)
			r.runs[i] = run{autoscaler, out}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if step := commonStep(trace.Matches); step >= time.Minute && len(trace.Matches) > 1 {
		r.warnf("every start is a multiple of %s, so the times seem to have lost their seconds. Matches then come in bursts, and more are "+
			"missed than would be; format the column as yyyy-mm-dd hh:mm:ss, and save it again from the original", spell(step))
	}
	if usual := usualLength(trace.Matches); usual < shortestUsualMatch || usual > longestUsualMatch {
		r.warnf("the usual match lasts %s, so the lengths may be in another unit; give them in seconds, or as h:mm:ss", usual)
	}
	for i := range r.runs {
		r.warnOf(&r.runs[i])
	}
	return r, nil
}

// commonStep is the longest part of a day that every start is a multiple of.
func commonStep(matches []Match) time.Duration {
	step := day
	for _, match := range matches {
		for rest := time.Duration(match.Start.UnixNano()).Abs(); rest > 0; {
			step, rest = rest, step%rest
		}
	}
	return step
}

// A spreadsheet may save a length in days, or read 33:43 as hours.
const shortestUsualMatch, longestUsualMatch = 5 * time.Second, 12 * time.Hour

// usualLength is the median.
func usualLength(matches []Match) time.Duration {
	lengths := make([]time.Duration, len(matches))
	for i, match := range matches {
		lengths[i] = match.Length
	}
	slices.Sort(lengths)
	return lengths[len(lengths)/2]
}

func (r *Report) warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Report) warnOf(one *run) {
	if one.atMaximum > 0 || one.missedAtMaximum > 0 {
		r.warnf("%s was at its maximum for %s, and missed %s there; raise maxReplicas to see what it would do with room",
			one.Name, spell(one.atMaximum), countMatches(one.missedAtMaximum))
	}
	if one.undecided > 0 {
		r.warnf("%s had no active schedule for %s, when its Fleet kept its last size, or none at first; "+
			"end a Chain with a policy that always applies", one.Name, spell(one.undecided))
	}
	if one.Policy.Type != autoscalingv1.PolicyChain {
		return
	}
	for i, entry := range one.Policy.Chain {
		if id := cmp.Or(entry.ID, strconv.Itoa(i)); !one.applied[fmt.Sprintf("Chain:%s:%s", id, entry.Type)] {
			r.warnf("%s never applied its chain's entry %s; an earlier entry always did, or its schedule misses the matches' dates", one.Name, id)
		}
	}
}

// Results is for a script: one Result or, for several autoscalers, a list of them with their names.
func (r *Report) Results() any {
	if len(r.runs) == 1 {
		return r.runs[0].Result
	}
	type named struct {
		Name string `json:"name"`
		Result
	}
	results := make([]named, len(r.runs))
	for i := range r.runs {
		results[i] = named{r.runs[i].Name, r.runs[i].Result}
	}
	return results
}

// Describe is for people.
func (r *Report) Describe(page *display.Page) {
	for _, line := range r.heading() {
		page.Linef("%s", line)
	}
	page.Gap()
	rows := [][]string{{"AUTOSCALER", "POLICY", "MISSED", "MISS RATE", "SPARE HOURS", "BUSY HOURS", "SPARE SHARE"}}
	for i := range r.runs {
		one := &r.runs[i]
		rows = append(rows, []string{
			one.Name, policyName(one.Policy), strconv.Itoa(one.Missed), one.missRate(),
			hours(one.SpareHours), hours(one.BusyHours), one.spareShare(),
		})
	}
	page.Table(rows)
	if len(r.runs) > 1 {
		page.Gap()
		page.Linef("Compared with %s:", r.runs[0].Name)
		for i := range r.runs[1:] {
			page.Linef("  %s %s", r.runs[i+1].Name, compare(r.runs[i+1].Result, r.runs[0].Result))
		}
	}
	if len(r.Warnings) > 0 {
		page.Gap()
		r.DescribeWarnings(page)
	}
}

// DescribeWarnings is the part of Describe that goes beside a script's output too.
func (r *Report) DescribeWarnings(page *display.Page) {
	for _, warning := range r.Warnings {
		page.Linef("Warning: %s", warning)
	}
}

func (r *Report) heading() [2]string {
	matches := r.trace.Matches
	return [2]string{
		fmt.Sprintf("%s from %s", countMatches(len(matches)), r.trace.Source),
		fmt.Sprintf("%s to %s UTC; a server takes %s to start",
			matches[0].Start.UTC().Format(minuteLayout), matches[len(matches)-1].Start.UTC().Format(minuteLayout), r.startTime),
	}
}

func policyName(policy *autoscalingv1.Policy) string {
	switch policy.Type {
	case autoscalingv1.PolicyBuffer:
		return "Buffer " + policy.Buffer.BufferSize.String()
	case autoscalingv1.PolicyDemand:
		return strings.TrimSpace("Demand " + strings.TrimSpace(policy.Demand.MissRate))
	}
	return string(policy.Type)
}

// missRate has more digits than display.Percent, since 0.1% is a usual aim.
func (r Result) missRate() string {
	switch percent := 100 * float64(r.Missed) / float64(r.Matches); {
	case r.Missed == 0 || percent >= 1:
		return display.Percent(percent / 100)
	case percent < 0.001:
		return "<0.001%"
	default:
		return strconv.FormatFloat(percent, 'g', 2, 64) + "%"
	}
}

// spareShare is of all server hours.
func (r Result) spareShare() string {
	if r.SpareHours == 0 {
		return "0%"
	}
	return display.Percent(r.SpareHours / (r.SpareHours + r.BusyHours))
}

func compare(r, with Result) string {
	misses := "misses as many"
	if more := r.Missed - with.Missed; more > 0 {
		misses = fmt.Sprintf("misses %d more", more)
	} else if more < 0 {
		misses = fmt.Sprintf("misses %d fewer", -more)
	}
	more, word := r.SpareHours-with.SpareHours, "more"
	if more < 0 {
		more, word = -more, "fewer"
	}
	switch {
	case more == 0:
		return misses + ", with as many spare hours"
	case with.SpareHours == 0:
		return fmt.Sprintf("%s, with %s more spare hours", misses, hours(more))
	}
	return fmt.Sprintf("%s, with %s %s spare hours (%.2f times as many)", misses, hours(more), word, r.SpareHours/with.SpareHours)
}

func hours(count float64) string {
	if count > 0 && count < 1 {
		return strconv.FormatFloat(count, 'f', 3, 64)
	}
	return strconv.FormatFloat(count, 'f', 1, 64)
}

func countMatches(n int) string {
	if n == 1 {
		return "1 match"
	}
	return strconv.Itoa(n) + " matches"
}

// spell rounds a time to the unit that suits it.
func spell(d time.Duration) string {
	unit, name := time.Second, "second"
	switch {
	case d >= 2*day:
		unit, name = day, "day"
	case d >= time.Hour:
		unit, name = time.Hour, "hour"
	case d >= time.Minute:
		unit, name = time.Minute, "minute"
	}
	count := strings.TrimSuffix(strconv.FormatFloat(float64(d)/float64(unit), 'f', 1, 64), ".0")
	if count == "1" {
		return "1 " + name
	}
	return count + " " + name + "s"
}
