package replicas

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

func TestWhichCallsPassToTheNextReplica(t *testing.T) {
	failure := func(reason billetv1.Failure_Reason) error {
		detailed, err := status.New(codes.Unavailable, "").WithDetails(&billetv1.Failure{Reason: reason})
		require.NoError(t, err)
		return detailed.Err()
	}
	for name, tc := range map[string]struct {
		err              error
		once, repeatable bool
	}{
		"answered":        {nil, false, false},
		"refused":         {failure(billetv1.Failure_OVERLOADED), false, false},
		"never sent":      {fmt.Errorf("%w: down", peers.ErrNotSent), true, true},
		"handed over":     {failure(billetv1.Failure_NOT_READY), true, true},
		"no clear answer": {status.Error(codes.Unavailable, "the connection broke"), false, true},
	} {
		assert.Equal(t, tc.once, passesOn(tc.err, false), name)
		assert.Equal(t, tc.repeatable, passesOn(tc.err, true), name)
	}
}
