package federation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
)

const (
	// A build that never acknowledges costs a server for each try. So a request moves to the next cluster after lostPerVisit,
	// and ends after maxLost.
	lostPerVisit, maxLost = 2, 16
	// loadsAllowed is how many whole waits for a game are added to a request's total timeout.
	loadsAllowed = 3
	// awaitTries ride out a replica's restart, in about four seconds.
	awaitTries = 8
	// headStart is time for another region's claim, and for news of it.
	headStart = time.Second
	// leastToCollect keeps a short retry grace from taking a server whose answer is on its way.
	leastToCollect = 2 * time.Second
)

// timeToLoad is what a request may spend waiting for games, beyond its total timeout.
func (p *planner) timeToLoad() time.Duration {
	return loadsAllowed * p.request.GetAcknowledgeWithin().AsDuration()
}

// collectWithin is nil unless a silent game's server may be taken back.
func (s *sender) collectWithin() *durationpb.Duration {
	if s.keepUnclaimed || s.planner.request.GetAcknowledgeWithin() == nil {
		return nil
	}
	return durationpb.New(min(max(s.retryGrace, leastToCollect), time.Hour))
}

// ask tries one cluster and waits for its game, and again if that server is lost. It returns the attempt that won, or nil.
func (c *call) ask(ctx context.Context, route *peers.Route, action search.Action) *attempt {
	for visit := 1; ; visit++ {
		a := c.askOnce(ctx, route, action)
		if a == nil {
			return nil
		}
		if loading, replay := a.answer.GetLoading(), a.result.HoldsKey; loading != nil {
			c.awaitGame(ctx, a)
			switch {
			case !a.result.Full():
				c.record(a)
			case replay:
				c.loseReplay(ctx, a)
			case c.loseClaim(a, loading.GetJoined()) && visit < lostPerVisit && c.hasTimeToStay(ctx, action):
				c.search.Show(route.Cluster, a.endpoint.Address, a.result, a.took)
				continue
			default:
				c.record(a)
			}
		}
		if a.result.Outcome != billetv1.Outcome_ALLOCATED {
			return nil
		}
		return a
	}
}

// loseClaim deals with a server that was claimed and not handed over. It reports whether the same claim may find another.
func (c *call) loseClaim(a *attempt, joined bool) (another bool) {
	c.noteLost(a)
	if c.request.GetServerName() != "" {
		c.search.GiveUp()
		return false
	}
	if joined && a.try != nil { // that match is over, so the next selector may have its turn
		return false
	}
	a.result.Outcome, a.result.Refusal, a.result.Again = billetv1.Outcome_NOT_DONE, billetv1.Failure_NO_SERVER, true
	return !c.search.Refused()
}

// loseReplay has the round begin again, after a pause. The call that made the claim may still
// be running in another region, and is about to claim anew: this one must hear of that, and not race it.
func (c *call) loseReplay(ctx context.Context, a *attempt) {
	c.noteLost(a)
	c.search.Show(a.route.Cluster, a.endpoint.Address, a.result, a.took)
	c.finder.recent.Forget(c.key, a.route.Place())
	sleep(ctx, headStart)
	c.keyLost, c.checkedAll = true, false
}

func (c *call) noteLost(a *attempt) {
	if c.lost = append(c.lost, a.route.Cluster+": "+a.result.Message); len(c.lost) >= maxLost {
		c.search.GiveUp()
	}
}

// hasTimeToStay reports whether another silent game here would leave the next cluster's game its whole time.
func (c *call) hasTimeToStay(ctx context.Context, action search.Action) bool {
	deadline, _ := ctx.Deadline()
	return ctx.Err() == nil && (!action.HasFallback() || time.Until(deadline) > 2*c.request.GetAcknowledgeWithin().AsDuration())
}

// describeLost is added to a request's error.
func (c *call) describeLost() string {
	if len(c.lost) == 0 {
		return ""
	}
	last := c.lost[len(c.lost)-1]
	if len(c.lost) > 1 {
		last += fmt.Sprintf(", like %d before it", len(c.lost)-1)
	}
	return fmt.Sprintf(`; no game acknowledged (%s); have it call SetAnnotation("acknowledged", …), or raise acknowledgeWithin`, last)
}

// awaitGame replaces an answer that has no server yet with the final one. The wait takes no slot, and says nothing of the cluster's health.
func (c *call) awaitGame(ctx context.Context, a *attempt) {
	c.slots.release()
	if c.leaveLine != nil {
		defer c.leaveLine()()
	}
	began, first := time.Now(), a.answer.ClaimResponse
	final, err := c.sender.collect(ctx, a)
	if err != nil {
		why := status.Convert(err).Message()
		if deadline, _ := ctx.Deadline(); ctx.Err() != nil || time.Until(deadline) <= a.endpoint.View().RoundTrip {
			why = "the request's time ran out"
		}
		final = &peerv1.ClaimResponse{
			Outcome: billetv1.Outcome_UNKNOWN, Replayed: first.GetReplayed(),
			Message: fmt.Sprintf("GameServer %s was not heard to acknowledge: %s", first.GetLoading().GetServerName(), why),
		}
		if first.GetLoading().GetJoined() { // the seats are taken, and a join is never taken back
			c.search.GiveUp()
		}
	}
	final.Warnings = slices.Concat(first.GetWarnings(), final.GetWarnings())
	a.answer.ClaimResponse, a.result = final, search.Judge(final, true, true)
	a.result.Message, a.took = peers.Clip(a.result.Message), a.took+time.Since(began)
	if a.result.Outcome == billetv1.Outcome_UNKNOWN {
		c.sender.noteUnanswered(a)
	}
}

// collect asks the attempt's cluster for the server until it gives a clear answer, or has failed to several times.
func (s *sender) collect(ctx context.Context, a *attempt) (reply *peerv1.ClaimResponse, err error) {
	request := &peerv1.AwaitGameRequest{Claim: proto.CloneOf(a.request), Loading: proto.CloneOf(a.answer.GetLoading())}
	request.Claim.Allocation = &allocation.AllocationRequest{Namespace: a.route.Namespace}
	due := time.Now().Add(request.GetLoading().GetLeft().AsDuration())
	ctx, cancel := context.WithDeadline(ctx, due.Add(max(a.route.Timeout, s.attemptTimeout)))
	defer cancel()
	endpoint, pauses := a.endpoint, newPauses()
	for try := 1; ; try++ {
		request.Loading.Left = durationpb.New(max(0, time.Until(due)))
		if reply, err = endpoint.Cluster().AwaitGame(ctx, request); err == nil || try == awaitTries {
			return reply, err
		}
		if sleep(ctx, pauses.NextBackOff()); ctx.Err() != nil {
			return nil, err
		}
		if usable := a.route.Usable(time.Now()); len(usable) > 0 {
			endpoint = usable[try%len(usable)]
		}
	}
}
