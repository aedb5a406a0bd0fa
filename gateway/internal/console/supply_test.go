package console

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestSupplyKeepsFiveMinutesOfTheFleetsThatExist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		var deleted atomic.Bool
		supply := &Supply{Read: func(context.Context, string) []*billetv1.FleetStatus {
			if deleted.Load() {
				return nil
			}
			return []*billetv1.FleetStatus{{Fleet: "arena", InUse: uint32(time.Since(started).Seconds())}}
		}}
		go supply.run(t.Context(), func() []string { return []string{"games"} })

		time.Sleep(10*time.Minute + time.Second)
		report := supply.report("games")
		require.Len(t, report, 1, "an offered namespace is sampled before any page asks")
		samples := report[0].Samples
		require.Len(t, samples, 60)
		assert.EqualValues(t, 305, samples[0].InUse)
		assert.EqualValues(t, 296, samples[0].AgoSeconds)
		assert.EqualValues(t, 600, samples[59].InUse)

		assert.Empty(t, supply.report("other"))
		time.Sleep(supplyStep)
		assert.Len(t, supply.report("other"), 1, "another is sampled once a page has asked")

		deleted.Store(true)
		time.Sleep(supplyStep)
		assert.Empty(t, supply.report("games"))
	})
}

func TestSupplySamplesTheNamespacesViewedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var supply Supply
		for i := range 2 * maxSampled {
			time.Sleep(time.Second)
			supply.report(fmt.Sprint("viewed-", i))
		}
		chosen := supply.choose([]string{"offered"})
		assert.Len(t, chosen, maxSampled)
		assert.Contains(t, chosen, fmt.Sprint("viewed-", 2*maxSampled-1))
		assert.NotContains(t, chosen, "viewed-0")

		time.Sleep(supplyKept + time.Second)
		assert.Equal(t, []string{"offered"}, supply.choose([]string{"offered"}))
	})
}
