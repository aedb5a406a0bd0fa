package replicas

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/billet-project/billet/internal/siblings"
)

func TestASilentSiblingSaysWhy(t *testing.T) {
	serve := func(group *Group) (*grpc.Server, *grpc.ClientConn) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		server := grpc.NewServer()
		if group != nil {
			server.RegisterService(&siblingsDesc, group)
		}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return server, conn
	}
	_, released := serve(nil)
	assert.Equal(t, siblings.Older, ask(t.Context(), "a", released, siblings.Traffic, nil).Silence)

	var group Group
	server, conn := serve(&group)
	assert.Equal(t, siblings.Off, ask(t.Context(), "b", conn, siblings.Traffic, nil).Silence)
	group.Answer(siblings.Traffic, func(question []byte) []byte { return append(question, '!') })
	assert.Equal(t, siblings.Answer{Replica: "b", Body: []byte("hi!")}, ask(t.Context(), "b", conn, siblings.Traffic, []byte("hi")))
	assert.Equal(t, siblings.Off, ask(t.Context(), "b", conn, siblings.Unserved, nil).Silence)
	server.Stop()
	assert.Equal(t, siblings.Unreachable, ask(t.Context(), "b", conn, siblings.Traffic, nil).Silence)
}
