package routing

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var burstSize = flag.Int("burst", 2000, "how many callers ask at once, each for a server of its own")

// The callers enter at another region, half of them with keys, and nobody retries.
// The deadline is long, so that the test passes on a slow machine too.
func TestABurstIsServedWhole(t *testing.T) {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Priority: 1, NoController: true},
		sandbox.RegionOptions{Name: "us", Priority: 2, Allocators: 2, NoController: true},
	)
	eu, us := federation.Region("eu"), federation.Region("us")
	require.NoError(t, eu.Seed(t.Context(), sandbox.Namespace, *burstSize, nil))
	entry := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, us.Allocators[0].Addr))
	sandboxtest.Eventually(t, "every server is on offer", func() error {
		seen, err := entry.Status(t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		if err == nil && (len(seen.GetPolicies()) == 0 || int(seen.GetPolicies()[0].GetAvailable()) != *burstSize) {
			return fmt.Errorf("the status is %v", seen)
		}
		return err
	})
	burst := func(t *testing.T, callers int, request *billetv1.AllocateRequest) (servers int) {
		var given sync.Map
		load := bench.Load{Callers: callers, Count: callers, Duration: 5 * time.Minute, Timeout: 5 * time.Minute}
		result := load.Run(t.Context(), func(ctx context.Context, number int) error {
			request := proto.CloneOf(request)
			if number%2 == 0 {
				request.Key = fmt.Sprint(t.Name(), number)
			}
			reply, err := entry.Allocate(ctx, request)
			given.Store(reply.GetServer().GetGameServerName(), true)
			return err
		})
		t.Logf("%d callers took %v", callers, result.Elapsed)
		assert.Empty(t, result.Failures)
		assert.Equal(t, callers, len(result.Latencies))
		for range given.Range {
			servers++
		}
		return servers
	}

	t.Run("each takes a server", func(t *testing.T) { assert.Equal(t, *burstSize, burst(t, *burstSize, anywhere(""))) })
	t.Run("10,000 join one", func(t *testing.T) {
		join := anywhere("")
		join.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{GameServerState: allocation.GameServerSelector_ALLOCATED}}
		burst(t, 10_000, join)
	})
}
