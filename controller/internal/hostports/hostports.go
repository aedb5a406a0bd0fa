// Package hostports hands out host ports before a server's Node is known. It always
// picks a least used number, so that the scheduler, which keeps equal ports on
// different Nodes, needs as few Nodes as possible. Its whole state is rebuilt from
// the GameServers that exist.
package hostports

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// DefaultRange names the range of ports that name none.
const DefaultRange = "default"

// Range is a span of host ports, both ends included.
type Range struct{ Min, Max int32 }

// Ranges are the spans that ports may draw from, by name.
type Ranges map[string]Range

// NeedsNumber reports whether a port still needs a host port.
func NeedsNumber(port agonesv1.Port) bool {
	return port.HostPort == 0 && port.PortPolicy != agonesv1.PortStatic && port.PortPolicy != agonesv1.PortNone
}

// Check reports why one server's defaulted ports could not all be given a number of their own.
func (r Ranges) Check(ports []agonesv1.Port) error {
	for i, port := range ports {
		if !NeedsNumber(port) {
			continue
		}
		span, known := r[port.Range]
		if !known {
			return fmt.Errorf("ports[%d].range: there is no range %q; use one of %s, or add it to the controller's --additional-port-ranges",
				i, port.Range, strings.Join(slices.Sorted(maps.Keys(r)), ", "))
		}
		// Ranges may overlap, so any port that could hold one of these numbers is a rival.
		var rivals int32
		for _, other := range ports {
			theirs := Range{other.HostPort, other.HostPort}
			if NeedsNumber(other) {
				theirs = r[other.Range]
			}
			if theirs.Min <= span.Max && span.Min <= theirs.Max {
				rivals++
			}
		}
		if size := span.Max - span.Min + 1; rivals > size {
			return fmt.Errorf("ports[%d].range: range %q holds %d ports but one server needs %d; widen it", i, port.Range, size, rivals)
		}
	}
	return nil
}

// Pool counts the servers on each host port.
type Pool struct {
	ranges Ranges

	mu    sync.Mutex
	users map[int32]int
	next  map[string]int32 // per range, so that a port just freed rests for a while
	// A server's ports are promised from Assign until the cache shows them, and stored after.
	promised, stored map[types.NamespacedName][]int32
}

// NewPool returns a pool with every port free.
func NewPool(ranges Ranges) *Pool {
	return &Pool{
		ranges:   ranges,
		users:    map[int32]int{},
		next:     map[string]int32{},
		promised: map[types.NamespacedName][]int32{},
		stored:   map[types.NamespacedName][]int32{},
	}
}

// Check is Ranges.Check for the pool's ranges.
func (p *Pool) Check(ports []agonesv1.Port) error { return p.ranges.Check(ports) }

// Assign fills in the host ports that a server's ports want. They must have passed Check.
// Call Cancel if the server is then not written.
func (p *Pool) Assign(server *agonesv1.GameServer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := hostPorts(server)
	for i := range server.Spec.Ports {
		port := &server.Spec.Ports[i]
		if !NeedsNumber(*port) {
			continue
		}
		port.HostPort = p.leastUsed(port.Range, taken)
		taken = append(taken, port.HostPort)
		if port.PortPolicy == agonesv1.PortPassthrough {
			port.ContainerPort = port.HostPort
		}
	}
	p.record(p.promised, server, taken)
}

func (p *Pool) leastUsed(name string, taken []int32) int32 {
	span := p.ranges[name]
	size := span.Max - span.Min + 1
	var best int32
	for step := range size {
		port := span.Min + (p.next[name]+step)%size
		if slices.Contains(taken, port) {
			continue
		}
		if best == 0 || p.users[port] < p.users[best] {
			best = port
		}
		if p.users[best] == 0 {
			break
		}
	}
	p.next[name] = (best - span.Min + 1) % size
	return best
}

// Cancel takes back what Assign promised. Should the write have happened after all, Observe will tell.
func (p *Pool) Cancel(server *agonesv1.GameServer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.record(p.promised, server, nil)
}

// Observe follows a stored server from old to current. Either may be nil.
func (p *Pool) Observe(old, current *agonesv1.GameServer) {
	if old != nil && current != nil && slices.Equal(old.Spec.Ports, current.Spec.Ports) &&
		old.Annotations[SidecarAnnotation] == current.Annotations[SidecarAnnotation] {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if current == nil {
		p.record(p.stored, old, nil)
		p.record(p.promised, old, nil)
		return
	}
	held := hostPorts(current)
	if slices.ContainsFunc(current.Spec.Ports, NeedsNumber) {
		// An apply may have wiped the numbers. The Pod still has them, and they will be written again.
		held = append(held, p.stored[key(current)]...)
		for _, port := range current.Status.Ports {
			held = append(held, port.Port)
		}
		slices.Sort(held)
	}
	p.record(p.stored, current, slices.Compact(held))
	if slices.Equal(p.promised[key(current)], p.stored[key(current)]) {
		p.record(p.promised, current, nil)
	}
}

func (p *Pool) record(byServer map[types.NamespacedName][]int32, server *agonesv1.GameServer, ports []int32) {
	for _, port := range byServer[key(server)] {
		p.users[port]--
	}
	delete(byServer, key(server))
	if len(ports) == 0 {
		return
	}
	slices.Sort(ports)
	byServer[key(server)] = ports
	for _, port := range ports {
		p.users[port]++
	}
}

func key(server *agonesv1.GameServer) types.NamespacedName {
	return types.NamespacedName{Namespace: server.Namespace, Name: server.Name}
}

// hostPorts lists each number once, though a TCPUDP port holds it twice.
func hostPorts(server *agonesv1.GameServer) []int32 {
	numbers := SidecarPorts(server)
	for _, port := range server.Spec.Ports {
		if port.HostPort != 0 && port.PortPolicy != agonesv1.PortNone && !slices.Contains(numbers, port.HostPort) {
			numbers = append(numbers, port.HostPort)
		}
	}
	return numbers
}
