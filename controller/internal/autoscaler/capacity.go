package autoscaler

import (
	"errors"
	"math"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// room is a counter or list: on one server, or summed.
type room struct{ count, capacity int64 }

func (r room) free() int64 { return r.capacity - r.count }

// plus saturates, since games use the largest int64 for "no limit".
func (r room) plus(other room) room {
	return room{r.count + min(other.count, math.MaxInt64-r.count), r.capacity + min(other.capacity, math.MaxInt64-r.capacity)}
}

func (r room) minus(other room) room {
	return room{r.count - other.count, r.capacity - other.capacity}
}

// gauge names the counter or list that a policy measures.
type gauge struct {
	list bool
	key  string
}

func (g gauge) read(counters map[string]agonesv1.Counter, lists map[string]agonesv1.List) (room, bool) {
	if g.list {
		list, ok := lists[g.key]
		return room{int64(len(list.Values)), list.Capacity}, ok
	}
	counter, ok := counters[g.key]
	return room{counter.Count, counter.Capacity}, ok
}

func (g gauge) in(template *agonesv1.GameServerSpec) bool {
	_, ok := g.read(template.Counters, template.Lists)
	return ok
}

// of reads a server's live value or, until that is filled in, the one it will start with.
func (g gauge) of(server *agonesv1.GameServer) room {
	value, ok := g.read(server.Status.Counters, server.Status.Lists)
	if !ok {
		value, _ = g.read(server.Spec.Counters, server.Spec.Lists)
	}
	return value
}

// stock is a Fleet's servers as a Counter or List policy sees them.
type stock struct {
	gauge gauge
	// fresh is what a new server brings.
	fresh   room
	servers []*agonesv1.GameServer
	// order sorts servers as a shrinking set does. It is costly, so it is called only when some server can go.
	order func([]*agonesv1.GameServer) ([]*agonesv1.GameServer, error)
}

var errNoRoomInNewServers = errors.New("new servers start full, so adding some makes no room; raise the capacity in the Fleet's template")

// sizeByCapacity keeps spare room in a counter or list. Acting on its result and asking again settles:
// it never removes a server that it would then add back.
func sizeByCapacity(policy *autoscalingv1.CapacityBuffer, size bufferSize, s stock) (target, error) {
	var total, allocated room
	for _, server := range s.servers {
		total = total.plus(s.gauge.of(server))
		if server.Status.State == agonesv1.StateAllocated {
			allocated = allocated.plus(s.gauge.of(server))
		}
	}
	spare := size.spare(allocated.count)
	grown := func(by int64, limited bool) target {
		return target{toReplicas(int64(len(s.servers)) + int64(toReplicas(by))), limited}
	}

	switch {
	case size.percent && allocated.count == 0 && s.fresh.capacity >= policy.MinCapacity:
		return target{replicas: 1, limited: true}, nil
	case total.capacity < policy.MinCapacity:
		if s.fresh.capacity <= 0 {
			return target{}, errNoRoomInNewServers
		}
		return grown(ceilDiv(policy.MinCapacity-total.capacity, s.fresh.capacity), true), nil
	case total.capacity > policy.MaxCapacity || total.free() > spare:
		return s.shrink(policy, total, spare)
	case total.free() == spare:
		return grown(0, false), nil
	case s.fresh.free() <= 0:
		return target{}, errNoRoomInNewServers
	}
	wanted := ceilDiv(spare+min(-total.free(), math.MaxInt64-spare), s.fresh.free())
	allowed := (policy.MaxCapacity - total.capacity) / s.fresh.capacity
	return grown(min(wanted, allowed), wanted > allowed), nil
}

// shrink gives up servers for as long as the buffer allows or the maximum demands. Those that a set can
// remove go first; counting a busy one before them would make the set remove an empty one in its place.
func (s stock) shrink(policy *autoscalingv1.CapacityBuffer, total room, spare int64) (target, error) {
	var removable, busy []*agonesv1.GameServer
	for _, server := range s.servers {
		if state := server.Status.State; state == agonesv1.StateAllocated || state == agonesv1.StateReserved {
			busy = append(busy, server)
		} else {
			removable = append(removable, server)
		}
	}
	unwanted := func(server *agonesv1.GameServer) bool {
		return total.capacity > policy.MaxCapacity || total.minus(s.gauge.of(server)).free() >= spare
	}

	result := target{replicas: toReplicas(int64(len(s.servers)))}
	for _, group := range [][]*agonesv1.GameServer{removable, busy} {
		if slices.ContainsFunc(group, unwanted) {
			var err error
			if group, err = s.order(group); err != nil {
				return target{}, err
			}
		}
		for _, server := range group {
			left := total.minus(s.gauge.of(server))
			if !unwanted(server) {
				return result, nil
			}
			if result.replicas == 1 || left.capacity < policy.MinCapacity {
				return target{replicas: result.replicas, limited: true}, nil
			}
			total, result = left, target{replicas: result.replicas - 1, limited: left.free() < spare}
		}
	}
	return result, nil
}
