package sidecar_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Every part is a real process. The game writes the same value for each match.
func TestTheReplyWaitsForEachOfAGamesMaps(t *testing.T) {
	t.Parallel()
	const mapLoad = 500 * time.Millisecond
	federation := sandboxtest.Federation(t, sandbox.RegionOptions{Name: "eu", Servers: 1})
	region := federation.Region("eu")
	require.NoError(t, region.Apply(t.Context(), sandbox.AcknowledgingFleet("loading", mapLoad)))
	api := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, region.Endpoint.Addr()))
	request := func(fleet string, within time.Duration) *billetv1.AllocateRequest {
		wanted := sandbox.Request()
		wanted.GameServerSelectors[0].MatchLabels[agonesv1.FleetLabel] = fleet
		return &billetv1.AllocateRequest{Allocation: wanted, Wait: durationpb.New(time.Minute), AcknowledgeWithin: durationpb.New(within)}
	}

	var server *allocation.AllocationResponse
	for match := range 2 {
		if server != nil {
			require.NoError(t, region.Rematch(t.Context(), server))
		}
		wanted := request("loading", time.Minute)
		wanted.Key, wanted.Cluster, wanted.ServerName = fmt.Sprint("match-", match), "eu", server.GetGameServerName()
		reply, err := api.Allocate(t.Context(), wanted)
		require.NoError(t, err)
		require.Empty(t, reply.GetWarnings())
		server = reply.GetServer()
		claimed, err := time.Parse(time.RFC3339Nano, server.GetMetadata().GetAnnotations()[agonesv1.LastAllocatedAnnotation])
		require.NoError(t, err)
		require.GreaterOrEqual(t, time.Since(claimed), mapLoad, "the reply came before the map had loaded")
		require.NoError(t, sandbox.Say(server, "hello"))
	}

	// The region's own Fleet never acknowledges.
	silent := request(sandbox.Fleet, 200*time.Millisecond)
	silent.Wait = nil
	_, err := api.Allocate(t.Context(), silent)
	require.ErrorContains(t, err, "did not acknowledge in time, and was taken back")
	require.NoError(t, sandbox.Say(server, "still here"))
}
