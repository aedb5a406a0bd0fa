package gsa

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/gateway/internal/inflight"
)

func TestYAMLWithAliasesKeepsNoMemoryForItsParserWhileItIsServed(t *testing.T) {
	budget := inflight.NewBudget(time.Minute)
	for range 100 {
		call, err := budget.Begin("proxy", 0)
		require.NoError(t, err)
		_, err = Decode(call, []byte("spec: {selectors: [&any {}, *any]}"), true, "games")
		require.NoError(t, err)
	}
}
