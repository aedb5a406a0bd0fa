package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/takeback"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/keys"
)

// holder is a cluster that holds a key, given by its index among the routes that were searched.
type holder = keys.Holder[int]

// keyFinder knows which clusters hold a key: from what they have said, and from what this replica has just answered.
type keyFinder struct {
	recent    keys.Recent[peers.Place]
	takeBacks *takeback.Queue
}

// holders lists a key's holders, latest first: those known without asking, and those that were just reported.
func (f *keyFinder) holders(key claim.ID, routes []peers.Route, reported []holder) []holder {
	found := reported
	recent, isRecent := f.recent.Recall(key, time.Now())
	for i := range routes {
		if hold, held := routes[i].Hold(key); held {
			found = append(found, holder{Hold: hold, Where: i})
		}
		if isRecent && recent.Where == routes[i].Place() {
			found = append(found, holder{Hold: recent.Hold, Where: i})
		}
	}
	if len(found) == 0 {
		return nil
	}
	// Of two routes to one hold, the first is kept, so that must be the one that works.
	slices.SortStableFunc(found, func(a, b holder) int { return len(routes[b.Where].Endpoints) - len(routes[a.Where].Endpoints) })
	return keys.Current(found, f.takeBacks.Abandoned(key))
}

func (f *keyFinder) remember(key claim.ID, route *peers.Route, hold keys.Hold) {
	f.recent.Remember(key, keys.Holder[peers.Place]{Hold: hold, Where: route.Place()}, time.Now())
}

// learn takes in what an attempt showed of a key that was claimed earlier.
func (f *keyFinder) learn(key claim.ID, a *attempt) {
	switch {
	case a.result.HoldsKey:
		f.remember(key, a.route, a.hold())
	case a.result.Full() && a.request.GetReplayOnly():
		f.recent.Forget(key, a.route.Place())
	}
}

// askForKey asks all these clusters at once whether they hold a key. silence names one that may, and gave no answer.
// If strict, so does one that this replica has never been able to ask.
func askForKey(ctx context.Context, key claim.ID, routes []peers.Route, strict bool) (reported []holder, silence string) {
	var candidates []*peers.Route
	for i := range routes {
		if routes[i].MayHoldKeys() || strict && routes[i].Obstructed() {
			candidates = append(candidates, &routes[i])
		}
	}
	var checks checks
	checks.start(ctx, candidates, func(route *peers.Route) *peerv1.CheckRequest {
		return &peerv1.CheckRequest{Namespace: route.Namespace, Key: key.Bytes()}
	})
	defer checks.stop()
	for i := range routes {
		route := &routes[i]
		asked := checks.of[route]
		if asked == nil {
			if slices.Contains(candidates, route) {
				silence = silenceOf(route, whyUnreachable(route))
			}
			continue
		}
		<-asked.done
		if asked.err != nil {
			silence = silenceOf(route, asked.err)
		} else if holding := asked.reply.GetHolding(); holding != nil {
			reported = append(reported, holder{Hold: keys.HoldFrom(holding), Where: i})
		}
	}
	return reported, silence
}

func whyUnreachable(route *peers.Route) error {
	if _, fault := route.Best(time.Now()); fault != nil {
		return errors.New(fault.String())
	}
	return errors.New("it is not connected yet")
}

func silenceOf(route *peers.Route, cause error) string {
	return fmt.Sprintf("cluster %q may hold the key, and gave no answer: %s", route.Cluster, peers.Clip(status.Convert(cause).Message()))
}

// checkTargets refuses a key whose server is where the caller's claims may not land.
func checkTargets(ctx context.Context, route *peers.Route) error {
	if access.TargetsOf(ctx).Allow(route.Namespace) {
		return nil
	}
	return refuse(ctx, billetv1.Failure_NOT_ALLOWED,
		"key: its server is in namespace %q of cluster %q; add that namespace to the access rule's targetNamespaces",
		route.Namespace, route.Cluster)
}
