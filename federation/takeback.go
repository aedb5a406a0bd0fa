package federation

import (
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

// noteUnanswered deals with an attempt whose outcome is unknown, or whose server came after the caller had left.
func (s *sender) noteUnanswered(a *attempt) {
	switch {
	case !a.answer.KeepsKeys:
	case s.planner.keyed():
		s.unanswered = append(s.unanswered, a)
	default:
		s.takeBack(a, takeback.Item{NotBefore: time.Now()})
	}
}

// finish decides the fate of keyed attempts, now that the request has won a server or failed.
func (s *sender) finish(won *attempt) {
	for _, a := range s.unanswered {
		switch {
		case won == nil:
			s.takeBack(a, takeback.Item{NotBefore: time.Now().Add(s.retryGrace)})
		case claim.IDFrom(a.request.GetAttempt()) != won.hold().Attempt:
			s.takeBack(a, takeback.Item{NotBefore: time.Now(), Superseded: s.planner.key})
		}
	}
}

func (s *sender) takeBack(a *attempt, item takeback.Item) {
	if s.keepUnclaimed || a.request.GetReplayOnly() {
		return
	}
	item.Attempt, item.ExpiresAt = claim.IDFrom(a.request.GetAttempt()), a.request.GetExpiresAt()
	p := a.route.Policy
	s.takeBacks.Add(takeback.Destination{
		PolicyNamespace: s.planner.namespace, Cluster: p.Cluster, Endpoints: p.Endpoints, Namespace: p.Namespace,
		SecretName: p.SecretName, ServerCA: p.ServerCA, Sender: a.request.GetSender(),
	}, item)
}

// deliverTakeBack reaches the cluster as the attempt did or, failing that, as its policy says today.
func (f *Federation) deliverTakeBack(
	ctx context.Context, to takeback.Destination, request *peerv1.TakeBackRequest,
) (*peerv1.TakeBackResponse, error) {
	if f.options.KeepUnclaimed {
		return nil, errors.New("taking back is switched off")
	}
	route := f.directory.Reach(to.PolicyNamespace, &policy.Policy{
		Cluster: to.Cluster, Namespace: to.Namespace, Endpoints: to.Endpoints, SecretName: to.SecretName, ServerCA: to.ServerCA,
	})
	endpoints := route.Usable(time.Now())
	for _, today := range f.directory.Table(to.PolicyNamespace).Routes {
		if len(endpoints) == 0 && today.Cluster == to.Cluster {
			endpoints = today.Usable(time.Now())
		}
	}
	if len(endpoints) == 0 {
		return nil, errors.New("the cluster is unreachable")
	}
	return endpoints[0].Cluster().TakeBack(ctx, request)
}
