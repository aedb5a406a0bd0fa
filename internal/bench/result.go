package bench

import (
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/status"
)

// Result is how a load went.
type Result struct {
	// Latencies has one entry for each request that succeeded.
	Latencies Latencies
	// Failures has one entry for each gRPC code seen.
	Failures []Failure
	// Elapsed runs from the first request to the last answer.
	Elapsed time.Duration
}

// Failure counts the requests that ended with one code.
type Failure struct {
	Code  string `json:"code"`
	Count int    `json:"count"`
	// Example is the first one's message.
	Example string `json:"example"`
}

func (r *Result) add(took time.Duration, err error) {
	if err == nil {
		r.Latencies = append(r.Latencies, took)
		return
	}
	failed := status.Convert(err)
	code := failed.Code().String()
	if i := slices.IndexFunc(r.Failures, func(f Failure) bool { return f.Code == code }); i >= 0 {
		r.Failures[i].Count++
	} else {
		r.Failures = append(r.Failures, Failure{Code: code, Count: 1, Example: failed.Message()})
	}
}

// Rate is successes a second.
func (r Result) Rate() float64 { return float64(len(r.Latencies)) / r.Elapsed.Seconds() }

// Failed counts the requests that did not succeed.
func (r Result) Failed() (count int) {
	for _, failure := range r.Failures {
		count += failure.Count
	}
	return count
}

// Latencies are the times that requests took, in any order.
type Latencies []time.Duration

// Millis is this percentile of the requests' times, or 0 if there were none.
func (l Latencies) Millis(percent float64) float64 {
	if len(l) == 0 {
		return 0
	}
	rank := int(math.Ceil(percent * float64(len(l)) / 100))
	return float64(slices.Sorted(slices.Values(l))[max(rank, 1)-1]) / float64(time.Millisecond)
}
