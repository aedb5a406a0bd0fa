package gameserverset

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// reporter writes a set's status.
type reporter struct{ *sets }

func (r reporter) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	set, known, err := r.get(ctx, request.NamespacedName)
	if set == nil {
		return reconcile.Result{}, err
	}
	servers := r.servers.Of(set.UID)
	status := agonesv1.GameServerSetStatus{Totals: serverindex.Tally(&set.Spec.Template.Spec, servers), ObservedGeneration: set.Generation}
	status.ShutdownReplicas = int32(len(servers)) - status.Replicas

	var cause ctrlutil.Cause
	if _, err := podspec.ReadTemplate(serverTemplate(set), r.Platform); err != nil {
		cause = ctrlutil.Cause{Reason: ctrlutil.ReasonInvalidSpec, Message: err.Error()}
	} else if refused := removalRefused(known.refusal.Load(), servers); refused.Reason != "" {
		cause = refused
	} else if serverindex.Serving(status.Totals) < set.Spec.Replicas {
		failure, slowed := known.backoff.trouble()
		cause = shortfall(servers, failure, slowed)
	}
	status.Conditions = ctrlutil.WithReady(set.Status.Conditions, cause, set.Generation)
	d, err := r.readDrain(ctx, set, servers)
	if err != nil {
		return ctrlutil.Result(0, err)
	}
	status.Conditions = withDraining(status.Conditions, d.cause(servers, func() ctrlutil.Cause {
		if cause.Reason == ctrlutil.ReasonInvalidSpec || cause.Reason == reasonScaleDownRefused {
			return cause
		}
		failure, slowed := known.backoff.trouble()
		return shortfall(servers, failure, slowed)
	}), set.Generation)
	if equality.Semantic.DeepEqual(status, set.Status) {
		return reconcile.Result{}, nil
	}
	return ctrlutil.Result(0, ctrlutil.ReplaceStatus(ctx, r.Client, set.DeepCopy(), status))
}

// shortfall says why a set has too few servers in service: the commonest reason among
// those that are held up, or else the last failure.
func shortfall(servers []*agonesv1.GameServer, failure ctrlutil.Cause, slowed bool) ctrlutil.Cause {
	type group struct {
		size    int
		example *agonesv1.GameServer
	}
	groups := map[string]group{}
	for _, server := range servers {
		if reason := server.Status.Reason; reason != "" && counts(server) && !serverindex.InService(server.Status.State) {
			g := groups[reason]
			if g.size++; g.example == nil || server.Name < g.example.Name {
				g.example = server
			}
			groups[reason] = g
		}
	}
	var worst group
	for _, g := range groups {
		if g.size > worst.size || g.size == worst.size && g.example.Name < worst.example.Name {
			worst = g
		}
	}
	switch example := worst.example; {
	case worst.size == 1:
		return ctrlutil.Causef(example.Status.Reason, "server %s cannot start: %s", example.Name, example.Status.Message)
	case worst.size > 1:
		return ctrlutil.Causef(example.Status.Reason, "%d servers cannot start, such as %s: %s", worst.size, example.Name, example.Status.Message)
	case slowed:
		return ctrlutil.Causef(failure.Reason,
			"new servers keep failing, so they are created more slowly until one succeeds. The last: %s", failure.Message)
	case failure.Reason != "":
		return ctrlutil.Cause{Reason: failure.Reason, Message: "replacing a server that failed: " + failure.Message}
	default:
		return ctrlutil.Cause{Reason: ctrlutil.ReasonStarting, Message: "new servers have yet to call Ready"}
	}
}
