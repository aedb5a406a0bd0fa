package console

import (
	"maps"
	"math"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// Report is one namespace's traffic, as the page reads it.
type Report struct {
	StepSeconds float64 `json:"stepSeconds"`
	// Points has one entry for each step, ending with the one in progress.
	Points []Point `json:"points"`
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

// Row is one allocation.
type Row struct {
	Ended    time.Time     `json:"ended"`
	TookMs   float64       `json:"tookMs"`
	Kind     Kind          `json:"kind"`
	Result   string        `json:"result"`
	Server   string        `json:"server,omitempty"`
	Replayed bool          `json:"replayed,omitempty"`
	Attempts []RowAttempt  `json:"attempts,omitempty"`
	Trace    trace.TraceID `json:"trace,omitzero"`
}

// RowAttempt is one try at one cluster.
type RowAttempt struct {
	Cluster string  `json:"cluster"`
	Outcome string  `json:"outcome"`
	TookMs  float64 `json:"tookMs"`
	Message string  `json:"message,omitempty"`
}

// Report shares nothing that Record will change.
func (t *Traffic) Report(namespace string, now time.Time) Report {
	report := Report{StepSeconds: step.Seconds(), Points: make([]Point, steps), Recent: []Row{}, Troubled: []Row{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.namespaces[namespace]
	if h == nil {
		return report
	}
	for i := range report.Points {
		number := periodOf(now) - int64(steps-1-i)
		if p := h.periods[number%steps]; p != nil && p.number == number {
			report.Points[i] = Point{
				Kinds: maps.Clone(p.kinds), Clusters: maps.Clone(p.clusters), MedianMs: p.percentile(50), P99Ms: p.percentile(99),
			}
		}
	}
	report.Recent, report.Troubled = h.recent.rows(), h.troubled.rows()
	return report
}

func (p *period) percentile(percent int) float64 {
	total := 0
	for _, count := range p.durations {
		total += int(count)
	}
	seen := 0
	for bin, count := range p.durations[:bins-1] {
		if seen += int(count); seen*100 >= total*percent {
			return min(milliseconds(shortest)*math.Exp2(float64(bin)/binsPerDoubling), milliseconds(p.longest))
		}
	}
	return milliseconds(p.longest)
}

func (r *ring) rows() []Row {
	rows := make([]Row, min(r.added, maxRecent))
	for i := range rows {
		a := &r.entries[(r.added-1-i)%maxRecent]
		rows[i] = Row{
			Ended: a.Ended, TookMs: milliseconds(a.Took), Kind: a.Kind, Result: a.Result, Server: a.Server, Replayed: a.Replayed, Trace: a.Trace,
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
