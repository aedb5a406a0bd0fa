package federation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/routes"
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
	found = slices.DeleteFunc(found, func(h holder) bool { return slices.Contains(abandoned, h.attempt) })
	slices.SortFunc(found, func(a, b holder) int {
		return cmp.Or(cmp.Compare(b.sentAt, a.sentAt), slices.Compare(a.attempt[:], b.attempt[:]), cmp.Compare(len(b.route.Doors), len(a.route.Doors)))
	})
	return slices.CompactFunc(found, func(a, b holder) bool { return a.attempt == b.attempt })
}

// replay returns the server that the call's key already holds. If held is true, no other may be claimed,
// even when that server cannot be had just now.
func (c *call) replay(ctx context.Context, table *routes.Table) (won *win, held bool) {
	if c.key == (claim.ID{}) {
		return nil, false
	}
	settle(ctx, table)
	c.keyCluster = ""
	holders := c.holders(c.key, table.Routes)
	if len(holders) > 1 {
		c.metrics.splitKeys.Add(ctx, 1)
	}
	for _, h := range holders {
		delete(c.verdicts, h.route.Cluster) // an earlier "full" says nothing about the key
		if won = c.ask(ctx, h.route, replayOnly, false); c.verdicts[h.route.Cluster].outcome != billetv1.Outcome_FULL {
			c.keyCluster = h.route.Cluster
			return won, true
		}
		delete(c.verdicts, h.route.Cluster) // that match is over, which says nothing about room
		c.keys.forget(c.key)
	}
	return nil, false
}

// holding is the attempt that claimed the server, which for a replay is an earlier one.
func (w *win) holding() *peerv1.KeyHolding {
	if replayed := w.reply.GetReplayed(); replayed != nil {
		return replayed
	}
	return &peerv1.KeyHolding{Attempt: w.request.GetAttempt(), SentAt: w.request.GetSentAt()}
}

func (s service) Lookup(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_LOOKUP)
}

func (s service) Confirm(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_CONFIRM)
}

func (s service) Release(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_RELEASE)
}

// useKey finds the key's cluster and acts there. It acts on the latest holder alone: if that one has
// let go, an older holder is a different server from the one the caller means.
func (s service) useKey(ctx context.Context, request *billetv1.KeyRequest, use peerv1.UseKeyRequest_Use) (*billetv1.KeyResponse, error) {
	if err := s.admit(ctx, request.GetNamespace()); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, s.options.TotalTimeout)
	defer cancel()
	key := keyDigest(request.GetNamespace(), request.GetKey())
	h, err := s.locate(ctx, request.GetNamespace(), key, use != peerv1.UseKeyRequest_LOOKUP)
	if err != nil {
		return nil, err
	}
	door, fault := h.route.Best(time.Now())
	if door == nil {
		return nil, keyUnreachable(ctx, h.route.Cluster, fault.String())
	}
	reply, err := door.UseKey(ctx, &peerv1.UseKeyRequest{Namespace: h.route.Namespace, Key: key.Bytes(), Use: use})
	switch {
	case err != nil:
		return nil, keyUnreachable(ctx, h.route.Cluster, status.Convert(err).Message())
	case reply.GetRefusal() == billetv1.Failure_SERVER_SHARED:
		return nil, refuse(codes.FailedPrecondition, reply.GetRefusal(),
			"key: its server in cluster %q is shared with other matches, so it stays; let the game end it", h.route.Cluster)
	case reply.GetServer() == nil:
		s.keys.forget(key)
		return nil, keyNotFound()
	case use == peerv1.UseKeyRequest_RELEASE:
		s.keys.forget(key)
	}
	reply.Server.Source = source(door)
	return &billetv1.KeyResponse{Server: reply.GetServer(), Cluster: h.route.Cluster}, nil
}

// locate returns a key's latest holder. It asks every cluster if none is known, or if sure is set:
// a key's digest may still be on its way, and Confirm or Release must not act on an older holder.
func (f *Federation) locate(ctx context.Context, namespace string, key claim.ID, sure bool) (holder, error) {
	table := f.table(namespace)
	settle(ctx, table)
	all := slices.Concat(table.Routes, f.directory.Local(f.name, namespace).Routes)
	known := f.holders(key, all)
	if len(known) > 0 && !sure {
		return known[0], nil
	}
	to := make([]*routes.Route, len(all))
	for i := range all {
		to[i] = &all[i]
	}
	checks := startSurvey(ctx, to, func(namespace string) *peerv1.CheckRequest {
		return &peerv1.CheckRequest{Namespace: namespace, Key: key.Bytes()}
	})
	defer checks.stop()
	var unreachable error
	for _, route := range to {
		asked := checks.checks[route]
		if asked == nil {
			if _, fault := route.Best(time.Now()); fault != nil && route.MayHoldKeys() {
				unreachable = keyUnreachable(ctx, route.Cluster, fault.String())
			}
			continue
		}
		if <-asked.done; asked.err != nil {
			unreachable = keyUnreachable(ctx, route.Cluster, status.Convert(asked.err).Message())
		} else if holding := asked.reply.GetHolding(); holding != nil {
			known = append(known, holder{route, claim.IDFrom(holding.GetAttempt()), holding.GetSentAt()})
		}
	}
	if known = f.latestFirst(key, known); len(known) > 0 {
		return known[0], nil
	}
	return holder{}, cmp.Or(unreachable, keyNotFound())
}

func keyNotFound() error {
	return refuse(codes.NotFound, billetv1.Failure_KEY_NOT_FOUND,
		"key: it holds no server; it was never used in this namespace, or its match has ended, or its server was taken back")
}

func keyUnreachable(ctx context.Context, cluster, cause string) error {
	return refuse(endCode(ctx), billetv1.Failure_KEY_UNREACHABLE, "cluster %q may hold the key, and gave no answer: %s", cluster, clip(cause))
}
