package peers

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/billet-project/billet/api/allocation"
)

// fromProxy reports whether a refusal came from something in front of the allocator. gRPC turns HTTP's 404 into Unimplemented
// and its 403 into PermissionDenied, which are also how stock Agones and a Billet with access rules refuse the peer service.
func fromProxy(err error) bool {
	refusal := status.Convert(err)
	if refusal.Code() != codes.Unimplemented && refusal.Code() != codes.PermissionDenied {
		return false
	}
	// Envoy answers in gRPC's own form: with no message if it has no route, and with these words if a rule denies the call.
	text := refusal.Message()
	return strings.Contains(text, "unexpected HTTP status code") || text == "" || text == "RBAC: access denied"
}

// behindProxy returns the answer of the allocator behind a proxy that passes on only the Agones service, or else the proxy's.
// It calls a method that does not exist, so it can take no server.
func behindProxy(ctx context.Context, conn *grpc.ClientConn) error {
	return conn.Invoke(ctx, "/"+allocation.AllocationService_ServiceDesc.ServiceName+"/Heartbeat", &emptypb.Empty{}, &emptypb.Empty{})
}
