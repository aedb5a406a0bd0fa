// Package takeback remembers the attempts whose answers reached nobody, in the
// sender's own cluster, and asks their clusters to undo them until they agree.
package takeback

import (
	"context"
	"crypto/rand"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	maxBatch   = 256
	maxPending = 100_000
	// giveUpAfter this long, a cluster is taken to be gone for good.
	giveUpAfter = 7 * 24 * time.Hour
	askEvery    = time.Second
	// An attempt that held nothing is asked about again, for as long as Linux may resend a write left in a dead replica's socket.
	recheckEvery = time.Minute
	recheckFor   = 20 * time.Minute
	callTimeout  = 5 * time.Second
)

// Config connects a Ledger to its storage and to the clusters.
type Config struct {
	// ConfigMaps and Watch are the same ConfigMaps, in the allocator's own namespace.
	ConfigMaps corev1client.ConfigMapInterface
	Watch      dynamic.ResourceInterface
	Deliver    func(context.Context, Destination, *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error)
	// Leads reports whether this replica also works on the batches that other processes stored.
	Leads  func() bool
	Logger *slog.Logger
}

// Ledger holds the duties of one cluster's allocators.
type Ledger struct {
	config Config
	// added and changed wake the writer and the reader of ConfigMaps.
	added, changed chan struct{}

	mu      sync.Mutex
	batches map[string]*batch
	pending int
	// superseded lists the abandoned attempts by key.
	superseded map[claim.ID][]claim.ID
}

type batch struct {
	name        string
	destination Destination
	duties      []Duty
	// mine means that this process made the batch. It takes more duties until it is closed.
	mine, closed bool
	// stored means that the ConfigMap exists; seen, that the watch has shown it.
	stored, seen bool
	asking       bool
	// recheckAt has the attempts that held nothing when last asked about.
	recheckAt map[claim.ID]time.Time
}

// New returns an empty Ledger.
func New(config Config) *Ledger {
	return &Ledger{
		config: config, added: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		batches: map[string]*batch{}, superseded: map[claim.ID][]claim.ID{},
	}
}

// Add records a duty. It never blocks: storing follows at once, in the background.
func (l *Ledger) Add(destination Destination, duty Duty) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending >= maxPending {
		l.config.Logger.Error("too many take-backs are pending, so a server may stay Allocated", "cluster", destination.Cluster, "attempt", duty.Attempt)
		return
	}
	l.note(l.openBatch(destination), duty)
	nudge(l.added)
}

func (l *Ledger) openBatch(destination Destination) *batch {
	for _, b := range l.batches {
		if b.mine && !b.closed && len(b.duties) < maxBatch && reflect.DeepEqual(b.destination, destination) {
			return b
		}
	}
	b := &batch{name: "billet-take-back-" + strings.ToLower(rand.Text()), destination: destination, mine: true}
	l.batches[b.name] = b
	return b
}

func (l *Ledger) note(b *batch, duty Duty) {
	b.duties = append(b.duties, duty)
	l.pending++
	if duty.Superseded != (claim.ID{}) {
		l.superseded[duty.Superseded] = append(l.superseded[duty.Superseded], duty.Attempt)
	}
}

// discharge forgets the duties for which done is true.
func (l *Ledger) discharge(b *batch, done func(Duty) bool) {
	b.duties = slices.DeleteFunc(b.duties, func(duty Duty) bool {
		if !done(duty) {
			return false
		}
		l.pending--
		delete(b.recheckAt, duty.Attempt)
		rest := slices.DeleteFunc(l.superseded[duty.Superseded], func(attempt claim.ID) bool { return attempt == duty.Attempt })
		if l.superseded[duty.Superseded] = rest; len(rest) == 0 {
			delete(l.superseded, duty.Superseded)
		}
		return true
	})
}

// Abandoned lists the attempts with a key that were given up for another server.
func (l *Ledger) Abandoned(key claim.ID) []claim.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.superseded[key])
}

// Pending counts the duties, by the namespace that their callers named. Those that held nothing are not counted.
func (l *Ledger) Pending() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[string]int{}
	for _, b := range l.batches {
		counts[b.destination.PolicyNamespace] += len(b.duties) - len(b.recheckAt)
	}
	return counts
}

// Run stores the duties and carries them out, until ctx ends.
func (l *Ledger) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { l.write(ctx) })
	running.Go(func() { l.read(ctx) })
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		leads, now := l.config.Leads(), time.Now()
		l.mu.Lock()
		for _, b := range l.batches {
			if request := b.due(now); request != nil && !b.asking && (b.mine || leads) {
				b.asking = true
				running.Go(func() { l.ask(ctx, b, request) })
			}
		}
		l.mu.Unlock()
	}
}

func (b *batch) due(now time.Time) *peerv1.TakeBackRequest {
	request := &peerv1.TakeBackRequest{Namespace: b.destination.Namespace, Sender: b.destination.Sender}
	for _, duty := range b.duties {
		if !now.Before(duty.NotBefore) && !now.Before(b.recheckAt[duty.Attempt]) {
			request.Items = append(request.Items, &peerv1.TakeBackRequest_Item{Attempt: duty.Attempt.Bytes(), ExpiresAt: duty.ExpiresAt})
		}
	}
	if len(request.Items) == 0 {
		return nil
	}
	return request
}

func (l *Ledger) ask(ctx context.Context, b *batch, request *peerv1.TakeBackRequest) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log := l.config.Logger.With("cluster", b.destination.Cluster)
	reply, err := l.config.Deliver(ctx, b.destination, request)
	if err != nil {
		log.Debug("take-back not delivered; trying again", "error", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	answers := map[claim.ID]peerv1.TakeBackResponse_Result{}
	for i, item := range request.GetItems() {
		answers[claim.IDFrom(item.GetAttempt())] = peerv1.TakeBackResponse_PENDING
		if len(reply.GetResults()) == len(request.GetItems()) {
			answers[claim.IDFrom(item.GetAttempt())] = reply.GetResults()[i]
		}
	}
	l.discharge(b, func(duty Duty) bool {
		answer, asked := answers[duty.Attempt]
		_, heldNothing := b.recheckAt[duty.Attempt]
		switch age := time.Since(duty.NotBefore); {
		case !asked:
			return false
		case answer == peerv1.TakeBackResponse_NOTHING_HELD, answer == peerv1.TakeBackResponse_PENDING && heldNothing:
			if b.recheckAt == nil {
				b.recheckAt = map[claim.ID]time.Time{}
			}
			b.recheckAt[duty.Attempt] = time.Now().Add(recheckEvery)
			return age > recheckFor && answer == peerv1.TakeBackResponse_NOTHING_HELD || age > giveUpAfter
		case answer == peerv1.TakeBackResponse_PENDING && age > giveUpAfter:
			log.Error("giving up a take-back, so a server may stay Allocated", "attempt", duty.Attempt, "error", err)
			return true
		}
		return answer != peerv1.TakeBackResponse_PENDING
	})
	if b.asking = false; len(b.duties) == 0 {
		nudge(l.added)
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
