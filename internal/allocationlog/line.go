// Package allocationlog defines the line that is logged for each allocation, and writes it cheaply.
// Users' queries depend on its fields, so one may be added, but none renamed or removed.
package allocationlog

import "time"

// Message is the "msg" of every Line.
const Message = "allocation"

// Served is the Result of an allocation that got a server.
const Served = "OK"

// API is the interface through which a request came.
type API string

// The APIs.
const (
	Billet     API = "billet"
	Agones     API = "agones"
	Kubernetes API = "kubernetes"
)

// Line is one allocation, served or failed.
type Line struct {
	// Started is not called "time", since log stores take that field for their own.
	Started    time.Time `json:"started"`
	DurationMS float64   `json:"duration_ms"`
	API        API       `json:"api"`
	Caller     string    `json:"caller,omitempty"`
	Namespace  string    `json:"namespace,omitempty"`
	KeyDigest  string    `json:"key_digest,omitempty"`
	// Result is Served, a failure's reason, or else a gRPC code.
	Result           string `json:"result"`
	Error            string `json:"error,omitempty"`
	MayHaveAllocated bool   `json:"may_have_allocated,omitempty"`
	Cluster          string `json:"cluster,omitempty"`
	Server           string `json:"server,omitempty"`
	Replayed         bool   `json:"replayed,omitempty"`
	TraceID          string `json:"trace_id,omitempty"`
	SpanID           string `json:"span_id,omitempty"`
	// Named means that the request named its server.
	Named bool `json:"named,omitempty"`
	// Joined comes with the plan. It is set where the entry region knows that a selector of running matches gave the server.
	Joined bool `json:"joined,omitempty"`

	// Each Omitted counts the entries that its list had no room for.
	Plan              []Placement  `json:"plan,omitempty"`
	PlanOmitted       int          `json:"plan_omitted,omitempty"`
	PassedOver        []PassedOver `json:"passed_over,omitempty"`
	PassedOverOmitted int          `json:"passed_over_omitted,omitempty"`
	Attempts          []Attempt    `json:"attempts,omitempty"`
	AttemptsOmitted   int          `json:"attempts_omitted,omitempty"`
	Warnings          []string     `json:"warnings,omitempty"`
	WarningsOmitted   int          `json:"warnings_omitted,omitempty"`
}

// Placement is one policy in a plan.
type Placement struct {
	// Place counts from 1. It is 0 for a policy that was left out.
	Place   int    `json:"place,omitempty"`
	Cluster string `json:"cluster"`
	// Policy and Region are written only where they differ from Cluster.
	Policy string `json:"policy,omitempty"`
	Region string `json:"region,omitempty"`
	Reason string `json:"reason"`
}

// PassedOver is a cluster that might have served the request, and did not.
type PassedOver struct {
	Cluster string `json:"cluster"`
	Reason  string `json:"reason"`
}

// Attempt is one try at one cluster.
type Attempt struct {
	Cluster string  `json:"cluster"`
	Outcome string  `json:"outcome"`
	TookMS  float64 `json:"took_ms"`
	Message string  `json:"message,omitempty"`
}

// Milliseconds is a duration as a Line gives it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
