package federation

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/policy"
)

// logged returns the line of a call, which has only its plan.
func logged(t *testing.T, call func(context.Context)) (line allocationlog.Line) {
	var plan allocationlog.Plan
	call(allocationlog.WithPlan(t.Context(), &plan))
	require.NoError(t, json.Unmarshal(new(allocationlog.Line).Append(nil, &plan), &line))
	return line
}

func TestRepliesSayWhatWasPassedOver(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 0), w.region("us", 2)
	eu.policy("drained", "x", w.address(), 1, func(p *gsap) { p.Spec.Weight = 0 })
	eu.policy("dead", "x", w.address(), 1)
	eu.policy("dead-reserve", "x", w.address(), 9)
	eu.use(eu, 2)
	eu.use(us, 3)
	eu.awaitReason("dead", "Unreachable")
	eu.awaitReason("dead-reserve", "Unreachable")
	eu.awaitAvailable("us", 2)

	var reply *billetv1.AllocateResponse
	line := logged(t, func(ctx context.Context) {
		var err error
		reply, err = eu.api().Allocate(ctx, eu.request(key("match")))
		require.NoError(t, err)
	})
	reasons := map[string]string{}
	for _, passed := range reply.GetPassedOver() {
		reasons[passed.GetCluster()] = passed.GetReason()
	}
	require.Len(t, reasons, 3, "the reserve would not have come first: %v", reasons)
	require.Contains(t, reasons["eu"], "full")
	require.Regexp(t, "^down: .*refused", reasons["dead"])
	require.Contains(t, reasons["drained"], "drained")

	var plan []string
	for _, p := range line.Plan {
		plan = append(plan, fmt.Sprint(p.Place, " ", p.Cluster))
	}
	require.Equal(t, []string{"1 us", "2 eu", "3 dead", "4 dead-reserve", "0 drained"}, plan)
	require.Regexp(t, "^down; priority 1, weight 100: .*refused", line.Plan[2].Reason)

	require.Empty(t, eu.mustAllocate(key("match")).GetPassedOver(), "a replay")
	require.Empty(t, us.mustAllocate(hereOnly).GetPassedOver())
}

func TestTheWantedClusterIgnoresHealthAndCapacity(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 0), w.region("us", 1)
	eu.policy("drained", "x", w.address(), 1, func(p *gsap) { p.Spec.Weight = 0 })
	eu.policy("dead", "x", w.address(), 2)
	eu.use(us, 3)
	eu.awaitReason("dead", "Unreachable")
	eu.awaitAvailable("us", 1)
	plan := allocationlog.Plan{OnlyWanted: true}
	reply, err := eu.api().Allocate(allocationlog.WithPlan(t.Context(), &plan), eu.request())
	require.NoError(t, err)
	require.Equal(t, []string{"dead", "us"}, []string{plan.Wanted, reply.GetCluster()})

	plan.Reset()
	eu.useAgones("stock", 1, nil)
	request := eu.request(key("confirmed"))
	request.ConfirmWithin = durationpb.New(time.Minute)
	_, _ = eu.api().Allocate(allocationlog.WithPlan(t.Context(), &plan), request) // no server is left
	require.Equal(t, "dead", plan.Wanted, "stock Agones could never have served it")
}

func TestTheWantedClusterReachesTheEntryReplica(t *testing.T) {
	eu, replicas := newWorld(t).replicated(1)
	for i, owner := range []*replica{replicas[0], replicas[2]} { // the second finds no server left
		plan := allocationlog.Plan{OnlyWanted: true}
		request := eu.request(hereOnly, key(keyOf(owner, eu.namespace)))
		reply, err := replicas[1].api().Allocate(allocationlog.WithPlan(t.Context(), &plan), request)
		require.Equal(t, i == 0, err == nil, "%v", err)
		require.Equal(t, "eu", plan.Wanted)
		if err == nil {
			require.Empty(t, reply.ProtoReflect().GetUnknown())
		}
	}
}

func TestTheOwnersPlanReachesTheEntryReplica(t *testing.T) {
	w := newWorld(t)
	eu, replicas := w.replicated(1)
	entry, owner := replicas[1], replicas[2]
	for _, served := range []bool{true, false} {
		request := eu.request(hereOnly, key(keyOf(owner, eu.namespace)))
		if !served {
			fleet("absent")(request)
			request.Key = keyOf(replicas[0], eu.namespace)
		}
		line := logged(t, func(ctx context.Context) {
			reply, err := entry.api().Allocate(ctx, request)
			require.Equal(t, served, err == nil, err)
			require.Empty(t, reply.ProtoReflect().GetUnknown(), "the caller is not sent the plan")
		})
		require.Len(t, line.Plan, 1)
		require.Contains(t, line.Plan[0].Reason, onlyHere)
	}
}

// planned is a call that has planned over so many regions, in order of their numbers. It has asked none.
func planned(regions int, request *billetv1.AllocateRequest, seen []policy.Observation) *call {
	var resources []*gsap
	for i := range regions {
		name := fmt.Sprint("region-", i)
		resources = append(resources, &gsap{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: multiclusterv1.PolicySpec{
			Priority: int32(i), Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{ClusterName: name, AllocationEndpoints: []string{name}},
		}})
	}
	table := &peers.Table{Table: policy.NewTable(resources, "entry")}
	for i := range table.Policies {
		table.Routes = append(table.Routes, peers.Route{Policy: &table.Policies[i]})
	}
	planning := policy.Request{Allocate: request}
	return &call{planner: &planner{}, used: usedPlan{Plan: table.Plan(planning, seen), table: table, planning: planning}}
}

func (c *call) winAt(place int) *attempt {
	return &attempt{route: &c.used.table.Routes[c.used.Steps[place-1].Index]}
}

func TestALongPlanKeepsWhatExplainsTheResult(t *testing.T) {
	seen := make([]policy.Observation, 300)
	for i := range 100 {
		seen[i].Outlook = policy.LooksFull
	}
	c := planned(len(seen), nil, seen)
	won := c.winAt(150)
	line := logged(t, func(ctx context.Context) { c.logPlan(ctx, won) })
	require.Equal(t, len(seen), len(line.Plan)+line.PlanOmitted)
	require.Equal(t, []any{150, won.route.Cluster}, []any{line.Plan[firstStepsLogged].Place, line.Plan[firstStepsLogged].Cluster})
	require.Equal(t, 201, line.Plan[firstStepsLogged+1].Place)
	require.Contains(t, line.Plan[firstStepsLogged+1].Reason, "looks full")
	require.Len(t, c.passedOver(won), maxPassedOver)
}

// BenchmarkLogPlan is the part of a log line's cost that gateway's BenchmarkLogLine leaves out, and that of passed_over.
func BenchmarkLogPlan(b *testing.B) {
	for _, regions := range []int{1, 10, 200} {
		b.Run(fmt.Sprint(regions, " regions"), func(b *testing.B) {
			c := planned(regions, nil, nil)
			ctx, won := allocationlog.WithPlan(b.Context(), new(allocationlog.Plan)), c.winAt(1)
			b.ReportAllocs()
			for b.Loop() {
				c.logPlan(ctx, won)
				c.passedOver(won)
			}
		})
	}
}
