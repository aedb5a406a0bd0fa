package cluster

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/ending"
)

// A claim with acknowledge_within removes the game's last acknowledgement, and is answered with no address. The server is
// then collected, by a write to its record, before anybody gets one. Taking it back races that write, and every seal,
// by compare-and-swap. So a record that is still uncollected proves that nobody knows of the server.

func uncollected(record claim.Record) bool { return !record.Sealed && !record.AcknowledgeBy.IsZero() }

// loading reports whether a replay must wait for the game.
func (s *server) loading() bool {
	return s.record != nil && !s.acknowledged && (uncollected(*s.record) || time.Now().Before(s.record.AcknowledgeBy))
}

// expectAcknowledgement notes in a batch's record until when its claims wait for the game.
func (b *batchWrite) expectAcknowledgement(record *claim.Record, now time.Time) {
	for _, c := range b.claims {
		if by := now.Add(c.acknowledgeWithin()).UTC(); c.acknowledgeWithin() > 0 && by.After(record.AcknowledgeBy) {
			record.AcknowledgeBy = by
		}
	}
	if !uncollected(*record) {
		return
	}
	first := b.claims[0]
	if !record.ConfirmBy.IsZero() {
		record.ConfirmBy = record.ConfirmBy.Add(first.acknowledgeWithin())
	}
	if grace := first.request.GetCollectWithin().AsDuration(); grace > 0 && !first.queue.namespace.pool.options.KeepUnclaimed {
		record.CollectBy = record.AcknowledgeBy.Add(grace)
	}
}

func (a *attempt) acknowledgeWithin() time.Duration {
	return a.request.GetAcknowledgeWithin().AsDuration()
}

// sentBySameCall reports whether an attempt is the request itself, or one that its sender will take back unless it passes the server on.
func sentBySameCall(request *peerv1.ClaimRequest, attempt claim.ID) bool {
	return claim.IDFrom(request.GetAttempt()) == attempt || hasAttempt(request.GetUnanswered(), attempt)
}

// collect readies a record for a caller to be told of its server, and starts any confirm window.
func collect(request *peerv1.ClaimRequest, attempt claim.ID, window time.Duration) amendment {
	own := sentBySameCall(request, attempt)
	change := markTold(attempt, window)
	untold, tell := change.applies, change.edit
	change.applies = func(record claim.Record) bool { return untold(record) && (uncollected(record) || !own) }
	change.edit = func(patch *apiclient.Patch, record claim.Record) {
		if uncollected(record) && !record.ConfirmBy.IsZero() && window > 0 {
			record.ConfirmBy = time.Now().Add(window).UTC()
		}
		if record.AcknowledgeBy, record.CollectBy = (time.Time{}), (time.Time{}); own {
			writeRecord(patch, record)
		} else {
			tell(patch, record)
		}
	}
	return change
}

// disown keeps an uncollected server from being taken back by the attempt's sender, now that another call waits for it.
func disown(attempt claim.ID) amendment {
	return amendment{
		kind: writeSeal,
		applies: func(record claim.Record) bool {
			entry, found := record.Find(attempt)
			return found && uncollected(record) && entry.Sender != ""
		},
		edit: func(patch *apiclient.Patch, record claim.Record) {
			record.Entries = slices.Clone(record.Entries)
			record.Entries[0].Sender = ""
			writeRecord(patch, record)
		},
	}
}

func writeRecord(patch *apiclient.Patch, record claim.Record) {
	patch.Meta.Annotations = map[string]string{agonesv1.LastAllocatedAnnotation: record.LastAllocated}
	record.Write(patch.Meta.Annotations)
}

// stillLoading answers a replay that must go on with AwaitGame.
func stillLoading(s *server, attempt claim.ID) *peerv1.ClaimResponse {
	response := notDone(billetv1.Failure_NOT_READY, "the key's server has yet to acknowledge its match")
	entry, _ := s.record.Find(attempt)
	response.Loading = &peerv1.Loading{
		ServerName: s.name, Left: durationpb.New(max(0, time.Until(s.record.AcknowledgeBy))), Joined: entry.Joined,
	}
	return response
}

// noteUncollected keeps track of the servers that nobody may come to collect. It leaves out a claim that is
// first seen after its time, as one is that a restore of etcd has brought back: its match may be running.
func (n *namespace) noteUncollected(name string, s *server) {
	switch {
	case s == nil || s.record == nil || !uncollected(*s.record) || s.record.CollectBy.IsZero():
		delete(n.uncollected, name)
	case time.Now().Before(s.record.CollectBy):
		n.uncollected[name] = s.record.CollectBy
	case !n.uncollected[name].Equal(s.record.CollectBy):
		delete(n.uncollected, name)
	}
}

// collectionDue is the time that noteUncollected has for a server, if any.
func (p *Pool) collectionDue(name apiclient.Name) (by time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[name.Namespace]; n != nil {
		by = n.uncollected[name.Name]
	}
	return by
}

// takeBackUncollected shuts down the servers whose senders died or left while the game was loading.
func (p *Pool) takeBackUncollected(ctx context.Context) error {
	var names []apiclient.Name
	var due []time.Time
	p.mu.Lock()
	for _, n := range p.namespaces {
		for name, by := range n.uncollected {
			if time.Now().After(by) && !p.options.KeepUnclaimed {
				names, due = append(names, n.nameOf(name)), append(due, by)
			}
		}
	}
	p.mu.Unlock()
	return inParallel(len(names), func(i int) error {
		const message = "The request that claimed the server ended while it waited for the game to acknowledge"
		_, err := p.shutDown(ctx, names[i], shutDown(writeTakeBack, ending.TakenBack, message, func(record claim.Record) bool {
			return uncollected(record) && record.CollectBy.Equal(due[i])
		}))
		return err
	})
}
