package simulation

import (
	"context"
	"fmt"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/test/internal/memnet"
	"github.com/billet-project/billet/test/internal/promises"
)

const (
	mostWatchLag = 3 * time.Second
	// mostWriteDelay outlasts an attempt's expiry, and the time for which a pool waits for its writes after that.
	mostWriteDelay = 10 * time.Second
)

func (w *world) Inflict(_ context.Context, f promises.Fault) error {
	if w.inflictOnAllocator(f) || w.inflictOnNetwork(f) || w.inflictOnAPIServer(f) || w.inflictOnFleets(f) {
		return nil
	}
	return fmt.Errorf("the simulation cannot %s", f.Trouble)
}

func (w *world) inflictOnAllocator(f promises.Fault) (known bool) {
	switch p := w.replica(f.Replica).process.Load(); f.Trouble {
	case promises.KillAllocator:
		p.kill()
	case promises.FreezeAllocator:
		p.Freeze()
	case promises.StopAllocator:
		p.stop(pick(w.draws, 0, probeEvery))
	default:
		return false
	}
	return true
}

func (w *world) inflictOnNetwork(f promises.Fault) (known bool) {
	toPeer := func(flow memnet.Flow) bool { return flow.From.Zone == f.Region && flow.To.Zone == f.Peer }
	switch f.Trouble {
	case promises.Isolate:
		w.network.Cut(func(flow memnet.Flow) bool { return (flow.From.Zone == f.Region) != (flow.To.Zone == f.Region) })
	case promises.CutOneWay:
		w.network.Cut(toPeer)
	case promises.RefusePeer:
		w.network.Refuse(func(flow memnet.Flow) bool { return !flow.Reply && toPeer(flow) })
	case promises.LosePeerReplies:
		w.network.Lose(func(flow memnet.Flow) bool { return flow.Reply && flow.From.Zone == f.Peer && flow.To.Zone == f.Region })
	case promises.LoseReplies:
		w.network.Lose(func(flow memnet.Flow) bool { return flow.From.Zone == f.Region && flow.To == w.callers })
	case promises.PartReplicas:
		host := w.replica(f.Replica).process.Load().Host
		w.network.Cut(func(flow memnet.Flow) bool {
			return flow.From.Zone == flow.To.Zone && (flow.From == host) != (flow.To == host)
		})
	default:
		return false
	}
	return true
}

func (w *world) inflictOnAPIServer(f promises.Fault) (known bool) {
	switch api := w.regions[f.Region].api; f.Trouble {
	case promises.FreezeAPIServer:
		api.Freeze()
	case promises.LagWatches:
		api.LagWatches(mostWatchLag)
	case promises.DelayWrites:
		api.DelayWrites(pick(w.draws, time.Second, mostWriteDelay))
	case promises.LoseWriteAnswers:
		api.LoseAnswers()
	case promises.RestartAPIServer:
		api.Restart()
	default:
		return false
	}
	return true
}

func (w *world) inflictOnFleets(f promises.Fault) (known bool) {
	fleets := w.regions[f.Region].fleets
	fleets.mu.Lock()
	defer fleets.mu.Unlock()
	switch f.Trouble {
	case promises.KillController:
		fleets.controllerDown = true
	case promises.RollOut:
		fleets.revision++
	case promises.DeletePod, promises.EvictPod, promises.CrashGame:
		fleets.endGame(f.Server, f.Trouble)
	case promises.DeleteNode:
		fleets.replaceNode(f.Node)
	case promises.SilenceNode:
		fleets.silenceNode(f.Node)
	default:
		return false
	}
	return true
}

// Heal restarts a killed replica at its old address, as a container is, and a stopped one at a new address, as a Pod is.
func (w *world) Heal(ctx context.Context) error {
	w.network.Heal()
	for _, region := range w.regions {
		region.api.Heal()
		region.fleets.locked(region.fleets.heal)
	}
	for r := range w.eachReplica {
		p := r.process.Load()
		if p.Thaw(); p.Dead() && !p.stopping {
			w.start(r, p.IP)
		}
	}
	for r := range w.eachReplica {
		if p := r.process.Load(); p.stopping {
			select {
			case <-p.exited:
			case <-ctx.Done():
				return fmt.Errorf("%v did not stop: %w", r.Replica, ctx.Err())
			}
			w.start(r, w.newIP())
			w.regions[r.Region].publishReplicas()
		}
	}
	for _, region := range w.regions {
		if err := sleep(ctx, time.Until(region.api.LastDelayedWrite())); err != nil {
			return err
		}
	}
	return w.awaitInTouch(ctx)
}

func (w *world) awaitInTouch(ctx context.Context) error {
	for r := range w.eachReplica {
		for err := w.inTouch(ctx, r); err != nil; err = w.inTouch(ctx, r) {
			if sleep(ctx, 200*time.Millisecond) != nil {
				return fmt.Errorf("%v is not in touch: %w", r.Replica, err)
			}
		}
	}
	return nil
}

func (w *world) inTouch(ctx context.Context, r *replica) error {
	if err := r.process.Load().ready(); err != nil {
		return err
	}
	status, err := r.entry.Status(ctx, &billetv1.StatusRequest{Namespace: gameNamespace})
	if err != nil {
		return err
	}
	if len(status.GetReplicas()) != w.replicas || len(status.GetPolicies()) != len(w.regions) {
		return fmt.Errorf("it sees the replicas %v and %d policies", status.GetReplicas(), len(status.GetPolicies()))
	}
	for _, policy := range status.GetPolicies() {
		if !policy.GetReady() {
			return fmt.Errorf("policy %s: %s: %s", policy.GetPolicy(), policy.GetReason(), policy.GetMessage())
		}
	}
	return nil
}
