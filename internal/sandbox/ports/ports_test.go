package ports

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReservedRangesAreExclusive(t *testing.T) {
	low, high := ephemeral()
	for _, length := range []int{1, 99, 100, 250} {
		r, err := Reserve(length)
		require.NoError(t, err)
		require.GreaterOrEqual(t, r.Max-r.Min+1, length)
		if low > 2*lowest {
			require.True(t, r.Max < low || r.Min > high, "%d-%d is ephemeral", r.Min, r.Max)
		}
		for first := r.Min; first < r.Max; first += blockSize {
			require.False(t, (&Range{Min: first, Max: first + blockSize - 2}).claim(), "block %d was claimed twice", first)
		}
		r.Release()
	}
}

func TestPoolNeverRepeatsAPortInUse(t *testing.T) {
	var pool Pool
	defer pool.Release()
	inUse := map[int]bool{}
	for range 80 {
		taken, err := pool.Take(3)
		require.NoError(t, err)
		for _, port := range taken {
			require.False(t, inUse[port], "port %d", port)
			inUse[port] = true
		}
		pool.Return(taken[0])
		delete(inUse, taken[0])
	}
}
