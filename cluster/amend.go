package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
)

// An amendment is a change to a claimed server. It is made only if the server has a valid record for which applies is true.
type amendment struct {
	kind    writeKind
	applies func(claim.Record) bool
	edit    func(*apiclient.Patch, claim.Record)
	// unlessAcknowledged spares a server whose game has acknowledged.
	unlessAcknowledged bool
	// reason and message say why a server is shut down.
	reason, message string
}

// seal notes in the record that a caller may have been told of the attempt's server, so that nobody takes it back.
func seal(attempt claim.ID) amendment { return markTold(attempt, 0) }

// markTold keeps an attempt from being taken back. If a window is given and the server awaits confirmation,
// it extends the deadline to that long from now. Otherwise it seals the record.
func markTold(attempt claim.ID, window time.Duration) amendment {
	return amendment{
		kind: writeSeal,
		applies: func(record claim.Record) bool {
			_, found := record.Find(attempt)
			return found && !record.Sealed
		},
		edit: func(patch *apiclient.Patch, record claim.Record) {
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
			writeRecord(patch, record)
		},
	}
}

// shutDown ends a server, for its Fleet to replace. It never returns to Ready, because the game has seen a match's data.
func shutDown(kind writeKind, reason, message string, applies func(claim.Record) bool) amendment {
	return amendment{kind: kind, applies: applies, reason: reason, message: message, edit: func(patch *apiclient.Patch, _ claim.Record) {
		patch.Status.State, patch.Status.Reason, patch.Status.Message = agonesv1.StateShutdown, reason, message
	}}
}

// amended is a server as the API server last gave it.
type amended struct {
	*server
	// live is nil if the server has been deleted.
	live *apiclient.GameServer
	// changed means that the amendment took effect.
	changed bool
}

// amendmentSlot is one amendment's place among those in flight.
type amendmentSlot struct {
	all  chan struct{}
	held bool
}

func (s *amendmentSlot) take(ctx context.Context) bool {
	select {
	case s.all <- struct{}{}:
		s.held = true
	case <-ctx.Done():
	}
	return s.held
}

func (s *amendmentSlot) free() {
	if s.held {
		<-s.all
		s.held = false
	}
}

// amend makes an amendment by compare-and-swap. The pool's copy is only a first guess: a write is
// conditional on it, and a decision not to write is checked by a live read.
func (p *Pool) amend(ctx context.Context, name apiclient.Name, change amendment) (amended, error) {
	slot := amendmentSlot{all: p.amendments}
	if !slot.take(ctx) {
		return amended{}, context.Cause(ctx)
	}
	defer slot.free()
	now := amended{server: p.lookUp(name)}
	if now.server == nil {
		return amended{server: &server{name: name.Name}}, nil
	}
	applies := func() bool {
		return now.record != nil && change.applies(*now.record) && (!change.unlessAcknowledged || !now.acknowledged)
	}
	// An expiry that waited could overtake a confirmation that the same overload held up. Its loop pauses, and decides afresh.
	awaitRetry := func(err error) bool {
		if change.kind == writeExpire || apiclient.Code(err) != http.StatusTooManyRequests {
			return false
		}
		slot.free() // the API server may be holding back only this namespace
		return apiclient.AwaitRetry(ctx, err) && slot.take(ctx)
	}
	var inDoubt *apiclient.Patch
	pauses := apiclient.Backoff()
	for failures := 0; ; {
		if applies() {
			patch := now.patch()
			change.edit(patch, *now.record)
			written, err := p.patch(ctx, change.kind, name, patch)
			if err == nil {
				return p.learn(name, now.server, amended{server: newServer(written), live: written, changed: true}), nil
			}
			if awaitRetry(err) {
				continue
			}
			if !lostRace(err) {
				failures++
				err = fmt.Errorf("writing GameServer %s: %w", name.Name, err)
				if apiclient.Refused(err) || failures == patientTries {
					return amended{}, err
				}
				apiclient.Pause(ctx, pauses, err)
				if ctx.Err() != nil {
					return amended{}, err
				}
				inDoubt = patch
			}
		}
		live, latest, err := p.read(ctx, name, now.server)
		for awaitRetry(err) {
			live, latest, err = p.read(ctx, name, now.server)
		}
		if err != nil {
			return amended{}, fmt.Errorf("reading GameServer %s: %w", name.Name, err)
		}
		now = p.learn(name, now.server, amended{server: latest, live: live})
		if !applies() {
			now.changed = inDoubt != nil && live != nil && live.Status.State == inDoubt.Status.State
			return now, nil
		}
	}
}

func (p *Pool) learn(name apiclient.Name, before *server, now amended) amended {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[name.Namespace]; n != nil {
		n.learnSince(before, now.server)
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

// shutDown makes an amendment that ends a server, and leaves a log line and an Event.
func (p *Pool) shutDown(ctx context.Context, name apiclient.Name, change amendment) (amended, error) {
	if err := p.sealIfRestored(ctx, name); err != nil {
		return amended{}, err
	}
	now, err := p.amend(ctx, name, change)
	if now.changed {
		p.log.Info("Shut down a claimed server", "namespace", name.Namespace, "name", name.Name, "cause", change.kind)
		// The server is deleted within seconds, and its status with it.
		p.events.offer(apiclient.Event{
			Server: name, UID: now.live.Meta.UID, Warning: change.kind != writeRelease, Reason: change.reason, Message: change.message,
		})
	}
	return now, err
}
