package keys

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARequestThatComesStraightBackDoesNotOvertakeOneThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks[string]
		var order []string
		use := func(name string) {
			unlock, err := locks.Lock(t.Context(), "match")
			assert.NoError(t, err)
			order = append(order, name)
			unlock()
		}
		unlock, err := locks.Lock(t.Context(), "match")
		require.NoError(t, err)
		go use("waited")
		synctest.Wait()
		unlock()
		use("came back")
		synctest.Wait()
		assert.Equal(t, []string{"waited", "came back"}, order)
		assert.Zero(t, locks.Len())
	})
}
