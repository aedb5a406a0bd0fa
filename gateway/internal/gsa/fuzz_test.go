package gsa

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/fuzztest"
)

func FuzzDecodeJSON(f *testing.F) {
	fuzzDecode(f, false, fuzztest.Seeds{
		Good: []string{`{"spec":{"selectors":[{"matchLabels":{"a":"b"}}],"scheduling":"Packed"}}`, `{"spec":{"namespace":"games"}}`},
		Bad:  []string{`{"metadata":{"namespace":"other"},"spec":{}}`, `{"spec":{"namespace":"other"}}`, `{"kind":"Fleet","spec":{}}`, "{"},
	})
}

func FuzzDecodeYAML(f *testing.F) {
	fuzzDecode(f, true, fuzztest.Seeds{
		Good: []string{
			"kind: GameServerAllocation\nspec:\n  required: {gameServerState: Allocated}\n  counters: {a: {action: Increment, amount: 1}}",
		},
		Bad: []string{"metadata: {namespace: other}\nspec: {}", "spec:\n  namespace: other\n", "spec: &a [*a]"},
	})
}

// fuzzDecode checks that no body reaches outside the namespace that the API server authorised,
// that a mistake names a field, and that neither depends on how the body was saved.
func fuzzDecode(f *testing.F, isYAML bool, seeds fuzztest.Seeds) {
	verdict := seeds.Add(f)
	read := func(t *testing.T, body string) (*billetv1.AllocateRequest, error) {
		call, err := inflight.NewBudget(time.Minute).Begin("proxy", 0)
		require.NoError(t, err)
		object, err := Decode(call, []byte(body), isYAML, "games")
		if err != nil {
			return nil, err
		}
		request := &billetv1.AllocateRequest{}
		return request, object.Fill(call, request, nil)
	}
	f.Fuzz(func(t *testing.T, body string) {
		request, err := read(t, body)
		verdict(t, body, err)
		for _, saved := range fuzztest.Resaved(body) {
			same, sameErr := read(t, saved)
			fuzztest.SameVerdict(t, err, sameErr, saved)
			require.True(t, err != nil || proto.Equal(request, same), "%v became %v", request, same)
		}
		if err != nil {
			_, named := errors.AsType[*field.Error](err)
			require.True(t, named || inflight.IsRefusal(err), "%v", err)
			return
		}
		require.Equal(t, "games", request.GetAllocation().GetNamespace())
	})
}
