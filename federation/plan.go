package federation

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/policy"
)

// onlyHere begins the reason of a request that uses no policies.
const onlyHere = "multiClusterSetting is not enabled, so only this cluster is asked; "

// planner is one request as the policies see it. It does not change.
type planner struct {
	directory *peers.Directory
	request   *billetv1.AllocateRequest
	namespace string
	client    admission.Client
	began     time.Time
	planning  policy.Request
	// selectors is a hash of what the request looks for.
	selectors uint64
	// key and digest are zero for a request without a key.
	key, digest claim.ID
	// local is the table of a request that uses no policies.
	local *peers.Table
}

func (f *Federation) newPlanner(ctx context.Context, request *billetv1.AllocateRequest) (*planner, error) {
	request = inEitherState(request)
	p := &planner{
		directory: f.directory, request: request, namespace: request.GetAllocation().GetNamespace(), began: time.Now(),
		planning: policy.Request{Allocate: request, Seed: rand.Uint64()}, selectors: hashWant(request),
	}
	p.client = clientOf(ctx, request)
	if targets := access.TargetsOf(ctx); targets != nil {
		p.planning.Targets = targets
	}
	if p.keyed() {
		p.key, p.digest = keys.Digest(p.namespace, request.GetKey()), requestDigest(request)
		p.planning.Seed = binary.BigEndian.Uint64(p.key[:])
	}
	usesPolicies, err := f.usesPolicies(ctx, request)
	if err != nil {
		return nil, err
	}
	if !usesPolicies {
		p.local = f.directory.Local(f.name, p.namespace)
		p.planning.Allocate = &billetv1.AllocateRequest{Allocation: request.GetAllocation()}
		return p, nil
	}
	if p.planning.Policies, err = policySelector(request); err != nil {
		return nil, refuse(ctx, billetv1.Failure_INVALID_REQUEST, "policySelector: %v", err)
	}
	return p, nil
}

func clientOf(ctx context.Context, request *billetv1.AllocateRequest) admission.Client {
	return admission.Client{Namespace: request.GetAllocation().GetNamespace(), Caller: access.CallerOf(ctx)}
}

func (p *planner) keyed() bool { return p.request.GetKey() != "" }

// plan orders the clusters by the policies and the news of this moment.
func (p *planner) plan() (*peers.Table, policy.Plan) {
	table, now := p.table(), time.Now()
	return table, table.Plan(p.planningAt(now), table.Observe(p.selectors, now))
}

func (p *planner) table() *peers.Table {
	if p.local != nil {
		return p.local
	}
	return p.directory.Table(p.namespace)
}

func (p *planner) planningAt(now time.Time) policy.Request {
	planning := p.planning
	if p.request.GetWait() != nil {
		planning.Waited = now.Sub(p.began)
	}
	return planning
}

// targetsOf puts a plan's steps as the search needs them.
func targetsOf(table *peers.Table, steps []policy.Step) []search.Target {
	targets := make([]search.Target, len(steps))
	for i, step := range steps {
		route := &table.Routes[step.Index]
		hopeful := step.Outlook == policy.Down && route.Hopeful()
		targets[i] = search.Target{Cluster: route.Cluster, Index: step.Index, Outlook: step.Outlook, Hopeful: hopeful}
	}
	return targets
}

// explain adds to the plan's own words why each cluster is down or broken.
func (p *planner) explain(table *peers.Table, plan policy.Plan) []*billetv1.Placement {
	now := time.Now()
	placements := table.Explain(p.planningAt(now), plan)
	for i, step := range plan.Steps {
		if _, fault := table.Routes[step.Index].Best(now); fault != nil {
			placements[i].Reason += ": " + fault.String()
		}
	}
	if p.local != nil && p.request.GetCluster() == "" {
		placements[0].Reason = onlyHere + placements[0].GetReason()
	}
	return placements
}

// whyNoPolicy explains a plan that has no cluster to ask.
func (p *planner) whyNoPolicy(table *peers.Table, plan policy.Plan) (billetv1.Failure_Reason, string) {
	selected := len(table.Routes)
	for _, out := range plan.LeftOut {
		if out.Cause == policy.NotSelected {
			selected--
		}
	}
	switch _, unreadable := p.directory.Tables(); {
	case len(table.Routes) == 0 && unreadable != nil:
		return billetv1.Failure_NO_POLICY, fmt.Sprintf("the GameServerAllocationPolicies cannot be read: %v", unreadable)
	case len(table.Routes) == 0:
		return billetv1.Failure_NO_POLICY, fmt.Sprintf(
			"namespace %q has no GameServerAllocationPolicy; create one, or leave multiClusterSetting disabled to allocate here", p.namespace)
	case selected == 0:
		return billetv1.Failure_NO_POLICY, fmt.Sprintf(
			"no GameServerAllocationPolicy in namespace %q matches the policy selector %q; change the selector or the policies' labels",
			p.namespace, p.planning.Policies)
	}
	var reasons []string
	for _, placement := range p.explain(table, plan) {
		if named := p.request.GetCluster(); named == "" || named == placement.GetCluster() {
			reasons = append(reasons, placement.GetPolicy()+": "+peers.Clip(placement.GetReason()))
		}
	}
	return billetv1.Failure_NO_USABLE_POLICY,
		fmt.Sprintf("no GameServerAllocationPolicy in namespace %q is usable (%s)", p.namespace, search.List(reasons))
}
