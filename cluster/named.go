package cluster

import (
	"fmt"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/cluster/internal/index"
)

// newQuery prepares a claim or a check. serverName may be empty.
func newQuery(request *allocation.AllocationRequest, serverName string, allOrNothing bool) index.Query {
	query := index.NewQuery(request)
	if allOrNothing {
		query = query.Fitting(request)
	}
	if serverName != "" {
		query = query.Named(serverName)
	}
	return query
}

// whyNotNamed says why an attempt cannot have the server that it names.
func (n *namespace) whyNotNamed(a *attempt) string {
	name := a.request.GetServerName()
	var why string
	switch s := n.servers[name]; {
	case s == nil:
		why = "is gone, or never was in this cluster"
	case s.candidate == nil:
		why = "is gone or not on offer: it is neither Ready nor Allocated"
	case n.isAside(name):
		why = fmt.Sprintf("is set aside, as %v", n.aside[name].cause)
	case n.splits().Withholds(s.candidate):
		why = "belongs to a release that has no share of matches"
	case s.awaitsAddress:
		why = "has no address yet; its status says why"
	case n.usable[name] == nil:
		why = "is gone or out of touch: its game or its Node is not running"
	case a.query.AsksTooMuchRoom(s.candidate):
		why = "is full: it has less room than the selectors ask for"
		if _, skipped := s.candidate.After(a.request.GetAllocation()); a.request.GetAllOrNothing() && len(skipped) > 0 {
			why = "is full, or cannot take all the actions: with them, " + skipped[0].Message
		}
	case s.allocated():
		why = "does not meet the selectors; it is Allocated"
	default:
		why = "does not meet the selectors; it is Ready"
	}
	return "GameServer " + name + " " + why
}
