package federation

import (
	"context"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/policy"
)

// Explain makes the plan that Allocate would, on the replica that would.
// Without a key, the order within a priority is one draw of many.
func (s service) Explain(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.ExplainResponse, error) {
	if err := s.admit(ctx, request.GetAllocation().GetNamespace()); err != nil {
		return nil, err
	}
	ctx = s.receive(ctx)
	if s.needsOwner(request) {
		for _, owner := range s.group.Ahead(request.GetAllocation().GetNamespace()) {
			if reply, err := billetv1.NewAllocatorClient(owner).Explain(access.SendTargets(ctx), request); err == nil || billetv1.FailureOf(err) != nil {
				return reply, err
			}
		}
	}
	c, err := s.newCall(ctx, request)
	if err != nil {
		return nil, err
	}
	table, plan := c.plan()
	if len(table.Routes) == 0 {
		return nil, c.noPolicy(table, plan)
	}
	reply := &billetv1.ExplainResponse{Placements: c.explain(table, plan)}
	if c.key != (claim.ID{}) {
		if holders := c.holders(c.key, table.Routes); len(holders) > 0 {
			reply.KeyCluster = holders[0].route.Cluster
		}
	}
	return reply, nil
}

// explain adds to the plan's own words why each cluster is down or broken.
func (c *call) explain(table *routes.Table, plan policy.Plan) []*billetv1.Placement {
	now := time.Now()
	placements := table.Explain(c.planningAt(now), plan)
	for i, step := range plan.Steps {
		if _, fault := table.Routes[step.Index].Best(now); fault != nil {
			placements[i].Reason += ": " + fault.String()
		}
	}
	if c.local != nil {
		placements[0].Reason = "multiClusterSetting is not enabled, so only this cluster is asked; " + placements[0].GetReason()
	}
	return placements
}
