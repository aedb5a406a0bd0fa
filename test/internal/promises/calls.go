package promises

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// joinableLabel keeps joins off exact callers' servers, since a join seals a server whoever claimed it.
const joinableLabel = "promises.test/joinable"

func (c *caller) request() *billetv1.AllocateRequest {
	selector := &allocation.GameServerSelector{MatchLabels: map[string]string{agonesv1.FleetLabel: Fleet}}
	request := &billetv1.AllocateRequest{Key: c.key, Allocation: &allocation.AllocationRequest{
		Namespace: c.Namespace, MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: !c.Local},
		GameServerSelectors: []*allocation.GameServerSelector{selector},
		Metadata: &allocation.MetaPatch{
			Labels:      map[string]string{joinableLabel: strconv.FormatBool(c.kind != Exact), matchLabel: c.id},
			Annotations: map[string]string{matchAnnotation: c.id, kindAnnotation: string(c.kind)},
		},
	}}
	if c.oneIn(5) {
		request.Wait = durationpb.New(callDeadline / 2)
	}
	switch c.kind {
	case Confirming, Exact:
		request.ConfirmWithin = durationpb.New(confirmWithin)
	case Acknowledging:
		request.AcknowledgeWithin = durationpb.New(acknowledgeWithin)
	case GameConfirmed:
		selector.MatchLabels[agonesv1.FleetLabel] = ConfirmFleet
	case Joining:
		selector.MatchLabels = map[string]string{agonesv1.FleetLabel: pick(c.draws, []string{Fleet, Fleet, ConfirmFleet}), joinableLabel: "true"}
		selector.GameServerState = allocation.GameServerSelector_ALLOCATED
		selector.Counters = map[string]*allocation.CounterSelector{GuestCounter: {MinAvailable: 1}}
		request.Allocation.Metadata = nil
		request.Allocation.Counters = map[string]*allocation.CounterAction{
			GuestCounter: {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)},
		}
	}
	return request
}

// withDeadline now and then makes an impatient caller, who often leaves mid-write.
func (c *caller) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.oneIn(30) {
		return context.WithTimeout(ctx, between(c.draws, 2*time.Millisecond, 40*time.Millisecond))
	}
	return context.WithTimeout(ctx, callDeadline)
}

// allocate makes one call, at any replica. If the key has been used, it first asks what is known of it there.
func (c *caller) allocate(ctx context.Context) call {
	request := c.request()
	made := call{verb: allocate, entry: pick(c.draws, c.replicas), viaOwner: c.key != "" || request.GetWait() != nil}
	entry := c.world.Entry(made.entry)
	if len(c.calls) > 0 {
		ctx, cancel := context.WithTimeout(ctx, callDeadline/10)
		defer cancel()
		asked := time.Now()
		if plan, err := entry.Explain(ctx, request); err == nil {
			made.keyCluster, made.askedAt = plan.GetKeyCluster(), asked
			for _, placement := range plan.GetPlacements() {
				if strings.HasPrefix(placement.GetReason(), "down;") {
					made.down = append(made.down, placement.GetCluster())
				}
			}
		}
	}
	ctx, cancel := c.withDeadline(ctx)
	defer cancel()
	made.from = time.Now()
	_, _ = rand.Read(made.trace[:])
	ctx = metadata.AppendToOutgoingContext(ctx, "traceparent", "00-"+made.trace.String()+"-0000000000000001-01")
	reply, err := entry.Allocate(ctx, request)
	made.replayed = reply.GetReplayed()
	made.warned = slices.ContainsFunc(reply.GetWarnings(), func(text string) bool { return strings.Contains(text, "not acknowledge") })
	made.end(reply.GetAttempts(), err)
	return c.record(made, reply.GetCluster(), reply.GetServer())
}

func (c *caller) allocateExactly(ctx context.Context) {
	c.insist(ctx, "learn its outcome", func(ctx context.Context) error {
		ctx, cancel := c.withDeadline(ctx)
		defer cancel()
		made := call{verb: allocate, span: span{from: time.Now()}}
		var reply *billetv1.AllocateResponse
		got, err := c.client.Allocate(ctx, c.request())
		if err == nil {
			reply = got.AllocateResponse
		}
		made.end(reply.GetAttempts(), err)
		if c.record(made, reply.GetCluster(), reply.GetServer()); errors.Is(err, client.ErrUnknown) {
			return err
		}
		return nil
	})
}

// useKey makes one call, at any replica. The zero serverID sets no precondition.
func (c *caller) useKey(ctx context.Context, use verb, named serverID) call {
	ctx, cancel := c.withDeadline(ctx)
	defer cancel()
	made := call{verb: use, entry: pick(c.draws, c.replicas), named: named, span: span{from: time.Now()}}
	send := billetv1.AllocatorClient.Lookup
	switch use {
	case confirm:
		send = billetv1.AllocatorClient.Confirm
	case release:
		send = billetv1.AllocatorClient.Release
	}
	reply, err := send(c.world.Entry(made.entry), ctx, &billetv1.KeyRequest{
		Namespace: c.Namespace, Key: c.key, Cluster: named.region, ServerName: named.name,
	})
	made.end(nil, err)
	return c.record(made, reply.GetCluster(), reply.GetServer())
}

func (c *caller) releaseByKeyAlone(ctx context.Context) call {
	ctx, cancel := c.withDeadline(ctx)
	defer cancel()
	made := call{verb: release, span: span{from: time.Now()}}
	reply, err := c.client.Release(ctx, c.Namespace, c.key)
	made.end(nil, err)
	return c.record(made, reply.GetCluster(), reply.GetServer())
}
