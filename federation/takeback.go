package federation

import (
	"bytes"
	"context"
	"errors"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/takeback"
	"github.com/billet-project/billet/policy"
)

// These functions are the only source of take-backs. Each concerns an attempt that
// this process sent, and whose answer it has not begun to pass on and never will.

// noteUnanswered deals with an attempt whose outcome is unknown.
func (c *call) noteUnanswered(out sent) {
	c.mayHaveAllocated = true
	switch {
	case out.stock:
	case c.key == claim.ID{}:
		c.takeBack(out, takeback.Duty{NotBefore: time.Now()})
	default:
		c.unanswered = append(c.unanswered, out)
	}
}

// abandon deals with a server that came after the caller had left.
func (c *call) abandon(won *win) { c.noteUnanswered(won.sent) }

// settleUnanswered decides the fate of keyed attempts, now that the call's own is known.
func (c *call) settleUnanswered(won *win) {
	for _, out := range c.unanswered {
		switch {
		case won == nil:
			c.takeBack(out, takeback.Duty{NotBefore: time.Now().Add(c.options.RetryGrace)})
		case !bytes.Equal(out.request.GetAttempt(), won.holding().GetAttempt()):
			c.takeBack(out, takeback.Duty{NotBefore: time.Now(), Superseded: c.key})
		}
	}
}

func (c *call) takeBack(out sent, duty takeback.Duty) {
	if c.options.KeepUnclaimed || out.request.GetReplayOnly() {
		return
	}
	duty.Attempt, duty.ExpiresAt = claim.IDFrom(out.request.GetAttempt()), out.request.GetExpiresAt()
	route := out.route
	c.ledger.Add(takeback.Destination{
		PolicyNamespace: c.namespace, Cluster: route.Cluster, Endpoints: route.Endpoints, Namespace: route.Namespace,
		SecretName: route.SecretName, ServerCA: route.ServerCA, Sender: out.request.GetSender(),
	}, duty)
}

// deliverTakeBack reaches the cluster as the attempt did or, failing that, as its policy says today.
func (f *Federation) deliverTakeBack(ctx context.Context, to takeback.Destination, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	if f.options.KeepUnclaimed {
		return nil, errors.New("taking back is switched off")
	}
	route := f.directory.Reach(to.PolicyNamespace, &policy.Policy{
		Cluster: to.Cluster, Namespace: to.Namespace, Endpoints: to.Endpoints, SecretName: to.SecretName, ServerCA: to.ServerCA,
	})
	doors := usableDoors(&route)
	for _, today := range f.table(to.PolicyNamespace).Routes {
		if len(doors) == 0 && today.Cluster == to.Cluster {
			doors = usableDoors(&today)
		}
	}
	if len(doors) == 0 {
		return nil, errors.New("the cluster is unreachable")
	}
	return doors[0].TakeBack(ctx, request)
}
