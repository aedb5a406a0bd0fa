package demand

import (
	"context"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	// A cluster hears of requests that lack a server within urgentGap, and of the rest within usualGap.
	// It is reminded of those that still wait at that pace too.
	urgentGap, usualGap = 200 * time.Millisecond, time.Second
	reportTimeout       = 2 * time.Second
)

// destination is where reports go. Two namespaces' policies may mean different clusters by one name.
type destination struct {
	policyNamespace string
	peers.Place
}

// outbox gathers one destination's next report. The Reporter's lock guards it.
type outbox struct {
	route    *peers.Route
	reporter uint64
	fleets   map[string]*peerv1.FleetDemand
	// unserved is set while the counts hold a request that its Fleet did not serve.
	unserved bool
	sentAt   time.Time
	sending  bool
	// sentWaiters is the sum of the ids in the last report.
	sentWaiters uint64
}

func (r *Reporter) outboxOf(choice Choice) *outbox {
	to := destination{Place: choice.route.Place()}
	if !choice.route.IsLocal() {
		to.policyNamespace = choice.route.Resource.Namespace
	}
	box := r.outboxes[to]
	if box == nil {
		box = &outbox{reporter: rand.Uint64(), fleets: map[string]*peerv1.FleetDemand{}}
		r.outboxes[to] = box
	}
	box.route = choice.route
	return box
}

func (o *outbox) of(fleet string) *peerv1.FleetDemand {
	if o.fleets[fleet] == nil {
		o.fleets[fleet] = &peerv1.FleetDemand{Fleet: fleet}
	}
	return o.fleets[fleet]
}

func (o *outbox) count(fleet string, as outcome) {
	switch counts := o.of(fleet); as {
	case served:
		counts.Served++
	case spilled:
		counts.Spilled++
	case missed:
		counts.Missed++
	case secondChoice:
		counts.SecondChoice++
	}
	o.unserved = o.unserved || as == spilled || as == missed
}

// next returns the report, if one is due, and empties the outbox.
func (o *outbox) next(waiters []allotted, now time.Time) *peerv1.ReportDemandRequest {
	var sum uint64
	for _, w := range waiters {
		sum += w.id
	}
	gap, changed := usualGap, sum != o.sentWaiters
	if o.unserved || changed {
		gap = urgentGap
	}
	if o.sending || now.Sub(o.sentAt) < gap || len(o.fleets)+len(waiters) == 0 && !changed {
		return nil
	}
	for _, w := range waiters {
		counts := o.of(w.choice.name())
		counts.Waiting = binary.BigEndian.AppendUint64(counts.Waiting, w.id)
	}
	report := &peerv1.ReportDemandRequest{Namespace: o.route.Namespace, Reporter: o.reporter, Fleets: slices.Collect(maps.Values(o.fleets))}
	clear(o.fleets)
	o.unserved, o.sentAt, o.sentWaiters = false, now, sum
	return report
}

// sendReports sends those that are due. One that fails is not repeated, as it may have been counted.
func (r *Reporter) sendReports(ctx context.Context, waiters []allotted, sending *sync.WaitGroup) {
	byOutbox := map[*outbox][]allotted{}
	for _, w := range waiters {
		box := r.outboxOf(w.choice)
		byOutbox[box] = append(byOutbox[box], w)
	}
	now := time.Now()
	for to, box := range r.outboxes {
		report := box.next(byOutbox[box], now)
		if report == nil {
			if !box.sending && now.Sub(box.sentAt) >= usualGap {
				delete(r.outboxes, to)
			}
			continue
		}
		endpoint, _ := box.route.Best(now)
		box.sending = true
		sending.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, reportTimeout)
			defer cancel()
			if _, err := endpoint.Cluster().ReportDemand(ctx, report); err != nil {
				r.log.Debug("a report of demand was lost", "cluster", to.Cluster, "namespace", to.Namespace, "error", err)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			box.sending = false
		})
	}
}
