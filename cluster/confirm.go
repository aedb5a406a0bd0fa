package cluster

import (
	"context"
	"time"

	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/kube"
)

// confirmInterval is how often deadlines to confirm are looked at.
const confirmInterval = 200 * time.Millisecond

// expireUnconfirmed shuts down servers that were not confirmed in time, until ctx ends. Every
// replica does so from the records alone, and Confirm races it by compare-and-swap.
func (p *Pool) expireUnconfirmed(ctx context.Context) {
	overdue := func(record claim.Record) bool {
		return !record.Sealed && !record.ConfirmBy.IsZero() && time.Now().After(record.ConfirmBy)
	}
	change := shutDown(writeExpire, "NotConfirmed", "The matchmaker asked for confirm-within and did not confirm in time", overdue)
	failing := false
	for wait := confirmInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		due := p.unconfirmed(overdue)
		err := inParallel(len(due), func(i int) error {
			_, err := p.shutDown(ctx, due[i], change)
			return err
		})
		if err != nil && !failing && ctx.Err() == nil {
			p.log.Warn("Cannot shut down a server that was not confirmed; trying again", "error", err)
		}
		if wait, failing = confirmInterval, err != nil; failing {
			wait = time.Second
		}
	}
}

func (p *Pool) unconfirmed(overdue func(claim.Record) bool) []kube.Name {
	p.mu.Lock()
	defer p.mu.Unlock()
	var due []kube.Name
	for _, n := range p.namespaces {
		for name := range n.unconfirmed {
			if overdue(*n.servers[name].record) {
				due = append(due, n.nameOf(name))
			}
		}
	}
	return due
}
