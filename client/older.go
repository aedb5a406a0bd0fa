package client

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

var errOlder = status.Error(codes.Unimplemented, "this entry region runs an older Billet, which knows nothing of matches, "+
	"cluster, serverName, allOrNothing, selectorsFirst or acknowledgeWithin; upgrade it, or use another")

// usesRecentOptions reports whether the first release would serve the request, and ignore a part of it.
func usesRecentOptions(r *billetv1.AllocateRequest) bool {
	return r.GetCluster() != "" || r.GetServerName() != "" || r.GetAllOrNothing() || r.GetSelectorsFirst() ||
		r.GetAcknowledgeWithin().AsDuration() != 0
}

// requireRecent fails with errOlder at an allocator of the first release. It costs a newer one a call for each connection.
func (l *link) requireRecent(ctx context.Context) error {
	if l.recent.Load() {
		return nil
	}
	question := &grpc_health_v1.HealthCheckRequest{Service: billetv1.Allocator_ListMatches_FullMethodName}
	_, err := grpc_health_v1.NewHealthClient(l.conn).Check(ctx, question)
	switch status.Code(err) {
	case codes.NotFound:
		return errOlder
	case codes.OK, codes.Unimplemented: // behind a proxy that passes on no health checks, there is no telling
		l.recent.Store(true)
		return nil
	}
	return err
}
