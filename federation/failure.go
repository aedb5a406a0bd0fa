package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/policy"
)

// maxNamed bounds the clusters that a message names. gRPC carries it in a header.
const maxNamed = 8

// failure says why a call found no server. The code does not depend on the order in which clusters were asked.
func (c *call) failure(ctx context.Context) error {
	if c.refusal != nil {
		return c.refusal
	}
	if v := c.verdicts[c.keyCluster]; c.keyCluster != "" {
		c.mayHaveAllocated = true
		return c.fail(endCode(ctx), billetv1.Failure_KEY_UNREACHABLE,
			"cluster %q holds this key's server, and gave no answer: %s; retry with the same key", c.keyCluster, v.message)
	}
	table, plan := c.plan()
	if !slices.ContainsFunc(plan.Steps, func(step policy.Step) bool { return step.Outlook != policy.Broken }) && !c.mayHaveAllocated {
		return c.noPolicy(table, plan)
	}
	var clusters []string
	full, overloaded, invalid := 0, 0, 0
	for _, step := range plan.Steps {
		name := table.Routes[step.Index].Cluster
		v, asked := c.verdicts[name]
		switch {
		case !asked:
			v = verdict{outcome: billetv1.Outcome_NOT_DONE, message: "no time was left to ask it"}
			c.record(&table.Routes[step.Index], "", v, 0)
		case v.outcome == billetv1.Outcome_FULL:
			full++
		case v.refusal == billetv1.Failure_OVERLOADED:
			overloaded++
		case v.refusal == billetv1.Failure_INVALID_REQUEST:
			invalid++
		}
		clusters = append(clusters, name+": "+v.String())
	}
	switch all := len(plan.Steps); {
	case all > 0 && full == all:
		return c.fail(codes.ResourceExhausted, billetv1.Failure_NO_SERVER, "there is no available GameServer to allocate (%s)", list(clusters))
	case all > 0 && invalid == all:
		return c.fail(codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "every cluster refused the request (%s)", list(clusters))
	case overloaded > 0 && overloaded+full == all:
		return c.fail(codes.Unavailable, billetv1.Failure_OVERLOADED, "the allocator is overloaded; retry after a pause (%s)", list(clusters))
	}
	return c.fail(endCode(ctx), billetv1.Failure_CLUSTERS_UNAVAILABLE, "no cluster gave a server (%s)", list(clusters))
}

func (c *call) noPolicy(table *routes.Table, plan policy.Plan) error {
	selected := len(table.Routes)
	for _, out := range plan.LeftOut {
		if out.Cause == policy.NotSelected {
			selected--
		}
	}
	switch _, unreadable := c.directory.Tables(); {
	case len(table.Routes) == 0 && unreadable != nil:
		return c.fail(codes.FailedPrecondition, billetv1.Failure_NO_POLICY, "the GameServerAllocationPolicies cannot be read: %v", unreadable)
	case len(table.Routes) == 0:
		return c.fail(codes.FailedPrecondition, billetv1.Failure_NO_POLICY,
			"namespace %q has no GameServerAllocationPolicy; create one, or leave multiClusterSetting disabled to allocate here", c.namespace)
	case selected == 0:
		return c.fail(codes.FailedPrecondition, billetv1.Failure_NO_POLICY,
			"no GameServerAllocationPolicy in namespace %q matches the policy selector %q; change the selector or the policies' labels",
			c.namespace, c.planning.Policies)
	}
	var reasons []string
	for _, placement := range c.explain(table, plan) {
		reasons = append(reasons, placement.GetPolicy()+": "+clip(placement.GetReason()))
	}
	return c.fail(codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY,
		"no GameServerAllocationPolicy in namespace %q is usable (%s)", c.namespace, list(reasons))
}

func (v verdict) String() string {
	word := outcomeName(v.outcome)
	if v.message == "" {
		return word
	}
	return word + ", " + v.message
}

func outcomeName(outcome billetv1.Outcome) string {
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

func (c *call) fail(code codes.Code, reason billetv1.Failure_Reason, format string, args ...any) error {
	return fail(code, &billetv1.Failure{Reason: reason, Attempts: c.attempts, MayHaveAllocated: c.mayHaveAllocated}, fmt.Sprintf(format, args...))
}

// refuse is the error of a call that asked no cluster for a server.
func refuse(code codes.Code, reason billetv1.Failure_Reason, format string, args ...any) error {
	return fail(code, &billetv1.Failure{Reason: reason}, fmt.Sprintf(format, args...))
}

func fail(code codes.Code, failure *billetv1.Failure, message string) error {
	plain := status.New(code, message)
	if detailed, err := plain.WithDetails(failure); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}

// endCode tells a call that ran out of time from one that ran out of clusters.
func endCode(ctx context.Context) codes.Code {
	if errors.Is(ctx.Err(), context.Canceled) {
		return codes.Canceled
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return codes.DeadlineExceeded
	}
	return codes.Unavailable
}

func list(items []string) string {
	if len(items) > maxNamed {
		items = append(items[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(items)-maxNamed))
	}
	return strings.Join(items, "; ")
}

// clip bounds text that came from elsewhere, and keeps it valid for protobuf.
func clip(text string) string {
	if len(text) > maxMessageLength {
		text = text[:maxMessageLength] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
