package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/federation/internal/advice"
	"github.com/billet-project/billet/federation/internal/matches"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/access"
)

const (
	// listTimeout is generous: a page is answered from memory.
	listTimeout = 3 * time.Second
	// maxLists bounds the pages that are being put together, each from every cluster's answer.
	maxLists = 128
)

// ListMatches returns a page of the running matches.
func (s service) ListMatches(ctx context.Context, request *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	sources, warnings, err := s.sources(ctx, matches.Scope{Namespace: request.GetNamespace(), Cluster: request.GetCluster()})
	if err != nil {
		return nil, err
	}
	queued, cancel := within(ctx, listTimeout)
	defer cancel()
	select {
	case s.lists <- struct{}{}:
		defer func() { <-s.lists }()
	case <-queued.Done():
		return nil, refuse(ctx, billetv1.Failure_OVERLOADED,
			"this allocator is busy with %d lists; retry after a pause, or watch instead", maxLists)
	}
	asking, cancel := within(ctx, listTimeout)
	defer cancel()
	page, err := matches.List(asking, sources, request)
	if err != nil {
		return nil, refuse(ctx, billetv1.Failure_INVALID_REQUEST, "%v", err)
	}
	page.Warnings = append(page.Warnings, warnings...)
	if len(page.GetMatches()) == 0 && request.GetPageToken() == "" {
		page.Warnings = append(page.Warnings, s.whyNoMatches(ctx, request)...)
	}
	return page, nil
}

// whyNoMatches looks at all of the namespace's clusters, since a Fleet that only another one has is not misspelt.
func (s service) whyNoMatches(ctx context.Context, request *billetv1.ListMatchesRequest) []string {
	table := s.directory.Table(request.GetNamespace())
	routes := table.Routes
	if len(routes) == 0 || request.GetCluster() == s.name {
		routes = slices.Concat(routes, s.directory.Local(s.name, request.GetNamespace()).Routes)
	}
	return advice.NoMatches(request, clustersOf(routes, table.Misled(), access.TargetsOf(ctx).Allow))
}

// WatchMatches sends the running matches, and then what becomes of them.
func (s service) WatchMatches(request *billetv1.WatchMatchesRequest, stream billetv1.Allocator_WatchMatchesServer) error {
	ctx, scope := stream.Context(), matches.Scope{Namespace: request.GetNamespace(), Cluster: request.GetCluster()}
	sources, _, err := s.sources(ctx, scope)
	if err != nil {
		return err
	}
	// A watch has no warnings, and its caller would take the other clusters' matches for ended.
	_, unreadable := s.directory.Tables()
	if unreadable != nil && scope.Cluster == "" && len(s.directory.Table(scope.Namespace).Routes) == 0 {
		return refuse(ctx, billetv1.Failure_NOT_READY,
			"the GameServerAllocationPolicies cannot be read (%v); mend that, or name a cluster", unreadable)
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		await(watching, s.draining)
		stop()
	}()
	watch := matches.Watch{
		Scope: scope, Allows: access.TargetsOf(ctx).Allow, Admits: cluster.MatchFilter(request.GetSelectors()), Send: stream.Send,
	}
	if within := request.GetRecap().AsDuration(); within > 0 {
		err = s.matches.Recap(watching, sources, watch, within)
	} else {
		err = s.matches.Watch(watching, watch)
	}
	switch {
	case errors.Is(err, matches.ErrTooSlow):
		return refuse(ctx, billetv1.Failure_OVERLOADED, "%v", err)
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case isClosed(s.draining):
		return refuse(ctx, billetv1.Failure_NOT_READY, "the allocator is stopping; watch again")
	}
	return err
}

// sources lists where a caller may look for matches, and says what is left out.
func (s service) sources(ctx context.Context, scope matches.Scope) (allowed []matches.Source, warnings []string, err error) {
	if err := s.checkServing(ctx, scope.Namespace); err != nil {
		return nil, nil, err
	}
	all := s.matches.Sources(scope)
	if len(all) == 0 {
		names := []string{s.name}
		for _, route := range s.directory.Table(scope.Namespace).Routes {
			names = append(names, route.Cluster)
		}
		slices.Sort(names)
		return nil, nil, refuse(ctx, billetv1.Failure_NO_POLICY,
			"cluster: no policy in namespace %q leads to %q; leave it out, or give one of %s",
			scope.Namespace, scope.Cluster, search.List(slices.Compact(names)))
	}
	for _, source := range all {
		if access.TargetsOf(ctx).Allow(source.Namespace) {
			allowed = append(allowed, source)
			continue
		}
		warnings = append(warnings, fmt.Sprintf("namespace %q of cluster %q is left out; add it to the access rule's targetNamespaces",
			source.Namespace, source.Cluster))
	}
	if len(allowed) == 0 {
		return nil, nil, refuse(ctx, billetv1.Failure_NOT_ALLOWED, "%s", warnings[0])
	}
	if _, unreadable := s.directory.Tables(); unreadable != nil {
		warnings = append(warnings, fmt.Sprintf("clusters may be missing, as the GameServerAllocationPolicies cannot be read: %v", unreadable))
	}
	return allowed, warnings, nil
}
