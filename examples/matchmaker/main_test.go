package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// This is also where the client meets a real allocator.
func TestAMatchInARealRegion(t *testing.T) {
	federation := sandboxtest.Federation(t, sandbox.RegionOptions{Name: "eu", Servers: 1})
	billet, err := client.New(client.Options{Endpoints: []string{federation.Region("eu").Endpoint.Addr()}, TLSDir: federation.MatchmakerDir})
	require.NoError(t, err)
	defer billet.Close()

	first := match{id: "first", namespace: sandbox.Namespace, fleet: sandbox.Fleet}
	var story, repeat strings.Builder
	require.NoError(t, first.start(t.Context(), billet, &story))
	assert.Contains(t, story.String(), `the game says "ACK: hello"`)
	require.NoError(t, first.start(t.Context(), billet, &repeat))
	assert.Equal(t, story.String(), repeat.String())

	second := match{namespace: sandbox.Namespace, fleet: sandbox.Fleet}
	assert.ErrorIs(t, second.start(t.Context(), billet, t.Output()), client.ErrNoServer)
	_, err = billet.Allocate(t.Context(), &billetv1.AllocateRequest{})
	assert.ErrorIs(t, err, client.ErrNothingAllocated)

	held, err := billet.Lookup(t.Context(), sandbox.Namespace, first.id)
	require.NoError(t, err)
	assert.Contains(t, story.String(), held.GetServer().GetGameServerName()+" in eu")
	_, err = billet.Release(t.Context(), sandbox.Namespace, first.id)
	require.NoError(t, err)
	_, err = billet.Lookup(t.Context(), sandbox.Namespace, first.id)
	assert.ErrorIs(t, err, client.ErrKeyNotFound)
}
