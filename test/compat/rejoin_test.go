//go:build compat

package compat

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

// rejoinInUS has one of today's allocators find a match in the released region, though eu comes first and has Ready servers.
// A released replica beside it would drop selectorsFirst, and so must not be given the request.
func (u *upgrade) rejoinInUS(t *testing.T, todays *sandbox.Service) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	shared := u.lasting[2]
	require.Equal(t, u.us, shared.region)
	reply, err := matchmaker(t, u.Federation, todays.Addr).Allocate(ctx, &billetv1.AllocateRequest{
		Key: newKey(), RegionOrder: []string{u.eu.Name}, SelectorsFirst: true,
		Allocation: &allocation.AllocationRequest{
			Namespace: sandbox.Namespace, MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
			GameServerSelectors: []*allocation.GameServerSelector{
				{GameServerState: allocation.GameServerSelector_ALLOCATED, MatchLabels: shared.request.GetAllocation().GetMetadata().GetLabels()}, {},
			},
		},
	})
	require.NoError(t, err)
	require.Equal(t, shared.name(), reply.GetServer().GetGameServerName(), reply.GetWarnings())
}
