package client

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Lookup returns the server that a key holds. That server is then never taken back.
func (c *Client) Lookup(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.LookupServer(ctx, &billetv1.KeyRequest{Namespace: namespace, Key: key})
}

// Confirm keeps a server that was allocated with ConfirmWithin. Send players only after it succeeds.
func (c *Client) Confirm(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.ConfirmServer(ctx, &billetv1.KeyRequest{Namespace: namespace, Key: key})
}

// Release shuts down the server that a key holds, unless other matches share it. It is not repeated
// once it may have taken effect, as the key may hold another match by then. ReleaseServer is.
func (c *Client) Release(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.ReleaseServer(ctx, &billetv1.KeyRequest{Namespace: namespace, Key: key})
}

// LookupServer is Lookup, for the cluster and server that the request names.
func (c *Client) LookupServer(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, call{verb: "lookup"}, named(billetv1.AllocatorClient.Lookup), request)
}

// ConfirmServer is Confirm, for the cluster and server that the request names. No other region can delay it.
func (c *Client) ConfirmServer(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, call{verb: "confirm"}, named(billetv1.AllocatorClient.Confirm), request)
}

// ReleaseServer is Release, for the cluster and server that the request names. With a server's name it can end
// no other match, and so is retried. ErrKeyNotFound then means that the server is gone, perhaps by an earlier try.
func (c *Client) ReleaseServer(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, call{verb: verbRelease, once: request.GetServerName() == ""}, releaseNamed, request)
}

type keyMethod func(billetv1.AllocatorClient, context.Context, *billetv1.KeyRequest, ...grpc.CallOption) (*billetv1.KeyResponse, error)

func (c *Client) byKey(ctx context.Context, call call, method keyMethod, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	var response *billetv1.KeyResponse
	call.key = request.GetKey()
	call.send = func(ctx context.Context, api billetv1.AllocatorClient, option grpc.CallOption) (err error) {
		response, err = method(api, ctx, request, option)
		return err
	}
	err := c.do(ctx, call)
	return response, err
}

// named refuses a reply about another server, which an older entry region gives since it ignores the names.
func named(method keyMethod) keyMethod {
	return func(
		api billetv1.AllocatorClient, ctx context.Context, r *billetv1.KeyRequest, options ...grpc.CallOption,
	) (*billetv1.KeyResponse, error) {
		response, err := method(api, ctx, r, options...)
		server := response.GetServer().GetGameServerName()
		if err != nil || meets(r.GetCluster(), response.GetCluster()) && meets(r.GetServerName(), server) {
			return response, err
		}
		other := status.Newf(codes.NotFound, "key: it holds %q in cluster %q, and not the server named", server, response.GetCluster())
		other, _ = other.WithDetails(&billetv1.Failure{Reason: billetv1.Failure_KEY_NOT_FOUND}) // only an OK status takes none
		return nil, other.Err()
	}
}

func meets(wanted, got string) bool {
	return wanted == "" || strings.EqualFold(strings.TrimSpace(wanted), got)
}

// releaseNamed looks the named server up first, where it may, so that an older entry region releases no other.
func releaseNamed(
	api billetv1.AllocatorClient, ctx context.Context, r *billetv1.KeyRequest, options ...grpc.CallOption,
) (*billetv1.KeyResponse, error) {
	if r.GetCluster() != "" || r.GetServerName() != "" {
		_, err := named(billetv1.AllocatorClient.Lookup)(api, ctx, r, options...)
		if err != nil && status.Code(err) != codes.PermissionDenied {
			return nil, err
		}
	}
	return api.Release(ctx, r, options...)
}
