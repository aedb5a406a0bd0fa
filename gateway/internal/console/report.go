package console

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// Report is one namespace's traffic, as the page reads it.
type Report struct {
	StepSeconds float64 `json:"stepSeconds"`
	// Points has one entry for each step, ending with the one in progress.
	Points []Point `json:"points"`
	// LastMinute and Flows sum up the last minute's points.
	LastMinute Point `json:"lastMinute"`
	// Flows counts by the cluster that was wanted, and then by the one that gave the server. That is empty if none did.
	Flows map[string]counts[string] `json:"flows"`
	// Refusals are those of all the points, with the last minute's commonest first.
	Refusals []Refusal `json:"refusals"`
	// Recent and Troubled have the newest first.
	Recent   []Row `json:"recent"`
	Troubled []Row `json:"troubled"`
}

// Point is one step of the charts.
type Point struct {
	Kinds map[Kind]int `json:"kinds,omitempty"`
	// Clusters counts the new servers that policies chose.
	Clusters map[string]int `json:"clusters,omitempty"`
	// The percentiles are at most a tenth too high.
	MedianMs float64 `json:"medianMs,omitempty"`
	P99Ms    float64 `json:"p99Ms,omitempty"`
}

// Refusal counts the requests that were refused for one cause.
type Refusal struct {
	Cause      string `json:"cause"`
	Requests   int    `json:"requests"`
	LastMinute int    `json:"lastMinute"`
}

// Row is one allocation.
type Row struct {
	Ended       time.Time    `json:"ended"`
	TookMs      float64      `json:"tookMs"`
	Kind        Kind         `json:"kind"`
	Result      string       `json:"result"`
	Server      string       `json:"server,omitempty"`
	Replayed    bool         `json:"replayed,omitempty"`
	Attempts    []RowAttempt `json:"attempts,omitempty"`
	Trace       string       `json:"trace,omitempty"`
	Cause       string       `json:"cause,omitempty"`
	Over        string       `json:"over,omitempty"`
	Wanted      string       `json:"wanted,omitempty"`
	Replica     string       `json:"replica,omitempty"`
	NoNamespace bool         `json:"noNamespace,omitempty"`
}

// RowAttempt is one try at one cluster.
type RowAttempt struct {
	Cluster string  `json:"cluster"`
	Outcome string  `json:"outcome"`
	TookMs  float64 `json:"tookMs"`
	Message string  `json:"message,omitempty"`
}

func (s *snapshot) report() Report {
	minute := total(s.Periods[steps-minuteSteps:]...)
	report := Report{
		StepSeconds: step.Seconds(), Points: make([]Point, steps), LastMinute: minute.point(), Flows: minute.Flows,
		Refusals: refusals(total(s.Periods[:]...).Causes, minute.Causes), Recent: s.Recent, Troubled: s.Troubled,
	}
	for i, p := range s.Periods {
		if p != nil {
			report.Points[i] = p.point()
		}
	}
	return report
}

// refusals puts the causes that are over the limit together, last.
func refusals(all, lastMinute counts[string]) []Refusal {
	list, others := []Refusal{}, Refusal{otherCauses, all[otherCauses], lastMinute[otherCauses]}
	for cause, requests := range all {
		if cause != otherCauses {
			list = append(list, Refusal{cause, requests, lastMinute[cause]})
		}
	}
	slices.SortFunc(list, func(a, b Refusal) int {
		return cmp.Or(b.LastMinute-a.LastMinute, b.Requests-a.Requests, strings.Compare(a.Cause, b.Cause))
	})
	kept := min(len(list), maxCauses)
	for _, rare := range list[kept:] {
		others.Requests += rare.Requests
		others.LastMinute += rare.LastMinute
	}
	if others.Requests == 0 {
		return list
	}
	return append(list[:kept], others)
}

func (p *period) point() Point {
	return Point{Kinds: p.Kinds, Clusters: p.Clusters, MedianMs: p.percentile(50), P99Ms: p.percentile(99)}
}

func (p *period) percentile(percent int) float64 {
	all := 0
	for _, count := range p.Durations {
		all += int(count)
	}
	seen := 0
	for bin, count := range p.Durations[:bins-1] {
		if seen += int(count); seen*100 >= all*percent {
			return min(milliseconds(shortest)*math.Exp2(float64(bin)/binsPerDoubling), milliseconds(p.Longest))
		}
	}
	return milliseconds(p.Longest)
}

func (r *ring) rows() []Row {
	rows := make([]Row, min(r.added, maxRecent))
	for i := range rows {
		a := &r.entries[(r.added-1-i)%maxRecent]
		rows[i] = Row{
			Ended: a.Ended, TookMs: milliseconds(a.Took), Kind: a.Kind, Result: a.Result, Server: a.Server, Replayed: a.Replayed,
			Cause: a.Cause, Over: a.Over, Wanted: a.Wanted, NoNamespace: a.Namespace == "",
		}
		if a.Trace.IsValid() {
			rows[i].Trace = a.Trace.String()
		}
		for _, attempt := range a.Attempts {
			rows[i].Attempts = append(rows[i].Attempts, RowAttempt{
				Cluster: attempt.GetCluster(), Outcome: attempt.GetOutcome().String(),
				TookMs: milliseconds(attempt.GetTook().AsDuration()), Message: attempt.GetMessage(),
			})
		}
	}
	return rows
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
