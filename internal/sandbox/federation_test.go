package sandbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestFederationFaults(t *testing.T) {
	t.Parallel()
	f := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "near", Priority: 1, Allocators: 2, NoController: true},
		sandbox.RegionOptions{Name: "stock", Priority: 2, Servers: 20, Simulated: true, StockAgones: true})
	near := f.Region("near")
	require.NoError(t, near.Seed(t.Context(), sandbox.Namespace, 100, nil))
	billet := billetv1.NewAllocatorClient(sandboxtest.Dial(t, f, near.Endpoint.Addr()))
	allocate := func(patience time.Duration) (*billetv1.AllocateResponse, error) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return billet.Allocate(ctx, &billetv1.AllocateRequest{Allocation: sandbox.Request()})
	}
	awaitServerFrom := func(cluster string) {
		t.Helper()
		sandboxtest.Eventually(t, "a server from "+cluster, func() error {
			got, err := allocate(10 * time.Second)
			if err == nil && got.GetCluster() != cluster {
				return errors.New("got one from " + got.GetCluster())
			}
			return err
		})
	}
	awaitServerFrom("near")

	t.Log("The balancer passes over a replica that has ended, and Heal starts it again")
	first := near.Allocators[0].PID()
	near.Allocators[0].Kill()
	awaitServerFrom("near")
	require.NoError(t, near.Allocators[1].Stop())
	_, err := allocate(10 * time.Second)
	require.Error(t, err)
	require.NoError(t, f.Heal(t.Context()))
	require.NotEqual(t, first, near.Allocators[0].PID())
	awaitServerFrom("near")

	t.Log("Frozen allocators do not answer")
	for _, allocator := range near.Allocators {
		allocator.Freeze()
	}
	sandboxtest.Eventually(t, "the signal to arrive", func() error {
		if _, err := allocate(200 * time.Millisecond); err == nil {
			return errors.New("a frozen allocator answered")
		}
		return nil
	})
	require.NoError(t, f.Heal(t.Context()))

	t.Log("A stock region serves, and is seen as stock")
	require.NoError(t, f.EditPolicy(t.Context(), "near", func(policy *multiclusterv1.GameServerAllocationPolicy) { policy.Spec.Weight = 0 }))
	awaitServerFrom("stock")
	sandboxtest.Eventually(t, "the region to be known as stock", func() error {
		status, err := billet.Status(t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		for _, policy := range status.GetPolicies() {
			if policy.GetStockAgones() != (policy.GetCluster() == "stock") {
				return errors.New(policy.String())
			}
		}
		return err
	})
}
