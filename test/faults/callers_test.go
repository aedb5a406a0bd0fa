package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/sandbox"
)

type kind string

const (
	unkeyed kind = "unkeyed"
	// keyed callers retry through any region, and ask again during the match.
	keyed kind = "keyed"
	// confirming callers send players only after Confirm, and now and then never call it.
	confirming kind = "confirming"
	joining    kind = "joining"
)

const (
	fleet         = "arena"
	callDeadline  = 3 * time.Second
	confirmWithin = time.Second
	maxTries      = 6
)

type entry struct {
	region string
	billetv1.AllocatorClient
}

// matchmakers are the callers, and the games that their matches run on.
type matchmakers struct {
	*history
	entries   []entry
	regions   map[string]*sandbox.Region
	namespace string
	// multiCluster is off for a single region without policies.
	multiCluster bool
	kinds        []kind
	// matchLength and pause are the longest; each is drawn anew.
	matchLength, pause time.Duration

	allocations atomic.Int64
}

// run keeps the callers busy until stop is closed, and returns when their matches are over.
func (m *matchmakers) run(ctx context.Context, seed uint64, callers int, stop <-chan struct{}) {
	var running sync.WaitGroup
	defer running.Wait()
	for caller := range callers {
		running.Go(func() {
			draws := rand.New(rand.NewPCG(seed, uint64(caller)))
			for n := 0; ; n++ {
				select {
				case <-stop:
					return
				case <-ctx.Done():
					return
				case <-time.After(time.Duration(draws.Int64N(int64(m.pause)))):
				}
				own := rand.New(rand.NewPCG(draws.Uint64(), 0))
				one := &match{id: fmt.Sprintf("m-%d-%d", caller, n), kind: m.kinds[own.IntN(len(m.kinds))], finishes: map[serverID]span{}}
				m.find(ctx, one, own)
				running.Go(func() {
					m.play(ctx, one, own)
					m.locked(func() { m.matches = append(m.matches, one) })
				})
			}
		})
	}
}

func (m *matchmakers) request(one *match) *billetv1.AllocateRequest {
	selector := &allocation.GameServerSelector{MatchLabels: map[string]string{agonesv1.FleetLabel: fleet}}
	request := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
		Namespace: m.namespace, MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: m.multiCluster},
		GameServerSelectors: []*allocation.GameServerSelector{selector},
		Metadata:            &allocation.MetaPatch{Annotations: map[string]string{matchAnnotation: one.id}},
	}}
	switch one.kind {
	case keyed:
		request.Key = one.id
	case confirming:
		request.Key, request.ConfirmWithin = one.id, durationpb.New(confirmWithin)
	case joining:
		selector.GameServerState = allocation.GameServerSelector_ALLOCATED
		selector.Counters = map[string]*allocation.CounterSelector{"guests": {MinAvailable: 1}}
		request.Allocation.Metadata = nil
		request.Allocation.Counters = map[string]*allocation.CounterAction{"guests": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	}
	return request
}

// ask makes one Allocate call.
func (m *matchmakers) ask(ctx context.Context, one *match, at entry, deadline time.Duration, unheard bool) try {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	t := try{entry: at.region, unheard: unheard, span: span{from: time.Now()}}
	t.reply, t.err = at.Allocate(ctx, m.request(one))
	t.to = time.Now()
	if one.tries = append(one.tries, t); t.err == nil && one.kind != confirming {
		one.told = append(one.told, grantOf(t.reply.GetCluster(), t.reply.GetServer()))
	}
	return t
}

func grantOf(region string, server *allocation.AllocationResponse) grant {
	return grant{serverID{region, server.GetGameServerName()}, server.GetMetadata().GetAnnotations()[agonesv1.LastAllocatedAnnotation]}
}

func (m *matchmakers) anyEntry(draws *rand.Rand) entry { return m.entries[draws.IntN(len(m.entries))] }

func (m *matchmakers) find(ctx context.Context, one *match, draws *rand.Rand) {
	for range maxTries {
		deadline := callDeadline
		if draws.IntN(50) == 0 { // an impatient caller, who often leaves mid-write
			deadline = time.Duration(2+draws.IntN(20)) * time.Millisecond
		}
		t := m.ask(ctx, one, m.anyEntry(draws), deadline, false)
		if t.err == nil {
			m.allocations.Add(1)
		}
		if t.err == nil || one.kind == unkeyed || one.kind == joining || status.Code(t.err) == codes.ResourceExhausted {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// play runs the match, if there is one, and then has its game return to Ready.
func (m *matchmakers) play(ctx context.Context, one *match, draws *rand.Rand) {
	if one.kind == joining || one.tries[len(one.tries)-1].err != nil {
		return
	}
	if one.kind == confirming && draws.IntN(10) > 0 {
		m.confirm(ctx, one, draws)
	}
	time.Sleep(time.Duration(draws.Int64N(int64(m.matchLength))))
	if one.kind == keyed {
		at := m.anyEntry(draws)
		m.ask(ctx, one, at, callDeadline, !m.hasHeard(ctx, one, at))
	}
	for _, told := range one.told {
		if _, done := one.finishes[told.serverID]; !done {
			began := time.Now()
			for m.finish(ctx, one, told.serverID) != nil && ctx.Err() == nil {
				time.Sleep(50 * time.Millisecond)
			}
			one.finishes[told.serverID] = span{began, time.Now()}
		}
	}
}

func (m *matchmakers) confirm(ctx context.Context, one *match, draws *rand.Rand) {
	for range maxTries {
		ctx, cancel := context.WithTimeout(ctx, callDeadline)
		reply, err := m.anyEntry(draws).Confirm(ctx, &billetv1.KeyRequest{Namespace: m.namespace, Key: one.id})
		cancel()
		if err == nil {
			one.told = append(one.told, grantOf(reply.GetCluster(), reply.GetServer()))
		}
		if err == nil || status.Code(err) == codes.NotFound {
			return
		}
	}
}

// hasHeard gives the key's digest a moment to reach an entry region: the round trip that the promise allows.
func (m *matchmakers) hasHeard(ctx context.Context, one *match, at entry) bool {
	ctx, cancel := context.WithTimeout(ctx, callDeadline)
	defer cancel()
	for ctx.Err() == nil {
		if plan, _ := at.Explain(ctx, m.request(one)); plan.GetKeyCluster() == one.told[0].region {
			return true
		}
		time.Sleep(50 * time.Millisecond)
	}
	return false
}

// finish writes what the sidecar does when its game calls Ready.
func (m *matchmakers) finish(ctx context.Context, one *match, id serverID) error {
	api, server := m.regions[id.region].Client, &agonesv1.GameServer{}
	if err := api.Get(ctx, client.ObjectKey{Namespace: m.namespace, Name: id.name}, server); err != nil {
		return client.IgnoreNotFound(err)
	}
	if server.Status.State != agonesv1.StateAllocated || server.Annotations[matchAnnotation] != one.id {
		return nil
	}
	server.Status.State, server.Status.Counters = agonesv1.StateReady, server.Spec.Counters
	delete(server.Annotations, claim.Annotation)
	return api.Update(ctx, server)
}
