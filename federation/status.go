package federation

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/policy"
)

func (s service) Status(ctx context.Context, request *billetv1.StatusRequest) (*billetv1.StatusResponse, error) {
	if err := s.checkServing(ctx, request.GetNamespace()); err != nil {
		return nil, err
	}
	table := s.directory.Table(request.GetNamespace())
	policies := describe(table)
	fleets, omitted := s.tally.Fleets.Status(request.GetNamespace())
	return &billetv1.StatusResponse{
		Cluster: s.name, Policies: policies, SoldOut: s.soldOut(request.GetNamespace(), table, policies), Replicas: s.group.Names(),
		PendingTakeBacks: uint32(s.takeBacks.Pending()[request.GetNamespace()]), Fleets: fleets, OmittedFleets: uint32(omitted),
		Rollouts: s.rollouts.Status(request.GetNamespace(), table),
	}, nil
}

// describe gives each policy's status, in the table's order.
func describe(table *peers.Table) []*billetv1.PolicyStatus {
	now := time.Now()
	statuses := make([]*billetv1.PolicyStatus, len(table.Routes))
	for i := range table.Routes {
		statuses[i] = describeRoute(&table.Routes[i], now)
	}
	noteDisagreements(table, statuses)
	plan := table.Plan(policy.Request{}, table.Observe(hashSelectors(nil), now))
	for _, step := range plan.Steps {
		statuses[step.Index].Share = plan.Share(step)
	}
	for _, out := range plan.LeftOut {
		status := statuses[out.Index]
		if out.Cause == policy.Duplicate {
			status.Ready, status.Reason = false, "DuplicateClusterName"
			status.Message = "another policy has the same clusterName and is used instead, unless a policy selector tells them apart; " +
				"if they are for one cluster, keep one policy with the labels of both and delete the other, " +
				"and if they are for two, give each cluster its own name"
			continue
		}
		message := "its weight is 0, so it gets no new matches; raise the weight to use it again"
		if status.JoinsOnly = table.Routes[out.Index].JoinsOnly; status.GetJoinsOnly() {
			message = "its weight is 0, so it gets no new matches, but its running ones can be joined; raise the weight to use it again"
		}
		if !status.GetReady() {
			message += " (it is also " + status.GetReason() + ": " + status.GetMessage() + ")"
		}
		status.Ready, status.Reason, status.Message = false, reasonDrained, message
	}
	return statuses
}

func describeRoute(route *peers.Route, now time.Time) *billetv1.PolicyStatus {
	status := &billetv1.PolicyStatus{
		Policy: route.Name, Cluster: route.Cluster, Region: route.Region, Priority: route.Priority, Weight: route.Weight,
	}
	endpoint, fault := route.Best(now)
	if fault != nil {
		status.Reason, status.Message = string(fault.Reason), fault.String()
	}
	if endpoint == nil {
		return status
	}
	view, cluster := endpoint.View(), endpoint.Cluster()
	status.StockAgones = !cluster.KeepsKeys()
	if expiry := endpoint.CertificateExpiry(); !expiry.IsZero() {
		status.CertificateExpiry = timestamppb.New(expiry)
	}
	if view.Phase == peers.Up {
		status.RoundTrip = durationpb.New(view.RoundTrip)
		countServers(status, cluster.Capacity(route.Namespace), cluster.Fleets(route.Namespace))
		status.FleetsComplete = status.GetFleetsComplete() && fault == nil // without its API server, its counts are old
	}
	if fault == nil {
		status.Ready = view.Phase == peers.Up
		status.Reason, status.Message = cluster.Describe()
	}
	return status
}
