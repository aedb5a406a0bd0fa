package federation

import (
	"context"
	"errors"
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/keys"
)

type keyUse = peerv1.UseKeyRequest_Use

var errNotHeld = errors.New("the cluster does not hold the key")

func (s service) Lookup(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_LOOKUP)
}

func (s service) Confirm(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_CONFIRM)
}

func (s service) Release(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return s.useKey(ctx, request, peerv1.UseKeyRequest_RELEASE)
}

// useKey acts on the server that the request names or, with no name, on the key's latest.
// If that one has let go, an older holder is a different server from the one the caller means.
func (s service) useKey(ctx context.Context, request *billetv1.KeyRequest, use keyUse) (*billetv1.KeyResponse, error) {
	if err := s.checkServing(ctx, request.GetNamespace()); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, s.options.TotalTimeout)
	defer cancel()
	key := keys.Digest(request.GetNamespace(), request.GetKey())
	candidates, err := s.keyRoutes(ctx, request)
	if err != nil {
		return nil, err
	}
	places, silence := s.finder.locate(ctx, request, candidates, use)
	for _, route := range places {
		if err := checkTargets(ctx, route); err != nil {
			return nil, err
		}
		reply, err := useKeyAt(ctx, route, request, use)
		switch notHeld := errors.Is(err, errNotHeld); {
		case notHeld && request.GetServerName() != "":
			continue // the key may hold another server there, so it is not forgotten
		case notHeld:
			s.finder.recent.Forget(key, route.Place())
			return nil, keyNotFound(ctx, request, candidates)
		case err == nil && use == peerv1.UseKeyRequest_RELEASE:
			s.finder.recent.Forget(key, route.Place())
		}
		return reply, err
	}
	if silence != "" {
		return nil, keyUnreachable(ctx, silence)
	}
	return nil, keyNotFound(ctx, request, candidates)
}

// keyRoutes lists the places where a request's key may be, each once.
func (f *Federation) keyRoutes(ctx context.Context, request *billetv1.KeyRequest) ([]peers.Route, error) {
	all := slices.Concat(f.directory.Table(request.GetNamespace()).Routes, f.directory.Local(f.name, request.GetNamespace()).Routes)
	var chosen []peers.Route
	var names []string
	for _, route := range all {
		names = append(names, route.Cluster)
		if request.GetCluster() != "" && route.Cluster != request.GetCluster() {
			continue
		}
		isTwin := func(other peers.Route) bool {
			return other.Place() == route.Place() && slices.Equal(other.Endpoints, route.Endpoints)
		}
		if !slices.ContainsFunc(chosen, isTwin) {
			route.Settle(ctx)
			chosen = append(chosen, route)
		}
	}
	if len(chosen) == 0 {
		slices.Sort(names)
		return nil, refuse(ctx, billetv1.Failure_NO_POLICY,
			"cluster: no policy in namespace %q leads to %q; give the cluster that Allocate answered with (here there are %s)",
			request.GetNamespace(), request.GetCluster(), search.List(slices.Compact(names)))
	}
	return chosen, nil
}

// locate returns where a key is held, latest first. Unless Lookup already knows, it asks every candidate:
// a key's digest may still be on its way, and Confirm or Release must not act on an older holder.
func (f *keyFinder) locate(
	ctx context.Context, request *billetv1.KeyRequest, candidates []peers.Route, use keyUse,
) (places []*peers.Route, silence string) {
	if request.GetCluster() != "" && len(candidates) == 1 && candidates[0].MayHoldKeys() {
		return []*peers.Route{&candidates[0]}, ""
	}
	key := keys.Digest(request.GetNamespace(), request.GetKey())
	holders := f.holders(key, candidates, nil)
	if len(holders) == 0 || use != peerv1.UseKeyRequest_LOOKUP || request.GetServerName() != "" {
		var reported []holder
		reported, silence = askForKey(ctx, key, candidates, request.GetCluster() != "" || request.GetServerName() != "")
		holders = f.holders(key, candidates, append(holders, reported...))
	}
	for _, h := range holders {
		places = append(places, &candidates[h.Where])
	}
	return places, silence
}

func useKeyAt(ctx context.Context, route *peers.Route, request *billetv1.KeyRequest, use keyUse) (*billetv1.KeyResponse, error) {
	endpoint, _ := route.Best(time.Now())
	if endpoint == nil {
		return nil, keyUnreachable(ctx, silenceOf(route, whyUnreachable(route)))
	}
	order := &peerv1.UseKeyRequest{
		Namespace: route.Namespace, Key: keys.Digest(request.GetNamespace(), request.GetKey()).Bytes(),
		Use: use, ServerName: request.GetServerName(),
	}
	if use == peerv1.UseKeyRequest_RELEASE {
		order.KeyText = keys.Text(request.GetNamespace(), request.GetKey())
	}
	reply, err := useNamedServer(ctx, endpoint.Cluster(), order)
	switch {
	case err != nil:
		return nil, keyUnreachable(ctx, silenceOf(route, err))
	case reply.GetRefusal() == billetv1.Failure_SERVER_SHARED:
		return nil, refuse(ctx, reply.GetRefusal(),
			"key: its server in cluster %q is shared with other matches, so it stays; let the game end it", route.Cluster)
	case reply.GetServer() == nil:
		return nil, errNotHeld
	}
	reply.Server.Source = source(endpoint)
	return &billetv1.KeyResponse{Server: reply.GetServer(), Cluster: route.Cluster}, nil
}

// useNamedServer is UseKey, with the server's name checked here for an older cluster that would ignore it.
func useNamedServer(ctx context.Context, cluster peers.Cluster, order *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	if order.GetServerName() == "" {
		return cluster.UseKey(ctx, order)
	}
	if order.GetUse() == peerv1.UseKeyRequest_RELEASE {
		check, err := cluster.Check(ctx, &peerv1.CheckRequest{Namespace: order.GetNamespace(), Key: order.GetKey()})
		if err != nil {
			return nil, err
		}
		if !check.GetChecksServerName() {
			lookup := &peerv1.UseKeyRequest{Namespace: order.GetNamespace(), Key: order.GetKey(), ServerName: order.GetServerName()}
			if held, err := useNamedServer(ctx, cluster, lookup); held.GetServer() == nil {
				return nil, err
			}
		}
		return cluster.UseKey(ctx, order)
	}
	reply, err := cluster.UseKey(ctx, order)
	if reply.GetServer().GetGameServerName() != order.GetServerName() {
		return nil, err
	}
	return reply, nil
}

func keyUnreachable(ctx context.Context, silence string) error {
	return refuse(ctx, billetv1.Failure_KEY_UNREACHABLE, "%s", silence)
}
