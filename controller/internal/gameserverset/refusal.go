package gameserverset

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/event"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/gameserver"
)

const reasonScaleDownRefused = "ScaleDownRefused"

// RemovalRefused reports whether a set's cause is that it cannot be rid of a server. That can be so with every desired server in service.
func RemovalRefused(cause ctrlutil.Cause) bool {
	return cause.Reason == reasonScaleDownRefused || cause.Reason == gameserver.ReasonDeleteRefused
}

// noteRefusal remembers how a round of scaling down ended, for the status. A passing error changes nothing.
func (s *sets) noteRefusal(ctx context.Context, set *agonesv1.GameServerSet, known *memory, err error) {
	if known.noteRefusal(err) {
		s.wakeReporter(ctx, set)
	}
}

// noteRefusal reports whether err is news. The first text stands: one that differs at each try would
// cause a status write, and so the next try at once.
func (m *memory) noteRefusal(err error) bool {
	if ctrlutil.Rejected(err) {
		return m.refusal.CompareAndSwap(nil, new(err.Error()))
	}
	return err == nil && m.refusal.Swap(nil) != nil
}

func (s *sets) wakeReporter(ctx context.Context, set *agonesv1.GameServerSet) {
	select {
	case s.refusals <- event.GenericEvent{Object: set}:
	case <-ctx.Done():
	}
}

// removalRefused says why a set has servers that it should not: they cannot be shut down, or else cannot be deleted.
func removalRefused(refusal *string, servers []*agonesv1.GameServer) ctrlutil.Cause {
	if refusal != nil {
		return ctrlutil.Cause{Reason: reasonScaleDownRefused, Message: *refusal}
	}
	var example *agonesv1.GameServer
	var stuck int
	for _, server := range servers {
		if server.Status.Reason == gameserver.ReasonDeleteRefused {
			if stuck++; example == nil || server.Name < example.Name {
				example = server
			}
		}
	}
	switch stuck {
	case 0:
		return ctrlutil.Cause{}
	case 1:
		return ctrlutil.Causef(example.Status.Reason, "server %s cannot be deleted: %s", example.Name, example.Status.Message)
	default:
		return ctrlutil.Causef(example.Status.Reason, "%d servers cannot be deleted, such as %s: %s", stuck, example.Name, example.Status.Message)
	}
}
