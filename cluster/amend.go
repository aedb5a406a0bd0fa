package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/kube"
)

// An amendment changes a claimed server, if its valid record is one that the amendment applies to.
type amendment struct {
	kind    writeKind
	applies func(claim.Record) bool
	edit    func(*kube.Patch, claim.Record)
}

// seal marks an attempt's server as one that somebody may have been told of.
func seal(attempt claim.ID) amendment { return markTold(attempt, 0) }

// markTold keeps an attempt from being taken back. With a window, a server that awaits confirmation
// goes on awaiting it, for that long from now. Any other is sealed.
func markTold(attempt claim.ID, window time.Duration) amendment {
	return amendment{
		kind: writeSeal,
		applies: func(record claim.Record) bool {
			_, found := record.Find(attempt)
			return found && !record.Sealed
		},
		edit: func(patch *kube.Patch, record claim.Record) {
			if window == 0 || record.ConfirmBy.IsZero() {
				record.Sealed = true
			} else {
				if renewed := time.Now().Add(window).UTC(); renewed.After(record.ConfirmBy) {
					record.ConfirmBy = renewed
				}
				// With no sender, no release of Billet takes the claim back. An unsealed record has one entry.
				record.Entries = slices.Clone(record.Entries)
				record.Entries[0].Sender = ""
			}
			patch.Meta.Annotations = map[string]string{agonesv1.LastAllocatedAnnotation: record.LastAllocated}
			record.Write(patch.Meta.Annotations)
		},
	}
}

// shutDown ends a server, for its Fleet to replace. It never returns to Ready, because the game has seen a match's data.
func shutDown(kind writeKind, reason, message string, applies func(claim.Record) bool) amendment {
	return amendment{kind: kind, applies: applies, edit: func(patch *kube.Patch, _ claim.Record) {
		patch.Status.State, patch.Status.Reason, patch.Status.Message = agonesv1.StateShutdown, reason, message
	}}
}

// amended is a server as the API server last gave it.
type amended struct {
	*server
	// live is nil if the server has been deleted.
	live *kube.GameServer
	// changed means that the amendment took effect.
	changed bool
}

// amend makes an amendment by compare-and-swap. The pool's copy is only a first guess: a write is
// conditional on it, and a decision not to write is checked by a live read.
func (p *Pool) amend(ctx context.Context, name kube.Name, change amendment) (amended, error) {
	select {
	case p.amendments <- struct{}{}:
		defer func() { <-p.amendments }()
	case <-ctx.Done():
		return amended{}, context.Cause(ctx)
	}
	now := amended{server: p.lookUp(name)}
	if now.server == nil {
		return amended{server: &server{name: name.Name}}, nil
	}
	applies := func() bool { return now.record != nil && change.applies(*now.record) }
	var inDoubt *kube.Patch
	pauses := kube.Backoff()
	for failures := 0; ; {
		if applies() {
			patch := now.patch()
			change.edit(patch, *now.record)
			written, err := p.patch(ctx, change.kind, name, patch)
			switch code := kube.Code(err); {
			case err == nil:
				return p.learn(name, amended{newServer(written), written, true}), nil
			case code == http.StatusConflict || code == http.StatusNotFound:
			case kube.Refused(err) || failures+1 == patientTries || !kube.Pause(ctx, pauses):
				return amended{}, fmt.Errorf("writing GameServer %s: %w", name.Name, err)
			default:
				inDoubt = patch
				failures++
			}
		}
		live, latest, err := p.read(ctx, name, now.server)
		if err != nil {
			return amended{}, fmt.Errorf("reading GameServer %s: %w", name.Name, err)
		}
		if now = p.learn(name, amended{server: latest, live: live}); !applies() {
			now.changed = inDoubt != nil && live != nil && live.Status.State == inDoubt.Status.State
			return now, nil
		}
	}
}

func (p *Pool) learn(name kube.Name, now amended) amended {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[name.Namespace]; n != nil {
		n.learn(now.server)
	}
	return now
}

// holds reports whether the server's valid record has the attempt.
func (s *server) holds(attempt claim.ID) bool {
	if s.record == nil {
		return false
	}
	_, found := s.record.Find(attempt)
	return found
}

// shutDown makes an amendment that ends a server, and leaves a trace of it.
func (p *Pool) shutDown(ctx context.Context, name kube.Name, change amendment) (amended, error) {
	now, err := p.amend(ctx, name, change)
	if now.changed {
		p.log.Info("Shut down a claimed server", "namespace", name.Namespace, "name", name.Name, "cause", change.kind)
	}
	return now, err
}
