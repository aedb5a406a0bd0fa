package routing

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func awaitMetric(t *testing.T, allocator *sandbox.Service, series string) {
	sandboxtest.Eventually(t, series, func() error {
		metrics, err := allocator.Metrics(t.Context())
		if err == nil && !regexp.MustCompile("(?m)^"+series+"$").MatchString(metrics) {
			return fmt.Errorf("%s does not report it", allocator.Addr)
		}
		return err
	})
}

// idleAPIServer freezes eu's API server, and sends no request until that is known. Meanwhile old's
// allocator is frozen, for longer than an API server may be silent, and must not blame its own.
func (w world) idleAPIServer(t *testing.T) {
	sleeper := w.old.Allocators[0]
	complaints := func(allocator *sandbox.Service) int {
		log, err := os.ReadFile(allocator.Log())
		require.NoError(t, err)
		return strings.Count(string(log), "the API server is down")
	}
	before := complaints(sleeper)
	sleeper.Freeze()
	longEnough := time.After(5 * time.Second)
	w.eu.APIServer.Freeze()

	for _, allocator := range w.eu.Allocators {
		awaitMetric(t, allocator, `billet_api_server_up(\{.*\})? 0`)
		awaitMetric(t, allocator, `billet_policy_ready\{cluster="eu".*reason="APIServerDown".*\} 0`)
		require.NotZero(t, complaints(allocator))
	}
	sandboxtest.Eventually(t, "a peer's policy says why", func() error {
		var policy multiclusterv1.GameServerAllocationPolicy
		if err := w.us.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: "eu"}, &policy); err != nil {
			return err
		}
		if ready := meta.FindStatusCondition(policy.Status.Conditions, "Ready"); ready == nil || ready.Reason != "APIServerDown" {
			return fmt.Errorf("its condition is %v", ready)
		}
		return nil
	})
	<-longEnough
	sleeper.Thaw()
	w.awaitServedBy(t, "old")
	reply, err := allocate(t.Context(), w.entry, anywhere(""))
	require.NoError(t, err)
	assert.Len(t, reply.GetAttempts(), 1)

	w.eu.APIServer.Thaw()
	w.awaitServedBy(t, "eu")
	awaitMetric(t, w.eu.Allocators[0], `billet_api_server_up(\{.*\})? 1`)
	awaitMetric(t, sleeper, `billet_policy_ready\{cluster="eu".*\} 1`)
	assert.Equal(t, before, complaints(sleeper))
}
