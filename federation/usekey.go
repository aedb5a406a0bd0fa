package federation

import (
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
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/keys"
)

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
func (s service) useKey(ctx context.Context, request *billetv1.KeyRequest, use peerv1.UseKeyRequest_Use) (*billetv1.KeyResponse, error) {
	if err := s.admit(ctx, request.GetNamespace()); err != nil {
		return nil, err
	}
	ctx, cancel := within(ctx, s.options.TotalTimeout)
	defer cancel()
	key := keys.Digest(request.GetNamespace(), request.GetKey())
	candidates, err := s.keyRoutes(ctx, request)
	if err != nil {
		return nil, err
	}
	places, silent := s.locate(ctx, request, key, candidates, use)
	for _, route := range places {
		if !access.TargetsOf(ctx).Allow(route.Namespace) {
			return nil, outsideTargets(route)
		}
		reply, err := useKeyAt(ctx, route, request, use)
		switch reason := billetv1.FailureOf(err).GetReason(); {
		case reason == billetv1.Failure_KEY_NOT_FOUND && request.GetServerName() != "":
			continue // the key may hold another server there, so it is not forgotten
		case reason == billetv1.Failure_KEY_NOT_FOUND, err == nil && use == peerv1.UseKeyRequest_RELEASE:
			s.keys.forgetAt(key, place(route))
		}
		return reply, err
	}
	if silent != nil {
		return nil, keyUnreachable(ctx, silent)
	}
	return nil, keyNotFound(request)
}

// keyRoutes lists the places where a request's key may be, each once.
func (f *Federation) keyRoutes(ctx context.Context, request *billetv1.KeyRequest) ([]routes.Route, error) {
	all := slices.Concat(f.table(request.GetNamespace()).Routes, f.directory.Local(f.name, request.GetNamespace()).Routes)
	var chosen []routes.Route
	var names []string
	for _, route := range all {
		names = append(names, route.Cluster)
		if request.GetCluster() != "" && route.Cluster != request.GetCluster() {
			continue
		}
		isTwin := func(other routes.Route) bool {
			return place(&other) == place(&route) && slices.Equal(other.Doors, route.Doors)
		}
		if !slices.ContainsFunc(chosen, isTwin) {
			chosen = append(chosen, route)
		}
	}
	if len(chosen) == 0 {
		slices.Sort(names)
		return nil, refuse(codes.FailedPrecondition, billetv1.Failure_NO_POLICY,
			"cluster: no policy in namespace %q leads to %q; give the cluster that Allocate answered with (here there are %s)",
			request.GetNamespace(), request.GetCluster(), list(slices.Compact(names)))
	}
	settle(ctx, &routes.Table{Routes: chosen})
	return chosen, nil
}

// locate returns where a key is held, latest first. Unless Lookup already knows, it asks every candidate:
// a key's digest may still be on its way, and Confirm or Release must not act on an older holder.
func (f *Federation) locate(ctx context.Context, request *billetv1.KeyRequest, key claim.ID, candidates []routes.Route, use peerv1.UseKeyRequest_Use) (places []*routes.Route, silent *silence) {
	if request.GetCluster() != "" && len(candidates) == 1 && candidates[0].MayHoldKeys() {
		return []*routes.Route{&candidates[0]}, nil
	}
	holders := f.holders(key, candidates)
	if len(holders) == 0 || use != peerv1.UseKeyRequest_LOOKUP || request.GetServerName() != "" {
		var found []holder
		found, silent = f.askForKey(ctx, key, candidates)
		holders = f.latestFirst(key, append(holders, found...))
	}
	for _, h := range holders {
		places = append(places, h.route)
	}
	return places, silent
}

func useKeyAt(ctx context.Context, route *routes.Route, request *billetv1.KeyRequest, use peerv1.UseKeyRequest_Use) (*billetv1.KeyResponse, error) {
	door, _ := route.Best(time.Now())
	if door == nil || door.View().Stock {
		return nil, keyUnreachable(ctx, &silence{route.Cluster, whyUnasked(route)})
	}
	order := &peerv1.UseKeyRequest{
		Namespace: route.Namespace, Key: keys.Digest(request.GetNamespace(), request.GetKey()).Bytes(), Use: use, ServerName: request.GetServerName(),
	}
	if use == peerv1.UseKeyRequest_RELEASE {
		order.KeyText = keys.Text(request.GetNamespace(), request.GetKey())
	}
	reply, err := useNamedServer(ctx, door, order)
	switch {
	case err != nil:
		return nil, keyUnreachable(ctx, &silence{route.Cluster, status.Convert(err).Message()})
	case reply.GetRefusal() == billetv1.Failure_SERVER_SHARED:
		return nil, refuse(codes.FailedPrecondition, reply.GetRefusal(),
			"key: its server in cluster %q is shared with other matches, so it stays; let the game end it", route.Cluster)
	case reply.GetServer() == nil:
		return nil, keyNotFound(request)
	}
	reply.Server.Source = source(door)
	return &billetv1.KeyResponse{Server: reply.GetServer(), Cluster: route.Cluster}, nil
}

// useNamedServer is UseKey, with the server's name checked here for an older cluster that would ignore it.
func useNamedServer(ctx context.Context, door *routes.Door, order *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	if order.GetServerName() == "" {
		return door.UseKey(ctx, order)
	}
	if order.GetUse() == peerv1.UseKeyRequest_RELEASE {
		check, err := door.Check(ctx, &peerv1.CheckRequest{Namespace: order.GetNamespace(), Key: order.GetKey()})
		if err != nil {
			return nil, err
		}
		if !check.GetChecksServerName() {
			lookup := &peerv1.UseKeyRequest{Namespace: order.GetNamespace(), Key: order.GetKey(), ServerName: order.GetServerName()}
			if held, err := useNamedServer(ctx, door, lookup); held.GetServer() == nil {
				return nil, err
			}
		}
		return door.UseKey(ctx, order)
	}
	reply, err := door.UseKey(ctx, order)
	if reply.GetServer().GetGameServerName() != order.GetServerName() {
		return nil, err
	}
	return reply, nil
}

func keyNotFound(request *billetv1.KeyRequest) error {
	what := "holds no server"
	if request.GetServerName() != "" {
		what = fmt.Sprintf("does not hold the server %q", request.GetServerName())
	}
	if request.GetCluster() != "" {
		what += fmt.Sprintf(" in cluster %q", request.GetCluster())
	}
	return refuse(codes.NotFound, billetv1.Failure_KEY_NOT_FOUND,
		"key: it %s; check the key and its namespace, or else its match has ended or was taken back, and it may allocate again", what)
}

func keyUnreachable(ctx context.Context, silent *silence) error {
	return refuse(endCode(ctx), billetv1.Failure_KEY_UNREACHABLE, "%v", silent)
}
