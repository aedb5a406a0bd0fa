package search

import (
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Result is where one cluster stands for a request.
type Result struct {
	Outcome billetv1.Outcome
	Refusal billetv1.Failure_Reason
	Message string
	// Reached means that the cluster was really asked.
	Reached bool
	// Again means that asking once more is safe and may help.
	Again bool
	// HoldsKey means that the cluster holds the request's key, whether or not it could give the server.
	HoldsKey bool
}

// Judge reads a cluster's answer to a claim. Stock Agones, which keeps no keys, would answer a repeat with a second server.
func Judge(reply *peerv1.ClaimResponse, reached, keepsKeys bool) Result {
	r := Result{
		Outcome: reply.GetOutcome(), Refusal: reply.GetRefusal(), Message: reply.GetMessage(),
		Reached: reached, HoldsKey: reply.GetReplayed() != nil,
	}
	switch {
	case r.Outcome == billetv1.Outcome_ALLOCATED && reply.GetServer() != nil, r.Outcome == billetv1.Outcome_FULL:
	case r.Outcome == billetv1.Outcome_NOT_DONE:
		r.Again = r.Refusal == billetv1.Failure_REASON_UNSPECIFIED || r.Refusal == billetv1.Failure_NOT_READY
	default:
		r.Outcome, r.Again = billetv1.Outcome_UNKNOWN, keepsKeys
	}
	return r
}

// Full reports whether the cluster said that it has no server for the request.
func (r Result) Full() bool { return r.Outcome == billetv1.Outcome_FULL }

// Overloaded reports whether the cluster was too busy to look.
func (r Result) Overloaded() bool { return r.Refusal == billetv1.Failure_OVERLOADED }

// excludes reports whether the cluster must not be asked again, however long the request waits.
func (r Result) excludes() bool {
	return r.Outcome == billetv1.Outcome_UNKNOWN && !r.Again ||
		r.Refusal == billetv1.Failure_INVALID_REQUEST || r.Refusal == billetv1.Failure_NOT_ALLOWED
}

func (r Result) String() string {
	if r.Message == "" {
		return OutcomeName(r.Outcome)
	}
	return OutcomeName(r.Outcome) + ", " + r.Message
}

// OutcomeName is an outcome as messages and metrics spell it.
func OutcomeName(outcome billetv1.Outcome) string {
	switch outcome {
	case billetv1.Outcome_ALLOCATED:
		return "allocated"
	case billetv1.Outcome_FULL:
		return "full"
	case billetv1.Outcome_NOT_DONE:
		return "not done"
	}
	return "unknown"
}
