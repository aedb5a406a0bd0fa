package federation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/matches"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/joining"
)

// playersMatches are the matches that a rejoin looks for, with or without room. Under allOrNothing, a probe or a claim
// cannot tell a full one from none. They are listed beside the probes, so that costs no further round trip.
type playersMatches struct {
	done   chan struct{}
	cancel context.CancelFunc
	// found may be read once done is closed.
	found []*billetv1.Match
}

// listPlayersMatches returns nil for a request that needs no such list.
func (p *planner) listPlayersMatches(ctx context.Context) *playersMatches {
	asked := p.request.GetAllocation()
	selectors := asked.GetGameServerSelectors()
	needsRoom := p.request.GetAllOrNothing() && len(asked.GetLists())+len(asked.GetCounters()) > 0
	if !needsRoom || !p.request.GetSelectorsFirst() || len(selectors) < 2 {
		return nil
	}
	rejoins := slices.DeleteFunc(slices.Clone(selectors[:len(selectors)-1]), func(s *allocation.GameServerSelector) bool {
		return !joining.IsRejoin(s)
	})
	if len(rejoins) == 0 {
		return nil
	}
	table, plan := p.plan()
	var routes []peers.Route
	for _, step := range plan.Steps {
		routes = append(routes, table.Routes[step.Index])
	}
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(checkTimeout, time.Until(deadline)/2))
	listed := &playersMatches{done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(listed.done)
		// One of the two may be the server that this request is given. With no token, List cannot fail.
		page, _ := matches.List(ctx, matches.SourcesOf(routes, ""), &billetv1.ListMatchesRequest{Selectors: rejoins, PageSize: 2})
		listed.found = page.GetMatches()
	}()
	return listed
}

func (m *playersMatches) stop() {
	if m != nil {
		m.cancel()
	}
}

// warnOfNoRoom adds to the winner's warnings if the player has another match. It names no server, as the caller may not have the verb list.
func (c *call) warnOfNoRoom(ctx context.Context, listed *playersMatches, won *attempt) {
	if listed == nil || won == nil || !c.mayHaveMissedARejoin(won) {
		return
	}
	if await(ctx, listed.done); !isClosed(listed.done) {
		return
	}
	for _, match := range listed.found {
		if match.GetCluster() != won.route.Cluster || match.GetServerName() != won.answer.GetServer().GetGameServerName() {
			won.answer.Warnings = append(won.answer.Warnings, fmt.Sprintf(
				"allOrNothing: the player may now have two matches, as one in cluster %q was found and not joined; "+
					"a match with no room for all is passed over", match.GetCluster()))
			return
		}
	}
}
