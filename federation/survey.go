package federation

import (
	"context"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/policy"
)

// checkTimeout is generous: a check is answered from memory.
const checkTimeout = 2 * time.Second

// survey asks many clusters at once, without claiming. It is why "no server" takes
// one round trip and not their sum, though a hint alone is never believed.
type survey struct {
	cancel context.CancelFunc
	checks map[*routes.Route]*check
}

type check struct {
	door     *routes.Door
	capacity *peerv1.Capacity
	done     chan struct{}
	reply    *peerv1.CheckResponse
	err      error
	took     time.Duration
}

func (c *call) startSurvey(ctx context.Context, table *routes.Table, steps []policy.Step) *survey {
	var live []*routes.Route
	for _, step := range steps {
		if step.Outlook < policy.Down {
			live = append(live, &table.Routes[step.Index])
		}
	}
	return startSurvey(ctx, live, func(namespace string) *peerv1.CheckRequest {
		return &peerv1.CheckRequest{Namespace: namespace, Selectors: c.request.GetAllocation().GetGameServerSelectors(), Key: c.key.Bytes()}
	})
}

// startSurvey checks each route that is connected and runs Billet.
func startSurvey(ctx context.Context, to []*routes.Route, question func(namespace string) *peerv1.CheckRequest) *survey {
	s := &survey{checks: map[*routes.Route]*check{}}
	ctx, s.cancel = context.WithTimeout(ctx, checkTimeout)
	for _, route := range to {
		door, _ := route.Best(time.Now())
		if door == nil || door.View().Phase != link.Up || door.View().Stock {
			continue
		}
		asked := &check{door: door, capacity: door.Capacity(route.Namespace), done: make(chan struct{})}
		s.checks[route] = asked
		go func() {
			defer close(asked.done)
			began := time.Now()
			asked.reply, asked.err = door.Check(ctx, question(route.Namespace))
			asked.took = time.Since(began)
		}()
	}
	return s
}

// foundFull records a cluster as full if its check says so. It waits for the check only if that answer is likely.
func (s *survey) foundFull(ctx context.Context, c *call, route *routes.Route, outlook policy.Outlook) bool {
	if s == nil || s.checks[route] == nil {
		return false
	}
	asked := s.checks[route]
	if outlook == policy.LooksFull {
		await(ctx, asked.done)
	}
	if !isClosed(asked.done) || asked.err != nil || asked.reply.GetMatches() || asked.reply.GetHolding() != nil {
		return false
	}
	asked.door.NoteFull(routes.Want{Namespace: route.Namespace, Selectors: c.selectors}, asked.capacity, time.Now())
	c.record(route, asked.door.Endpoint, verdict{outcome: billetv1.Outcome_FULL, reached: true}, asked.took)
	c.metrics.countAttempt(ctx, route.Cluster, billetv1.Outcome_FULL, asked.took)
	return true
}

func (s *survey) stop() {
	if s != nil {
		s.cancel()
	}
}
