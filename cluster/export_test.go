package cluster

import (
	"time"

	"github.com/billet-project/billet/internal/admission"
)

// These must be called before Run.

func (p *Pool) LimitWrites(writes int) {
	p.limits.writes, p.writeSlots = writes, admission.NewQueues[string](admission.Fixed(writes))
}

// LimitWriters leaves the slots as they are, so claims hold their servers while they wait, as those of a caller under its share do.
func (p *Pool) LimitWriters(writers int) { p.limits.writes = writers }

func (p *Pool) LimitClaims(claims int) { p.held = admission.NewShares(claims) }

func (p *Pool) LimitAmendments(amendments int) { p.amendments = make(chan struct{}, amendments) }

func (p *Pool) LimitCalls(timeout time.Duration) { p.limits.callTimeout = timeout }

func (p *Pool) SetCommitGrace(grace time.Duration) { p.limits.commitGrace = grace }

func (p *Pool) SetSidecarGrace(grace time.Duration) { p.limits.sidecarGrace = grace }

func (p *Pool) SetFirstAside(pause time.Duration) { p.limits.firstAside = pause }

// Load returns how many claims are in progress, and how many of them are queued.
func (p *Pool) Load() (claims, waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.namespaces {
		for _, q := range n.queues {
			waiting += len(q.claims)
		}
	}
	return len(p.attempts), waiting + p.writeSlots.Waiting()
}

// Namespaces returns how many namespaces the pool keeps anything for.
func (p *Pool) Namespaces() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.namespaces) + len(p.subscriptions)
}

// Unread returns how many key changes the subscription holds.
func (s *Subscription) Unread() int {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return len(s.unread)
}
