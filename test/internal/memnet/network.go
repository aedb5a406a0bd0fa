// Package memnet is a network in memory, fit for a testing/synctest bubble. It carries streams as TCP does and gossip
// as UDP does, between hosts that can be frozen and killed.
package memnet

import (
	"slices"
	"sync"
	"time"
)

// Flow is one direction of traffic between two hosts.
type Flow struct {
	From, To *Host
	// Reply means that To opened the connection.
	Reply bool
}

func (f Flow) reverse() Flow { return Flow{From: f.To, To: f.From, Reply: !f.Reply} }

// Network joins hosts.
type Network struct {
	delay func(Flow) time.Duration

	mu        sync.Mutex
	hosts     map[string]*Host
	balancers map[string]func() (string, bool)
	rules     []*rule
	conns     map[*conn]struct{}
}

type action int

const (
	hold action = iota
	lose
	refuse
)

// rule is a fault on some flows. Datagrams on them are dropped, whatever the action.
type rule struct {
	action  action
	touches func(Flow) bool
	lifted  chan struct{}
}

// New returns a network on which bytes take as long as delay says.
func New(delay func(Flow) time.Duration) *Network {
	return &Network{delay: delay, hosts: map[string]*Host{}, balancers: map[string]func() (string, bool){}, conns: map[*conn]struct{}{}}
}

// Balance sends each new connection to address on to the address that pick gives, or refuses it if there is none.
// As with a Kubernetes Service, the server sees the client's own address.
func (n *Network) Balance(address string, pick func() (backend string, ok bool)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.balancers[address] = pick
}

// Cut holds what is sent on some flows. It arrives after Heal, even if its sender has closed the connection by then.
func (n *Network) Cut(flows func(Flow) bool) { n.add(hold, flows) }

// Lose drops what is sent on some flows. Heal resets the connections that lost bytes.
func (n *Network) Lose(flows func(Flow) bool) { n.add(lose, flows) }

// Refuse resets the connections opened along some flows, and refuses new ones until Heal.
func (n *Network) Refuse(flows func(Flow) bool) {
	n.add(refuse, flows)
	for _, c := range n.connections(func(c *conn) bool { return !c.flow.Reply && flows(c.flow) }) {
		c.in.send(segment{end: errReset})
		c.out.send(segment{end: errReset})
	}
}

// Heal ends every Cut, Lose and Refuse.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rules {
		close(r.lifted)
	}
	n.rules = nil
}

func (n *Network) add(a action, flows func(Flow) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(slices.Clip(n.rules), &rule{action: a, touches: flows, lifted: make(chan struct{})})
}

func (n *Network) rulesOn(flow Flow) (found []*rule) {
	n.mu.Lock()
	rules := n.rules
	n.mu.Unlock()
	for _, r := range rules {
		if r.touches(flow) {
			found = append(found, r)
		}
	}
	return found
}

func (n *Network) connections(wanted func(*conn) bool) (found []*conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if wanted(c) {
			found = append(found, c)
		}
	}
	return found
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
