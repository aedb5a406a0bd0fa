package federation

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/federation/internal/takeback"
	"github.com/billet-project/billet/internal/keys"
)

const (
	// clockSlack covers the error in our estimate of the other side's clock.
	clockSlack = time.Second
	// maxUnansweredNamed bounds a claim's size in a long wait. A replay of an older attempt is merely sealed.
	maxUnansweredNamed = 64
)

// attempt is one claim that went out, and how it ended.
type attempt struct {
	route    *peers.Route
	endpoint *peers.Endpoint
	request  *peerv1.ClaimRequest
	answer   peers.Answer
	result   search.Result
	took     time.Duration
	// try is set if the claim carried only that selector.
	try *search.Try
}

// hold is the attempt that claimed the server, which for a replay is an earlier one.
func (a *attempt) hold() keys.Hold {
	if replayed := a.answer.GetReplayed(); replayed != nil {
		return keys.HoldFrom(replayed)
	}
	return keys.Hold{Attempt: claim.IDFrom(a.request.GetAttempt()), SentAt: a.request.GetSentAt()}
}

// senderConfig is what the senders of all requests share.
type senderConfig struct {
	cluster        string
	attemptTimeout time.Duration
	retryGrace     time.Duration
	keepUnclaimed  bool
	takeBacks      *takeback.Queue
	retries        search.Budget
	metrics        instruments
}

// sender sends one request's attempts, and takes back those whose answers reach nobody.
type sender struct {
	*senderConfig
	planner *planner
	// unanswered are the keyed attempts whose fate depends on how the request ends.
	unanswered []*attempt
}

// send makes one attempt. With a fallback, it leaves that half of the time.
func (s *sender) send(ctx context.Context, route *peers.Route, endpoint *peers.Endpoint, action search.Action, hasFallback bool) *attempt {
	replayOnly := action.Kind == search.Replay
	began, timeout := time.Now(), cmp.Or(route.Timeout, s.attemptTimeout)
	if deadline, _ := ctx.Deadline(); hasFallback {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ctx, endSpan := startAttemptSpan(ctx, route.Cluster, endpoint.Address)

	clockAhead := endpoint.Settled(ctx).ClockAhead
	capacity := endpoint.Cluster().Capacity(route.Namespace)
	a := &attempt{route: route, endpoint: endpoint, request: s.claimRequest(ctx, route, clockAhead, replayOnly), try: action.Try}
	if !replayOnly {
		a.request.Allocation.GameServerSelectors = s.planner.selectorsAt(route, action.Try)
	}
	a.answer = endpoint.Claim(ctx, a.request)
	a.result = search.Judge(a.answer.ClaimResponse, a.answer.Sent, a.answer.KeepsKeys && endpoint.Cluster().KeepsKeys())
	a.result.Message, a.took = peers.Clip(a.result.Message), time.Since(began)
	switch {
	case a.answer.GetLoading() != nil: // it has no server yet, and is no less clear for that
		a.result.Outcome = a.answer.GetOutcome()
	case a.result.Full() && !replayOnly && action.Try == nil:
		endpoint.NoteFull(peers.Want{Namespace: route.Namespace, Selectors: s.planner.selectors}, capacity, time.Now())
	case a.result.Outcome == billetv1.Outcome_UNKNOWN:
		s.noteUnanswered(a)
	}
	s.metrics.countAttempt(ctx, route.Cluster, a.result.Outcome, a.took)
	endSpan(a.result)
	return a
}

// claimRequest names no policies, so the cluster that gets it never passes it on.
func (s *sender) claimRequest(ctx context.Context, route *peers.Route, clockAhead time.Duration, replayOnly bool) *peerv1.ClaimRequest {
	var id claim.ID
	_, _ = rand.Read(id[:])
	p := s.planner
	deadline, _ := ctx.Deadline()
	request := &peerv1.ClaimRequest{
		Allocation: wanted(p.request.GetAllocation(), route.Namespace),
		Attempt:    id.Bytes(), Sender: s.cluster, Client: clientNumber(p.client),
		SentAt: time.Now().UnixMilli(), ExpiresAt: deadline.Add(clockAhead + clockSlack).UnixMilli(),
		Key: p.key.Bytes(), Request: p.digest.Bytes(), ReplayOnly: replayOnly, ConfirmWithin: p.request.GetConfirmWithin(),
		AcknowledgeWithin: p.request.GetAcknowledgeWithin(), CollectWithin: s.collectWithin(),
	}
	if !replayOnly {
		request.ServerName, request.AllOrNothing = p.request.GetServerName(), p.request.GetAllOrNothing()
	}
	if p.keyed() {
		for _, abandoned := range s.takeBacks.Abandoned(p.key) {
			request.Abandoned = append(request.Abandoned, abandoned.Bytes())
		}
	}
	for _, earlier := range s.unanswered[max(0, len(s.unanswered)-maxUnansweredNamed):] {
		request.Unanswered = append(request.Unanswered, earlier.request.GetAttempt())
	}
	return request
}

// wanted is the part of a request that says which server to claim and what to write on it.
func wanted(request *allocation.AllocationRequest, namespace string) *allocation.AllocationRequest {
	return &allocation.AllocationRequest{
		Namespace: namespace, GameServerSelectors: request.GetGameServerSelectors(), Scheduling: request.GetScheduling(),
		Priorities: request.GetPriorities(), Metadata: request.GetMetadata(), Counters: request.GetCounters(), Lists: request.GetLists(),
	}
}
