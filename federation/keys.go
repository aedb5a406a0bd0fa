package federation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/internal/keys"
)

// holder is a cluster that holds a server for a key.
type holder struct {
	route   *routes.Route
	attempt claim.ID
	sentAt  int64
}

// holders lists the clusters known to hold a key, without asking any.
func (f *Federation) holders(key claim.ID, all []routes.Route) []holder {
	var found []holder
	recent, isRecent := f.keys.recall(key)
	for i := range all {
		route := &all[i]
		if holding := route.Holding(key); holding != nil {
			found = append(found, holder{route, claim.IDFrom(holding.GetAttempt()), holding.GetSentAt()})
		}
		if isRecent && recent.place == place(route) {
			found = append(found, holder{route, recent.attempt, recent.sentAt})
		}
	}
	return f.latestFirst(key, found)
}

// latestFirst orders a key's holders, once each, and drops those whose attempt was given up.
func (f *Federation) latestFirst(key claim.ID, found []holder) []holder {
	if len(found) == 0 {
		return nil
	}
	abandoned := f.ledger.Abandoned(key)
	found = slices.DeleteFunc(found, func(h holder) bool {
		return slices.ContainsFunc(abandoned, func(attempt claim.ID) bool { return keys.SameAttempt(attempt, h.attempt) })
	})
	slices.SortFunc(found, func(a, b holder) int {
		return cmp.Or(cmp.Compare(b.sentAt, a.sentAt), slices.Compare(a.attempt[:], b.attempt[:]), cmp.Compare(len(b.route.Doors), len(a.route.Doors)))
	})
	return slices.CompactFunc(found, func(a, b holder) bool { return keys.SameAttempt(a.attempt, b.attempt) })
}

// replay returns the server that the call's key already holds. If held is true, no other may be claimed,
// even when that server cannot be had just now.
func (c *call) replay(ctx context.Context, table *routes.Table) (won *win, held bool) {
	if c.key == (claim.ID{}) {
		return nil, false
	}
	c.keyCluster = ""
	holders, silent := c.findHolders(ctx, table)
	if len(holders) > 1 {
		c.metrics.splitKeys.Add(ctx, 1)
	}
	for _, h := range holders {
		if !c.targets.Allow(h.route.Namespace) {
			c.refusal = outsideTargets(h.route)
			return nil, true
		}
		delete(c.verdicts, h.route.Cluster) // an earlier "full" says nothing about the key
		if won = c.ask(ctx, h.route, replayOnly, false); c.verdicts[h.route.Cluster].outcome != billetv1.Outcome_FULL {
			c.keyCluster = h.route.Cluster
			return won, true
		}
		delete(c.verdicts, h.route.Cluster) // that match is over, which says nothing about room
		c.keys.forgetAt(c.key, place(h.route))
	}
	if silent != nil {
		c.mayHaveAllocated = true
		c.refusal = c.fail(endCode(ctx), billetv1.Failure_KEY_UNREACHABLE, "%v; retry with the same key", silent)
	}
	return nil, silent != nil
}

// findHolders lists the clusters that hold the call's key. If silent is set, the list may be short, and nothing new may be claimed.
func (c *call) findHolders(ctx context.Context, table *routes.Table) (holders []holder, silent *silence) {
	settle(ctx, table)
	for _, route := range table.Routes {
		if route.Broken == nil && len(route.Endpoints) == 0 {
			if err := c.home.AwaitKeys(ctx, route.Namespace, c.namespace); err != nil {
				silent = &silence{route.Cluster, status.Convert(err).Message()}
			}
		}
	}
	holders = c.holders(c.key, table.Routes)
	if c.checkedAll || !c.request.GetCheckAllClusters() && !c.tookOver {
		return holders, silent
	}
	found, unasked := c.askForKey(ctx, c.key, table.Routes)
	if c.request.GetCheckAllClusters() {
		silent = cmp.Or(unasked, silent)
	}
	c.checkedAll = silent == nil && len(found) == 0
	return c.latestFirst(c.key, append(holders, found...)), silent
}

// silence is a cluster that may hold a key, and why it cannot be asked.
type silence struct{ cluster, cause string }

func (s *silence) String() string {
	return fmt.Sprintf("cluster %q may hold the key, and gave no answer: %s", s.cluster, clip(s.cause))
}

// askForKey asks all these clusters at once whether they hold a key.
func (f *Federation) askForKey(ctx context.Context, key claim.ID, all []routes.Route) (found []holder, silent *silence) {
	to := make([]*routes.Route, len(all))
	for i := range all {
		to[i] = &all[i]
	}
	checks := startSurvey(ctx, to, func(namespace string) *peerv1.CheckRequest {
		return &peerv1.CheckRequest{Namespace: namespace, Key: key.Bytes()}
	})
	defer checks.stop()
	for _, route := range to {
		asked := checks.checks[route]
		if asked == nil {
			if route.MayHoldKeys() {
				silent = &silence{route.Cluster, whyUnasked(route)}
			}
			continue
		}
		if <-asked.done; asked.err != nil {
			silent = &silence{route.Cluster, status.Convert(asked.err).Message()}
		} else if holding := asked.reply.GetHolding(); holding != nil {
			found = append(found, holder{route, claim.IDFrom(holding.GetAttempt()), holding.GetSentAt()})
		}
	}
	return found, silent
}

func whyUnasked(route *routes.Route) string {
	door, fault := route.Best(time.Now())
	switch {
	case fault != nil:
		return fault.String()
	case door.View().Stock:
		return cmp.Or(door.View().PeerRefusal, "it now offers only the Agones service") + "; restore the peer service there, or use a new key"
	}
	return "it is not connected yet"
}

func outsideTargets(route *routes.Route) error {
	return refuse(codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED,
		"key: its server is in namespace %q of cluster %q; add that namespace to the access rule's targetNamespaces", route.Namespace, route.Cluster)
}

// holding is the attempt that claimed the server, which for a replay is an earlier one.
func (w *win) holding() *peerv1.KeyHolding {
	if replayed := w.reply.GetReplayed(); replayed != nil {
		return replayed
	}
	return &peerv1.KeyHolding{Attempt: w.request.GetAttempt(), SentAt: w.request.GetSentAt()}
}
