package sizing

import (
	"errors"
	"math"
	"slices"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// capacitySizer is the Counter and the List policy.
type capacitySizer struct {
	path    string
	policy  *autoscalingv1.CapacityBuffer
	measure measure
	buffer  BufferSize
}

func newCapacitySizer(path string, policy *autoscalingv1.CapacityBuffer, m measure, template *agonesv1.GameServerSpec) (sizer, error) {
	kind := "counter"
	if m.list {
		kind = "list"
	}
	if template != nil && !m.in(template) {
		return nil, invalid("%s.%s.key: the Fleet's template has no %[2]s named %q", path, kind, m.key)
	}
	buffer, err := ParseBufferSize(policy.BufferSize)
	if err != nil {
		return nil, invalid("%s.%s.bufferSize: %v", path, kind, err)
	}
	return capacitySizer{path, policy, m, buffer}, nil
}

func (c capacitySizer) size(in Inputs) (Target, time.Time, error) {
	servers, err := in.Servers()
	if err != nil {
		return Target{}, time.Time{}, err
	}
	template := &in.Fleet.Spec.Template.Spec
	fresh, _ := c.measure.read(template.Counters, template.Lists)
	fleet := measuredFleet{measure: c.measure, fresh: fresh, servers: servers, order: in.ScaleDownOrder}
	result, err := sizeByCapacity(c.policy, c.buffer, fleet)
	if errors.Is(err, errNoRoomInNewServers) {
		err = invalid("%s: %v", c.path, err)
	}
	return result, time.Time{}, err
}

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

// measure names the counter or list that a policy measures.
type measure struct {
	list bool
	key  string
}

func (m measure) read(counters map[string]agonesv1.Counter, lists map[string]agonesv1.List) (room, bool) {
	if m.list {
		list, ok := lists[m.key]
		return room{int64(len(list.Values)), list.Capacity}, ok
	}
	counter, ok := counters[m.key]
	return room{counter.Count, counter.Capacity}, ok
}

func (m measure) in(template *agonesv1.GameServerSpec) bool {
	_, ok := m.read(template.Counters, template.Lists)
	return ok
}

// of reads a server's live value or, until that is filled in, the one it will start with.
func (m measure) of(server *agonesv1.GameServer) room {
	value, ok := m.read(server.Status.Counters, server.Status.Lists)
	if !ok {
		value, _ = m.read(server.Spec.Counters, server.Spec.Lists)
	}
	return value
}

// measuredFleet is a Fleet's servers as a Counter or List policy sees them.
type measuredFleet struct {
	measure measure
	// fresh is what a new server brings.
	fresh   room
	servers []*agonesv1.GameServer
	// order sorts servers as a shrinking set does. It is costly, so it is called only when some server can go.
	order func([]*agonesv1.GameServer) ([]*agonesv1.GameServer, error)
}

var errNoRoomInNewServers = errors.New("new servers start full, so adding some makes no room; raise the capacity in the Fleet's template")

// sizeByCapacity keeps spare room in a counter or list. It never removes a server
// that its next result would add back, so the Fleet's size settles.
func sizeByCapacity(policy *autoscalingv1.CapacityBuffer, size BufferSize, f measuredFleet) (Target, error) {
	var total, allocated room
	for _, server := range f.servers {
		total = total.plus(f.measure.of(server))
		if server.Status.State == agonesv1.StateAllocated {
			allocated = allocated.plus(f.measure.of(server))
		}
	}
	spare := size.spare(allocated.count)
	grown := func(by int64, limited bool) Target {
		return Target{Replicas: toReplicas(int64(len(f.servers)) + int64(toReplicas(by))), Limited: limited}
	}

	switch {
	case size.Percent && allocated.count == 0 && f.fresh.capacity >= policy.MinCapacity:
		return Target{Replicas: 1, Limited: true}, nil
	case total.capacity < policy.MinCapacity:
		if f.fresh.capacity <= 0 {
			return Target{}, errNoRoomInNewServers
		}
		return grown(ceilDiv(policy.MinCapacity-total.capacity, f.fresh.capacity), true), nil
	case total.capacity > policy.MaxCapacity || total.free() > spare:
		return f.shrink(policy, total, spare)
	case total.free() == spare:
		return grown(0, false), nil
	case f.fresh.free() <= 0:
		return Target{}, errNoRoomInNewServers
	}
	wanted := ceilDiv(spare+min(-total.free(), math.MaxInt64-spare), f.fresh.free())
	allowed := (policy.MaxCapacity - total.capacity) / f.fresh.capacity
	return grown(min(wanted, allowed), wanted > allowed), nil
}

// shrink gives up servers for as long as the buffer allows or the maximum demands. Those that a set can
// remove go first; counting a busy one before them would make the set remove an empty one in its place.
func (f measuredFleet) shrink(policy *autoscalingv1.CapacityBuffer, total room, spare int64) (Target, error) {
	var removable, busy []*agonesv1.GameServer
	for _, server := range f.servers {
		if state := server.Status.State; state == agonesv1.StateAllocated || state == agonesv1.StateReserved {
			busy = append(busy, server)
		} else {
			removable = append(removable, server)
		}
	}
	unwanted := func(server *agonesv1.GameServer) bool {
		return total.capacity > policy.MaxCapacity || total.minus(f.measure.of(server)).free() >= spare
	}

	result := Target{Replicas: toReplicas(int64(len(f.servers)))}
	for _, group := range [][]*agonesv1.GameServer{removable, busy} {
		if slices.ContainsFunc(group, unwanted) {
			var err error
			if group, err = f.order(group); err != nil {
				return Target{}, err
			}
		}
		for _, server := range group {
			left := total.minus(f.measure.of(server))
			if !unwanted(server) {
				return result, nil
			}
			if result.Replicas == 1 || left.capacity < policy.MinCapacity {
				return Target{Replicas: result.Replicas, Limited: true}, nil
			}
			total, result = left, Target{Replicas: result.Replicas - 1, Limited: left.free() < spare}
		}
	}
	return result, nil
}
