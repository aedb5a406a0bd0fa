package search

import (
	"fmt"
	"slices"
	"strings"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/policy"
)

// maxNamed bounds the clusters that a message names. gRPC carries it in a header.
const maxNamed = 8

// Failure says why the search found no server. The reason does not depend on the order in which clusters were asked.
// NO_USABLE_POLICY comes with no message, as only the caller knows the policies.
func (s *Search) Failure(plan []Target) (billetv1.Failure_Reason, string) {
	usable := slices.ContainsFunc(plan, func(t Target) bool { return t.Outlook != policy.Broken })
	switch {
	case s.mismatch != "":
		return billetv1.Failure_KEY_MISMATCH, fmt.Sprintf(
			"key: it already holds a server in cluster %q for a different request; repeat that request, or use a new key", s.mismatch)
	case s.keyCluster != "":
		s.MayHaveAllocated = true
		return billetv1.Failure_KEY_UNREACHABLE, fmt.Sprintf(
			"cluster %q holds this key's server, and gave no answer: %s; retry with the same key", s.keyCluster, s.results[s.keyCluster].Message)
	case s.left.Silence != "":
		s.MayHaveAllocated = true
		return billetv1.Failure_KEY_UNREACHABLE, s.left.Silence + "; retry with the same key"
	case s.Pinned():
		return s.pinFailure()
	case !usable && !s.MayHaveAllocated:
		return billetv1.Failure_NO_USABLE_POLICY, ""
	}
	return s.summarize(plan)
}

func (s *Search) summarize(plan []Target) (billetv1.Failure_Reason, string) {
	var clusters []string
	full, overloaded, invalid := 0, 0, 0
	for _, target := range plan {
		result, asked := s.results[target.Cluster]
		switch {
		case !asked:
			result = Result{Outcome: billetv1.Outcome_NOT_DONE, Message: "no time was left to ask it"}
			s.Show(target.Cluster, "", result, 0)
		case result.Full():
			full++
		case result.Overloaded():
			overloaded++
		case result.Refusal == billetv1.Failure_INVALID_REQUEST:
			invalid++
		}
		clusters = append(clusters, target.Cluster+": "+result.String())
	}
	switch all, each := len(plan), " ("+List(clusters)+")"; {
	case all > 0 && full == all:
		return billetv1.Failure_NO_SERVER, "there is no available GameServer to allocate" + each
	case all > 0 && invalid == all:
		return billetv1.Failure_INVALID_REQUEST, "every cluster refused the request" + each
	case overloaded > 0 && overloaded+full == all:
		return billetv1.Failure_OVERLOADED, "too many requests are ahead for this one to finish in time; retry after a pause" + each
	default:
		return billetv1.Failure_CLUSTERS_UNAVAILABLE, "no cluster gave a server" + each
	}
}

// List joins the first few items for a message.
func List(items []string) string {
	if len(items) > maxNamed {
		items = append(items[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(items)-maxNamed))
	}
	return strings.Join(items, "; ")
}
