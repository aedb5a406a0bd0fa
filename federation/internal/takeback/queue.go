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

// Config connects a Queue to its storage and to the clusters.
type Config struct {
	// ConfigMaps and Watch are the same ConfigMaps, in the allocator's own namespace.
	ConfigMaps corev1client.ConfigMapInterface
	Watch      dynamic.ResourceInterface
	Deliver    func(context.Context, Destination, *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error)
	// Leads reports whether this replica also works on the batches that other processes stored.
	Leads  func() bool
	Logger *slog.Logger
}

// Queue holds the pending take-backs of one cluster's allocators.
type Queue struct {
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
	items       []Item
	// mine means that this process made the batch. It takes more items until it is closed.
	mine, closed bool
	// stored means that the ConfigMap exists; seen, that the watch has shown it.
	stored, seen bool
	asking       bool
	// nextRecheck is when to ask again about the items that held nothing.
	nextRecheck time.Time
}

// New returns an empty Queue.
func New(config Config) *Queue {
	return &Queue{
		config: config, added: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		batches: map[string]*batch{}, superseded: map[claim.ID][]claim.ID{},
	}
}

// Add records an item. It never blocks: storing follows at once, in the background.
func (q *Queue) Add(destination Destination, item Item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pending >= maxPending {
		q.config.Logger.Error("too many take-backs are pending, so a server may stay Allocated",
			"cluster", destination.Cluster, "attempt", item.Attempt)
		return
	}
	q.note(q.openBatch(destination, item), item)
	signal(q.added)
}

// openBatch keeps the items that held nothing apart, since their ConfigMap stays long after the others are done.
func (q *Queue) openBatch(destination Destination, item Item) *batch {
	for _, b := range q.batches {
		alike := len(b.items) == 0 || b.items[0].HeldNothing == item.HeldNothing
		if alike && b.mine && !b.closed && len(b.items) < maxBatch && reflect.DeepEqual(b.destination, destination) {
			return b
		}
	}
	b := &batch{name: "billet-take-back-" + strings.ToLower(rand.Text()), destination: destination, mine: true}
	q.batches[b.name] = b
	return b
}

func (q *Queue) note(b *batch, item Item) {
	b.items = append(b.items, item)
	q.pending++
	if item.Superseded != (claim.ID{}) {
		q.superseded[item.Superseded] = append(q.superseded[item.Superseded], item.Attempt)
	}
}

// drop forgets the items for which done is true.
func (q *Queue) drop(b *batch, done func(Item) bool) {
	b.items = slices.DeleteFunc(b.items, func(item Item) bool {
		if !done(item) {
			return false
		}
		q.pending--
		rest := slices.DeleteFunc(q.superseded[item.Superseded], func(attempt claim.ID) bool { return attempt == item.Attempt })
		if q.superseded[item.Superseded] = rest; len(rest) == 0 {
			delete(q.superseded, item.Superseded)
		}
		return true
	})
}

// Abandoned lists the attempts with a key that were given up for another server.
func (q *Queue) Abandoned(key claim.ID) []claim.ID {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.superseded[key])
}

// Pending counts the items, by the namespace that their callers named. Those that held nothing are not counted.
func (q *Queue) Pending() map[string]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	counts := map[string]int{}
	for _, b := range q.batches {
		for _, item := range b.items {
			if !item.HeldNothing {
				counts[b.destination.PolicyNamespace]++
			}
		}
	}
	return counts
}

// Run stores the items and carries them out, until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { q.write(ctx) })
	running.Go(func() { q.read(ctx) })
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		leads, now := q.config.Leads(), time.Now()
		q.mu.Lock()
		for _, b := range q.batches {
			if request := b.due(now); request != nil && !b.asking && (b.mine || leads) {
				b.asking = true
				running.Go(func() { q.ask(ctx, b, request) })
			}
		}
		q.mu.Unlock()
	}
}

func (b *batch) due(now time.Time) *peerv1.TakeBackRequest {
	request := &peerv1.TakeBackRequest{Namespace: b.destination.Namespace, Sender: b.destination.Sender}
	for _, item := range b.items {
		if !now.Before(item.NotBefore) && (!item.HeldNothing || now.After(b.nextRecheck)) {
			request.Items = append(request.Items, &peerv1.TakeBackRequest_Item{Attempt: item.Attempt.Bytes(), ExpiresAt: item.ExpiresAt})
		}
	}
	if len(request.Items) == 0 {
		return nil
	}
	return request
}

func (q *Queue) ask(ctx context.Context, b *batch, request *peerv1.TakeBackRequest) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log := q.config.Logger.With("cluster", b.destination.Cluster)
	reply, err := q.config.Deliver(ctx, b.destination, request)
	if err != nil {
		log.Debug("take-back not delivered; trying again", "error", err)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	answers := map[claim.ID]peerv1.TakeBackResponse_Result{}
	for i, item := range request.GetItems() {
		answers[claim.IDFrom(item.GetAttempt())] = peerv1.TakeBackResponse_PENDING
		if len(reply.GetResults()) == len(request.GetItems()) {
			answers[claim.IDFrom(item.GetAttempt())] = reply.GetResults()[i]
		}
	}
	var rechecks []Item
	q.drop(b, func(item Item) bool {
		answer, asked := answers[item.Attempt]
		switch age := time.Since(item.NotBefore); {
		case !asked:
			return false
		case answer == peerv1.TakeBackResponse_NOTHING_HELD && item.HeldNothing:
			return age > recheckFor
		case answer == peerv1.TakeBackResponse_NOTHING_HELD:
			item.HeldNothing, item.NotBefore = true, time.Now().Add(recheckEvery)
			rechecks = append(rechecks, item)
		case answer == peerv1.TakeBackResponse_PENDING && age > giveUpAfter:
			log.Error("giving up a take-back, so a server may stay Allocated", "attempt", item.Attempt, "error", err)
			return true
		}
		return answer != peerv1.TakeBackResponse_PENDING
	})
	b.asking, b.nextRecheck = false, time.Now().Add(recheckEvery)
	// They go in a batch of their own, so that this one's ConfigMap can go and every replica sees that nothing is pending.
	for _, item := range rechecks {
		q.note(q.openBatch(b.destination, item), item)
	}
	if len(b.items) == 0 || len(rechecks) > 0 {
		signal(q.added)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
