package federation

import (
	"context"
	"time"

	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/policy"
)

// probesFresh lets a waiting request whose turn comes at once use the answers that it has just had.
const probesFresh = 100 * time.Millisecond

// tries lists each selector but the last in each cluster, for a request with selectorsFirst. The last needs none:
// the usual search follows, and by then nothing is left for the others to match.
func (p *planner) tries(table *peers.Table) (tries []search.Try) {
	selectors := p.request.GetAllocation().GetGameServerSelectors()
	if !p.request.GetSelectorsFirst() || len(selectors) < 2 {
		return nil
	}
	now := time.Now()
	seen := table.Observe(p.selectors, now)
	for i := range seen { // a summary may be older than the player's match
		if seen[i].Capacity = nil; seen[i].Outlook == policy.LooksFull {
			seen[i].Outlook = policy.Open
		}
	}
	targets := targetsOf(table, table.Plan(p.planningAt(now), seen).Steps)
	if len(targets) < 2 {
		return nil
	}
	for i, selector := range selectors[:len(selectors)-1] {
		for _, target := range targets {
			if joining.IsJoin(selector) || !table.Routes[target.Index].JoinsOnly {
				tries = append(tries, search.Try{Target: target, Selector: i, Rejoin: joining.IsRejoin(selector)})
			}
		}
	}
	return tries
}

// leadingJoins cuts tries at the first selector of a Ready server, for which a request that waits must stand in line.
func (p *planner) leadingJoins(tries []search.Try) []search.Try {
	joins := joining.Leading(p.request.GetAllocation().GetGameServerSelectors())
	for i, try := range tries {
		if try.Selector >= joins {
			return tries[:i]
		}
	}
	return tries
}

// selectorsAt returns the selectors to send to a cluster. Leaving the others out works with any peer, however old.
// A plan has a drained cluster only if some are left.
func (p *planner) selectorsAt(route *peers.Route, try *search.Try) []*allocation.GameServerSelector {
	selectors := p.request.GetAllocation().GetGameServerSelectors()
	if try != nil {
		return selectors[try.Selector : try.Selector+1]
	}
	if route.JoinsOnly {
		return joining.Only(p.request)
	}
	return selectors
}

// probes asks every cluster about every selector at once, without claiming. Each is its own Check, which every release answers.
type probes struct {
	of      map[probeID]*probe
	cancels []context.CancelFunc
	// freshUntil is set by the end of the round that first used them.
	freshUntil time.Time
}

type probeID struct {
	selector int
	place    peers.Place
}

// probe may be read once done is closed.
type probe struct {
	done    chan struct{}
	found   search.Finding
	trouble string
}

func (c *call) dropStaleProbes() {
	if !c.probes.freshUntil.IsZero() && time.Now().After(c.probes.freshUntil) {
		c.probes.stop()
		c.probes = probes{}
		c.search.ForgetFindings()
	}
}

// startProbes sends those that the tries lack. They get half of the time left, so that a silent cluster leaves some for a claim.
func (c *call) startProbes(ctx context.Context, table *peers.Table, tries []search.Try) {
	if c.probes.of == nil {
		c.probes.of = map[probeID]*probe{}
	}
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(checkTimeout, time.Until(deadline)/2))
	c.probes.cancels = append(c.probes.cancels, cancel)
	for _, try := range tries {
		route := &table.Routes[try.Index]
		if id := (probeID{try.Selector, route.Place()}); try.Askable() && c.probes.of[id] == nil {
			asked := &probe{done: make(chan struct{})}
			c.probes.of[id] = asked
			request := c.checkRequest(route, c.selectorsAt(route, &try))
			go func() {
				defer close(asked.done)
				asked.found, asked.trouble = askProbe(ctx, route, request)
			}()
		}
	}
}

// askProbe tries a cluster's endpoints until one answers.
func askProbe(ctx context.Context, route *peers.Route, request *peerv1.CheckRequest) (found search.Finding, trouble string) {
	trouble = "it was down a moment ago"
	for _, endpoint := range route.Usable(time.Now()) {
		if endpoint.Settled(ctx).Phase == peers.Up && !endpoint.Cluster().KeepsKeys() {
			return search.CannotSay, ""
		}
		reply, err := endpoint.Cluster().Check(ctx, request)
		switch {
		case err != nil:
			trouble = "it gave no answer: " + peers.Clip(status.Convert(err).Message())
		case reply.GetMatches() || reply.GetHolding() != nil:
			return search.HasServer, ""
		default:
			return search.NoServer, ""
		}
	}
	return search.Silent, trouble
}

// readProbe waits for one answer. A probe ends by itself, before the request's time does.
func (c *call) readProbe(ctx context.Context, table *peers.Table, action search.Action) {
	route := &table.Routes[action.Target.Index]
	id := probeID{action.Try.Selector, route.Place()}
	if c.probes.of[id] == nil && action.Target.Askable() {
		c.startProbes(ctx, table, action.Tries)
	}
	asked := c.probes.of[id]
	if asked == nil {
		c.search.Probed(search.Silent, peers.Clip(whyUnreachable(route).Error()))
		return
	}
	<-asked.done
	c.search.Probed(asked.found, asked.trouble)
}

func (p *probes) endRound() {
	if p.of != nil && p.freshUntil.IsZero() {
		p.freshUntil = time.Now().Add(probesFresh)
	}
}

func (p *probes) stop() {
	for _, cancel := range p.cancels {
		cancel()
	}
}
