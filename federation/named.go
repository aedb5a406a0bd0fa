package federation

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/spelling"
)

// inEitherState spells out what a request means if it names a server and has no selectors.
func inEitherState(request *billetv1.AllocateRequest) *billetv1.AllocateRequest {
	if request.GetServerName() == "" || len(request.GetAllocation().GetGameServerSelectors()) > 0 {
		return request
	}
	request = proto.CloneOf(request)
	request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{GameServerState: allocation.GameServerSelector_ALLOCATED}, {}}
	return request
}

// usesPolicies reports whether a request goes by the policies. One that names a cluster does, unless that is this one and has none.
func (f *Federation) usesPolicies(ctx context.Context, request *billetv1.AllocateRequest) (bool, error) {
	name, namespace := request.GetCluster(), request.GetAllocation().GetNamespace()
	if name == "" {
		return request.GetAllocation().GetMultiClusterSetting().GetEnabled(), nil
	}
	known := map[string]bool{f.name: true}
	for _, route := range f.directory.Table(namespace).Routes {
		if route.Cluster == name {
			return true, nil
		}
		known[route.Cluster] = true
	}
	if name == f.name {
		return false, nil
	}
	return false, refuse(ctx, billetv1.Failure_NO_POLICY,
		"cluster: no policy in namespace %q leads to %s; give the cluster as a match or a reply names it (here there are %s)",
		namespace, spelling.Quote(name), search.List(slices.Sorted(maps.Keys(known))))
}

// checkRequest asks whether a claim with these selectors would find a server.
func (p *planner) checkRequest(route *peers.Route, selectors []*allocation.GameServerSelector) *peerv1.CheckRequest {
	check := &peerv1.CheckRequest{Namespace: route.Namespace, Selectors: selectors, Key: p.key.Bytes(), ServerName: p.request.GetServerName()}
	if p.request.GetAllOrNothing() {
		check.Counters, check.Lists = p.request.GetAllocation().GetCounters(), p.request.GetAllocation().GetLists()
	}
	return check
}

// whyNotNamed is the error of a request whose named server was not to be had.
func (c *call) whyNotNamed() string {
	result, _ := c.search.Result(c.request.GetCluster())
	if result.Message == "" {
		result.Message = fmt.Sprintf("GameServer %s is gone or full, or does not meet the selectors", c.request.GetServerName())
	}
	return fmt.Sprintf("serverName: in cluster %q, %s", c.request.GetCluster(), result.Message)
}
