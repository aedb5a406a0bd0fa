//go:build compat

package compat

import (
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

// The release would ignore these options. Here it runs the sidecars, one of eu's two replicas, and all of us.
func TestJoiningOptionsAreNeverDropped(t *testing.T) {
	t.Parallel()
	const mapLoad = 300 * time.Millisecond
	ctx, release, current := t.Context(), releasedPrograms(t), sandboxtest.Programs(t)
	release.Game = current.Game
	f, err := sandbox.StartFederation(ctx, sandbox.FederationOptions{
		Programs: release, Regions: []sandbox.RegionOptions{{Name: "eu", Allocators: 2}, {Name: "us", NoController: true}},
	})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	eu := f.Region("eu")
	require.NoError(t, eu.Apply(ctx, sandbox.AcknowledgingFleet("loading", mapLoad)))

	var server *allocation.AllocationResponse
	for i, todays := range eu.Allocators { // so that each version owns the namespace once
		require.NoError(t, todays.Replace(ctx, current.Billet))
		if i > 0 {
			require.NoError(t, eu.Allocators[0].Replace(ctx, release.Billet))
		}
		require.NoError(t, f.AwaitHealthy(ctx))
		api := billetv1.NewAllocatorClient(sandboxtest.Dial(t, f, todays.Addr))

		wanted := request(newKey(), eu.Name)
		wanted.Allocation.GameServerSelectors[0].MatchLabels[agonesv1.FleetLabel] = "loading"
		wanted.Cluster, wanted.ServerName, wanted.AcknowledgeWithin = eu.Name, server.GetGameServerName(), durationpb.New(patience)
		reply, err := api.Allocate(ctx, wanted)
		require.NoError(t, err)
		require.Empty(t, reply.GetWarnings())
		server = reply.GetServer()
		claimed, err := time.Parse(time.RFC3339Nano, server.GetMetadata().GetAnnotations()[agonesv1.LastAllocatedAnnotation])
		require.NoError(t, err)
		require.GreaterOrEqual(t, time.Since(claimed), mapLoad, "the reply came before the map had loaded")
		require.NoError(t, eu.Rematch(ctx, server))

		missing := &billetv1.AllocateRequest{
			Key: newKey(), Cluster: eu.Name, ServerName: "missing", Allocation: &allocation.AllocationRequest{Namespace: sandbox.Namespace},
		}
		_, err = api.Allocate(ctx, missing)
		require.ErrorContains(t, err, "GameServer missing is gone")
		missing.Cluster = "us"
		_, err = api.Allocate(ctx, missing)
		require.ErrorContains(t, err, "upgrade it")
	}
}
