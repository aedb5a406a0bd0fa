package peer

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/internal/certs"
)

// MissingRule returns the access rule that an endpoint needs before it treats the identity as a region, or "" if it needs none.
func MissingRule(ctx context.Context, endpoint, namespace string, identity *certs.Material) (string, error) {
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(Config(identity))))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	watch, err := peerv1.NewPeerClient(conn).Watch(ctx)
	if err != nil {
		return "", err
	}
	_ = watch.Send(&peerv1.Ping{Namespace: namespace, Sequence: 1}) // if this fails, Recv has the cause
	update, err := watch.Recv()
	return update.GetMissingRule(), err
}
