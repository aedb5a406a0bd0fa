package client_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

var (
	errReplyLost = status.Error(codes.Unavailable, "the connection broke")
	errGone      = failing(codes.NotFound, &billetv1.Failure{Reason: billetv1.Failure_KEY_NOT_FOUND})
	errNoPolicy  = failing(codes.FailedPrecondition, &billetv1.Failure{Reason: billetv1.Failure_NO_POLICY})
	errRefused   = failing(codes.PermissionDenied, &billetv1.Failure{Reason: billetv1.Failure_NOT_ALLOWED})
)

// inTurn answers each call with the next error, and those after the last with success.
func inTurn(errs ...error) func(context.Context, int) error {
	return func(_ context.Context, try int) error {
		if try > len(errs) {
			return nil
		}
		return errs[try-1]
	}
}

func TestExact(t *testing.T) {
	const claim, look, confirm = "allocate k", "allocate k checking all", "confirm games/k server-in-eu"
	for name, tc := range map[string]struct {
		answers []error
		// results has one entry for each call to Allocate.
		results []error
		calls   []string
	}{
		"it confirms":                             {nil, []error{nil}, []string{claim, confirm}},
		"a second try looks everywhere":           {[]error{errReplyLost}, []error{nil}, []string{claim, look, confirm}},
		"a lost Confirm is repeated":              {[]error{nil, errReplyLost}, []error{nil}, []string{claim, confirm, confirm}},
		"a late Confirm starts again":             {[]error{nil, errGone}, []error{nil}, []string{claim, confirm, look, confirm}},
		"asking again finds the confirmed server": {nil, []error{nil, nil}, []string{claim, confirm, confirm}},
		"a key whose match has ended is new": {[]error{nil, nil, errGone}, []error{nil, nil},
			[]string{claim, confirm, confirm, claim, confirm}},
		"so is one whose cluster was retired": {
			[]error{nil, nil, errNoPolicy}, []error{nil, nil}, []string{claim, confirm, confirm, claim, confirm},
		},
		"the next call looks everywhere too": {
			[]error{errReplyLost, errRefused}, []error{client.ErrUnknown, nil}, []string{claim, look, look, confirm},
		},
		"the next call settles the Confirm first": {
			[]error{nil, errRefused}, []error{client.ErrUnknown, nil}, []string{claim, confirm, confirm},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFederation(t)
			eu := f.region("eu", inTurn(tc.answers...))
			c := f.client(client.Options{Exact: true}, eu)
			for _, want := range tc.results {
				got, err := c.Allocate(t.Context(), &billetv1.AllocateRequest{Key: "k", Allocation: &allocation.AllocationRequest{Namespace: "games"}})
				require.ErrorIs(t, err, want)
				if want == nil {
					assert.Equal(t, "server-in-eu", got.GetServer().GetGameServerName())
				}
			}
			assert.Equal(t, tc.calls, eu.seen())
		})
	}
}

func TestExactLetsTheAllocatorJudgeAChangedRequest(t *testing.T) {
	f := newFederation(t)
	mismatch := failing(codes.FailedPrecondition, &billetv1.Failure{Reason: billetv1.Failure_KEY_MISMATCH})
	c := f.client(client.Options{Exact: true}, f.region("eu", inTurn(nil, nil, nil, mismatch)))
	request := &billetv1.AllocateRequest{Key: "k", Allocation: &allocation.AllocationRequest{Namespace: "games"}}
	_, err := c.Allocate(t.Context(), request)
	require.NoError(t, err)
	request.Allocation.Scheduling = allocation.AllocationRequest_Distributed
	_, err = c.Allocate(t.Context(), request)
	assert.Equal(t, codes.FailedPrecondition, status.Code(err))
}

func TestReleaseIsRepeatedOnlyWhereThatIsSafe(t *testing.T) {
	const plain, lookup, named = "release games/k", "lookup games/k server-in-eu", "release games/k server-in-eu"
	starting := failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_NOT_READY})
	for name, tc := range map[string]struct {
		server  string
		answers []error
		want    error
		calls   []string
	}{
		"not after a lost reply":           {"", []error{errReplyLost}, client.ErrUnknown, []string{plain}},
		"after a clear refusal":            {"", []error{starting}, nil, []string{plain, plain}},
		"with the server's name":           {"server-in-eu", []error{nil, errReplyLost}, nil, []string{lookup, named, lookup, named}},
		"by a caller that may not look up": {"server-in-eu", []error{errRefused}, nil, []string{lookup, named}},
		"a region that ignores the name":   {"another", nil, client.ErrKeyNotFound, []string{"lookup games/k another"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFederation(t)
			eu := f.region("eu", inTurn(tc.answers...))
			_, err := f.client(client.Options{}, eu).ReleaseServer(t.Context(),
				&billetv1.KeyRequest{Namespace: "games", Key: "k", ServerName: tc.server})
			assert.ErrorIs(t, err, tc.want)
			assert.Equal(t, tc.calls, eu.seen())
		})
	}
}
