package serverindex

import (
	"cmp"
	"math"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Leaving reports whether a server is Shutdown or being deleted, and so no longer counted.
func Leaving(server *agonesv1.GameServer) bool {
	return server.DeletionTimestamp != nil || server.Status.State == agonesv1.StateShutdown
}

// Claimed reports whether a match may be using a server in this state. Such a server is never removed.
func Claimed(state agonesv1.State) bool {
	return state == agonesv1.StateAllocated || state == agonesv1.StateReserved
}

// InService reports whether a server in this state has started and not yet ended.
func InService(state agonesv1.State) bool { return state == agonesv1.StateReady || Claimed(state) }

// Serving is the number of servers in service.
func Serving(totals agonesv1.Totals) int32 {
	return totals.ReadyReplicas + totals.ReservedReplicas + totals.AllocatedReplicas
}

// Tally counts the servers that are not leaving. The template's counters, lists and players appear even with no servers.
func Tally(template *agonesv1.GameServerSpec, servers []*agonesv1.GameServer) agonesv1.Totals {
	totals := agonesv1.Totals{Counters: map[string]agonesv1.Aggregate{}, Lists: map[string]agonesv1.Aggregate{}}
	for key := range template.Counters {
		totals.Counters[key] = agonesv1.Aggregate{}
	}
	for key := range template.Lists {
		totals.Lists[key] = agonesv1.Aggregate{}
	}
	if template.Players != nil {
		totals.Players = &agonesv1.PlayerTotals{}
	}
	for _, server := range servers {
		if Leaving(server) {
			continue
		}
		totals.Replicas++
		state := server.Status.State
		switch state {
		case agonesv1.StateReady:
			totals.ReadyReplicas++
		case agonesv1.StateReserved:
			totals.ReservedReplicas++
		case agonesv1.StateAllocated:
			totals.AllocatedReplicas++
		}
		for key, counter := range server.Status.Counters {
			totals.Counters[key] = plus(totals.Counters[key], counter.Count, counter.Capacity, state)
		}
		for key, list := range server.Status.Lists {
			totals.Lists[key] = plus(totals.Lists[key], int64(len(list.Values)), list.Capacity, state)
		}
		if players := server.Status.Players; players != nil && InService(state) {
			sum := cmp.Or(totals.Players, &agonesv1.PlayerTotals{})
			sum.Count, sum.Capacity = saturating(sum.Count, max(players.Count, 0)), saturating(sum.Capacity, max(players.Capacity, 0))
			totals.Players = sum
		}
	}
	return totals
}

func plus(sum agonesv1.Aggregate, count, capacity int64, state agonesv1.State) agonesv1.Aggregate {
	sum.Count, sum.Capacity = saturating(sum.Count, count), saturating(sum.Capacity, capacity)
	if state == agonesv1.StateAllocated {
		sum.AllocatedCount, sum.AllocatedCapacity = saturating(sum.AllocatedCount, count), saturating(sum.AllocatedCapacity, capacity)
	}
	return sum
}

// saturating adds without wrapping round: the largest int64 is a common way to say "no limit".
func saturating(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
