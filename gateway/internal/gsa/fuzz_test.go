package gsa

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
)

// FuzzDecode checks that no body reaches outside the namespace that the API server authorised.
func FuzzDecode(f *testing.F) {
	f.Add(`{"spec":{"selectors":[{"matchLabels":{"a":"b"}}],"scheduling":"Packed"}}`, false)
	f.Add("kind: GameServerAllocation\nspec:\n  required: {gameServerState: Allocated}\n  counters: {a: {action: Increment, amount: 1}}", true)
	f.Add(`{"metadata":{"namespace":"other"},"spec":{"namespace":"other"}}`, false)
	f.Fuzz(func(t *testing.T, body string, isYAML bool) {
		var request billetv1.AllocateRequest
		call, err := inflight.NewBudget(time.Minute).Begin("proxy", 0)
		require.NoError(t, err)
		if object, err := Decode(call, []byte(body), isYAML, "games"); err == nil && object.Fill(call, &request, nil) == nil {
			require.Equal(t, "games", request.GetAllocation().GetNamespace())
		}
	})
}
