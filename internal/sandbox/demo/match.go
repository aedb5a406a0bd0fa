package demo

import (
	"context"
	"fmt"
	"strings"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

// patient is the deadline of requests whose speed is not the point.
const patient = 30 * time.Second

// match is a request that got a server.
type match struct {
	*billetv1.AllocateResponse
	key  string
	took time.Duration
}

func (m match) name() string { return m.GetServer().GetGameServerName() }

func (m match) String() string {
	server := m.GetServer()
	text := fmt.Sprintf("%-9s  %-8s  %s at %s:%d  %4d ms",
		m.key, m.GetCluster(), m.name(), server.GetAddress(), server.GetPorts()[0].GetPort(), m.took.Milliseconds())
	for _, attempt := range m.GetAttempts() {
		if outcome := attempt.GetOutcome(); outcome != billetv1.Outcome_ALLOCATED {
			text += fmt.Sprintf("  (%s: %s)", attempt.GetCluster(), strings.ToLower(strings.ReplaceAll(outcome.String(), "_", " ")))
		}
	}
	return text
}

func (s *story) request() *billetv1.AllocateRequest {
	s.matches++
	return &billetv1.AllocateRequest{Allocation: sandbox.Request(), Key: fmt.Sprint("match-", s.matches)}
}

// requestBoundFor finds a key for which the region is the first choice.
func (s *story) requestBoundFor(ctx context.Context, region string) (request *billetv1.AllocateRequest, err error) {
	err = sandbox.Await(ctx, "a key that prefers "+region, func(ctx context.Context) error {
		request = s.request()
		plan, err := s.billet.Explain(ctx, request)
		if err == nil && (len(plan.GetPlacements()) == 0 || plan.GetPlacements()[0].GetCluster() != region) {
			err = fmt.Errorf("the plan is %v", plan)
		}
		return err
	})
	return request, err
}

// play makes one call, with no retry, and greets the server it gets.
func (s *story) play(ctx context.Context, request *billetv1.AllocateRequest, deadline time.Duration) (match, error) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	started := time.Now()
	response, err := s.billet.Allocate(ctx, request)
	if err != nil {
		return match{}, fmt.Errorf("allocating %s: %w", request.GetKey(), err)
	}
	m := match{response, request.GetKey(), time.Since(started)}
	s.playing = append(s.playing, m)
	return m, sandbox.Say(m.GetServer(), "hello from "+m.key)
}

// finishMatches has every game in play return to Ready.
func (s *story) finishMatches(ctx context.Context) error {
	for _, m := range s.playing {
		if err := s.federation.Region(m.GetCluster()).Rematch(ctx, m.GetServer()); err != nil {
			return err
		}
	}
	s.playing = nil
	return nil
}

// settle waits until the entry region knows that every region is healthy and has all its servers free.
func (s *story) settle(ctx context.Context) error {
	return sandbox.Await(ctx, entry+" to hear from every region", func(ctx context.Context) error {
		status, err := s.billet.Status(ctx, &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		for _, policy := range status.GetPolicies() {
			if !policy.GetReady() || policy.GetAvailable() != serversPerRegion {
				return fmt.Errorf("it sees %v", policy)
			}
		}
		return err
	})
}

func since(start time.Time) time.Duration { return time.Since(start).Round(10 * time.Millisecond) }
