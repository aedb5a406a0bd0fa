package status

import (
	"cmp"
	"fmt"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// leastToJudge keeps a stray typo in a quiet region from counting as the rule.
const leastToJudge = 5

// Requests counts those for a server that entered through one region in the last minute.
type Requests struct {
	Total    uint64 `json:"total"`
	Unserved uint64 `json:"unserved"`
	// UnservedJoins asked only for a running match. Their callers usually fall back to a new one.
	UnservedJoins   uint64 `json:"unservedJoins,omitempty"`
	CommonestReason string `json:"commonestReason,omitempty"`
	CommonestCount  uint64 `json:"commonestCount,omitempty"`
	MissingReplicas uint32 `json:"missingReplicas,omitempty"`
	// Failing means that most went unserved, joins aside.
	Failing bool `json:"failing"`
}

var reasonWords = map[string]string{
	"NO_SERVER":            "no server matched. `billet explain` with the same request says why",
	"NO_USABLE_POLICY":     "a latency cap, a drain or a fault left no region to ask. `billet explain` with the same request says which",
	"NO_POLICY":            "the namespace has no policy, or the policy selector matches none",
	"INVALID_REQUEST":      "the request is not valid. Its caller was told why",
	"CLUSTERS_UNAVAILABLE": "the clusters did not answer",
	"OVERLOADED":           "the allocator or a cluster was too busy",
	"KEY_MISMATCH":         "the key was used before, for a different request",
	"KEY_UNREACHABLE":      "the cluster that may hold the key did not answer",
	"NOT_ALLOWED":          "the access rules refuse the caller",
	"RATE_LIMITED":         "the caller is over its rate in the access rules",
}

// requestsFrom is nil for an allocator that does not count.
func requestsFrom(recent *billetv1.RecentRequests) *Requests {
	if recent == nil {
		return nil
	}
	r := &Requests{
		Total: recent.GetRequests(), Unserved: recent.GetUnserved(), UnservedJoins: recent.GetUnservedJoins(),
		CommonestCount: recent.GetCommonestCount(), MissingReplicas: recent.GetMissingReplicas(),
	}
	if r.Unserved > 0 {
		r.CommonestReason = recent.GetCommonestReason().String()
	}
	judged := r.Total - r.UnservedJoins
	r.Failing = judged >= leastToJudge && 2*(r.Unserved-r.UnservedJoins) > judged
	return r
}

func (r *Requests) failing() bool { return r != nil && r.Failing }

// steady leaves out the counts, which change with every request.
func (r *Requests) steady() *Requests {
	if r == nil {
		return nil
	}
	return &Requests{Unserved: min(r.Unserved, 1), CommonestReason: r.CommonestReason, Failing: r.Failing}
}

func (r Report) describeRequests(page *display.Page) {
	q := r.Requests
	switch {
	case q == nil && r.Cluster == "":
		page.Linef("Unserved requests are not counted here: use --endpoint, or the console.")
		return
	case q == nil:
		page.Linef("This allocator is too old to count unserved requests.")
		return
	}
	line := fmt.Sprintf("Last minute: %d of %s went unserved", q.Unserved, display.Count(int(q.Total), "request"))
	if q.Total == 0 {
		line = "Last minute: no request entered here"
	}
	if q.UnservedJoins > 0 {
		line += fmt.Sprintf(", of which %d asked only to join a match", q.UnservedJoins)
	}
	if q.MissingReplicas > 0 {
		line += fmt.Sprintf(" (%s not counted)", display.Count(int(q.MissingReplicas), "replica"))
	}
	if q.Unserved > 0 {
		line += fmt.Sprintf(". Commonest cause, with %d: %s, %s", q.CommonestCount, q.CommonestReason,
			cmp.Or(reasonWords[q.CommonestReason], "which the allocation log explains"))
	}
	page.Linef("%s.", line)
}
