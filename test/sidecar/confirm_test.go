package sidecar_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Every part is a real process, and the matchmaker knows only Agones's API.
func TestUnderConfirmWithinOnlyAGameThatCallsAllocateKeepsItsMatch(t *testing.T) {
	t.Parallel()
	federation := sandboxtest.Federation(t, sandbox.RegionOptions{Name: "eu"})
	region := federation.Region("eu")
	fleet := &agonesv1.Fleet{}
	fleet.Namespace, fleet.Name = sandbox.Namespace, sandbox.Fleet
	optIn := `{"spec": {"replicas": 2, "template": {"metadata": {"annotations": {"billet.dev/confirm-within": " 5S "}}}}}`
	require.NoError(t, region.Client.Patch(t.Context(), fleet, client.RawPatch(types.MergePatchType, []byte(optIn))))
	require.NoError(t, region.AwaitReady(t.Context(), 2))
	changes, err := region.Client.Watch(t.Context(), &agonesv1.GameServerList{}, client.InNamespace(sandbox.Namespace))
	require.NoError(t, err)
	defer changes.Stop()

	matchmaker := allocation.NewAllocationServiceClient(sandboxtest.Dial(t, federation, region.Endpoint.Addr()))
	allocate := func() (server *allocation.AllocationResponse) {
		sandboxtest.Eventually(t, "a server", func() (err error) {
			server, err = matchmaker.Allocate(t.Context(), sandbox.Request())
			return err
		})
		return server
	}
	// The played one goes first, so its window has closed by the time the other's has.
	played := allocate()
	require.NoError(t, sandbox.Say(played, "ALLOCATE"))
	abandoned := allocate()

	var end *agonesv1.GameServer
	sandboxtest.Eventually(t, "a match to be ended", func() error {
		for {
			select {
			case change, open := <-changes.ResultChan():
				require.True(t, open, "the watch ended")
				if end, _ = change.Object.(*agonesv1.GameServer); end != nil && end.Status.State.Final() {
					return nil
				}
			default:
				return fmt.Errorf("%s is still in service", abandoned.GetGameServerName())
			}
		}
	})
	require.Equal(t, abandoned.GetGameServerName(), end.Name)
	require.Equal(t, agonesv1.StateShutdown, end.Status.State)
	require.Equal(t, "NotConfirmed", end.Status.Reason)

	require.NoError(t, region.AwaitReady(t.Context(), 1), "its replacement")
	kept := &agonesv1.GameServer{}
	require.NoError(t, region.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: played.GetGameServerName()}, kept))
	require.Equal(t, agonesv1.StateAllocated, kept.Status.State)
	require.NoError(t, sandbox.Say(played, "still here"))
}
