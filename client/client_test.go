package client_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/certs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	// patient never takes a slow machine for a silent region.
	patient = client.Options{Patience: time.Minute}
	errFull = failing(codes.ResourceExhausted, &billetv1.Failure{
		Reason: billetv1.Failure_NO_SERVER, Attempts: []*billetv1.Attempt{{Cluster: "eu", Outcome: billetv1.Outcome_FULL}},
	})
)

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func allocate(t *testing.T, c *client.Client) (*client.Allocation, error) {
	return c.Allocate(within(t, time.Minute), &billetv1.AllocateRequest{})
}

func mustAllocate(t *testing.T, c *client.Client) *client.Allocation {
	t.Helper()
	allocation, err := allocate(t, c)
	require.NoError(t, err)
	return allocation
}

func TestEachCallGetsItsOwnKeyUnlessGivenOne(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", nil)
	c := f.client(patient, eu)
	var want []string
	reused := &billetv1.AllocateRequest{}
	for _, request := range []*billetv1.AllocateRequest{reused, reused, nil, {Key: "match-7"}} {
		allocation, err := c.Allocate(t.Context(), request)
		require.NoError(t, err)
		require.NotContains(t, want, "allocate "+allocation.Key)
		want = append(want, "allocate "+allocation.Key)
	}
	assert.Equal(t, want, eu.seen())
	assert.Equal(t, "allocate match-7", want[3])
}

func TestRetriesKeepTheKeyAcrossRegionsAndRounds(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", func(_ context.Context, try int) error {
		if try < 3 {
			return failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_OVERLOADED})
		}
		return nil
	})
	us := f.region("us", always(failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE})))
	allocation := mustAllocate(t, f.client(patient, eu, us))
	call := "allocate " + allocation.Key
	assert.Equal(t, []string{call, call, call}, eu.seen())
	assert.Equal(t, []string{call, call}, us.seen())
}

func TestARegionThatAsksForAPauseGetsIt(t *testing.T) {
	overloaded := func(pause time.Duration) error {
		return failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_OVERLOADED, RetryAfter: durationpb.New(pause)})
	}
	f := newFederation(t)
	eu := f.region("eu", always(overloaded(time.Hour)))
	us := f.region("us", func(_ context.Context, try int) error {
		if try == 1 {
			return overloaded(300 * time.Millisecond)
		}
		return nil
	})
	began := time.Now()
	mustAllocate(t, f.client(patient, eu, us))
	assert.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)
	assert.Equal(t, []int{1, 2}, []int{len(eu.seen()), len(us.seen())})

	_, err := allocate(t, f.client(patient, eu))
	failure, ok := errors.AsType[*client.Error](err)
	require.True(t, ok, "%v", err)
	assert.Equal(t, time.Hour, failure.RetryAfter)
	assert.ErrorIs(t, err, client.ErrNothingAllocated)
	assert.NotErrorIs(t, err, context.DeadlineExceeded, "a pause that outlasts the deadline is not begun")
}

// The second region is always full, so what the first did decides what the caller may believe.
func TestWhatAFailureMeans(t *testing.T) {
	because := func(reason billetv1.Failure_Reason) error {
		return failing(codes.Unavailable, &billetv1.Failure{Reason: reason})
	}
	for name, tc := range map[string]struct {
		first            error
		movesOn, unknown bool
	}{
		"full":              {first: errFull},
		"invalid":           {first: because(billetv1.Failure_INVALID_REQUEST)},
		"key mismatch":      {first: because(billetv1.Failure_KEY_MISMATCH)},
		"not allowed":       {first: because(billetv1.Failure_NOT_ALLOWED)},
		"a proxy refuses":   {first: status.Error(codes.PermissionDenied, "no")},
		"starting":          {first: because(billetv1.Failure_NOT_READY), movesOn: true},
		"rate limited":      {first: because(billetv1.Failure_RATE_LIMITED), movesOn: true},
		"stock Agones":      {first: status.Error(codes.Unimplemented, "no"), movesOn: true},
		"key's region away": {first: because(billetv1.Failure_KEY_UNREACHABLE), movesOn: true, unknown: true},
		"a proxy fails":     {first: status.Error(codes.Unavailable, "reset"), movesOn: true, unknown: true},
		"may have allocated": {movesOn: true, unknown: true, first: failing(codes.Unavailable,
			&billetv1.Failure{Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE, MayHaveAllocated: true})},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFederation(t)
			eu, us := f.region("eu", always(tc.first)), f.region("us", always(errFull))
			_, err := allocate(t, f.client(patient, eu, us))
			failure, ok := errors.AsType[*client.Error](err)
			require.True(t, ok, "%v", err)
			assert.Equal(t, []string{"allocate " + failure.Key}, eu.seen())
			assert.Equal(t, tc.movesOn, len(us.seen()) == 1)
			assert.Equal(t, tc.unknown, errors.Is(err, client.ErrUnknown))
			assert.Equal(t, !tc.unknown, errors.Is(err, client.ErrNothingAllocated))
			if tc.unknown {
				assert.NotErrorIs(t, err, client.ErrNoServer)
				assert.ErrorContains(t, err, failure.Key)
			} else if tc.movesOn {
				assert.ErrorIs(t, err, client.ErrNoServer)
				assert.Equal(t, codes.ResourceExhausted, status.Code(err))
				assert.Len(t, failure.Attempts, 1)
			}
		})
	}
}

func TestARegionThatDiesMidCallLeavesTheOutcomeUnknown(t *testing.T) {
	f := newFederation(t)
	arrived := make(chan struct{})
	eu := f.region("eu", func(ctx context.Context, try int) error {
		close(arrived)
		return hang(ctx, try)
	})
	go func() {
		<-arrived
		eu.server.Stop()
	}()
	_, err := allocate(t, f.client(patient, eu, f.region("us", always(errFull))))
	assert.ErrorIs(t, err, client.ErrUnknown)
}

func TestARegionNeverReachedAllocatedNothing(t *testing.T) {
	for name, unreachable := range map[string]func(*federation) *region{
		"silent from the start": func(f *federation) *region {
			r := f.region("eu", nil)
			r.freeze()
			return r
		},
		"we do not trust it": func(f *federation) *region {
			bundle := issue(f.t, newAuthority(f.t), "eu", certs.Region)
			bundle.CAPEM = f.ca.CertPEM()
			return f.regionWith(bundle, "eu", nil)
		},
		"it does not trust us": func(f *federation) *region {
			bundle := issue(f.t, f.ca, "eu", certs.Region)
			bundle.CAPEM = newAuthority(f.t).CertPEM()
			return f.regionWith(bundle, "eu", nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFederation(t)
			eu := unreachable(f)
			_, err := allocate(t, f.client(client.Options{Patience: 300 * time.Millisecond}, eu, f.region("us", always(errFull))))
			assert.ErrorIs(t, err, client.ErrNoServer)

			_, err = f.client(patient, eu).Allocate(within(t, 200*time.Millisecond), nil)
			assert.ErrorIs(t, err, client.ErrNothingAllocated)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Empty(t, eu.seen())
		})
	}
}

func TestASilentRegionIsLeftAvoidedAndProbedBack(t *testing.T) {
	f := newFederation(t)
	eu, us := f.region("eu", nil), f.region("us", nil)
	c := f.client(client.Options{Patience: 500 * time.Millisecond}, eu, us)
	servedByEU := func() bool { return mustAllocate(t, c).Cluster == "eu" }
	require.Eventually(t, servedByEU, time.Minute, 20*time.Millisecond)

	eu.freeze()
	// Even a request that may wait longer than its deadline moves on.
	allocation, err := c.Allocate(within(t, time.Minute), &billetv1.AllocateRequest{Wait: durationpb.New(time.Hour)})
	require.NoError(t, err)
	assert.Equal(t, "us", allocation.Cluster)
	var later []string
	for range 5 {
		later = append(later, "allocate "+mustAllocate(t, c).Key)
	}
	assert.NotContains(t, eu.seen(), later[0])
	assert.NotContains(t, eu.seen(), later[4])

	eu.thaw()
	require.Eventually(t, servedByEU, time.Minute, 20*time.Millisecond)
}

func TestARegionThatIsAliveMayTakeLongerThanThePatience(t *testing.T) {
	f := newFederation(t)
	const patience = 1500 * time.Millisecond
	var eu *region
	eu = f.region("eu", func(ctx context.Context, _ int) error {
		// It answers only once the client, its patience long past, is still asking after its health.
		for began := time.Now(); time.Since(began) < patience*3/2; {
			select {
			case <-eu.probed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	assert.Equal(t, "eu", mustAllocate(t, f.client(client.Options{Patience: patience}, eu, f.region("us", nil))).Cluster)
}

func TestARegionThatIsAliveButStuckLeavesTimeForTheNext(t *testing.T) {
	f := newFederation(t)
	allocation, err := f.client(patient, f.region("eu", hang), f.region("us", nil)).Allocate(within(t, 4*time.Second), nil)
	require.NoError(t, err)
	assert.Equal(t, "us", allocation.Cluster)
}

func TestEndingACallInFlightLeavesItUnknown(t *testing.T) {
	for _, closing := range []bool{false, true} {
		t.Run(map[bool]string{false: "cancel", true: "close"}[closing], func(t *testing.T) {
			f := newFederation(t)
			ctx, end := context.WithCancel(t.Context())
			defer end()
			arrived := make(chan struct{})
			c := f.client(patient, f.region("eu", func(ctx context.Context, try int) error {
				close(arrived)
				return hang(ctx, try)
			}))
			go func() {
				if <-arrived; closing {
					c.Close()
				} else {
					end()
				}
			}()
			_, err := c.Allocate(ctx, nil)
			assert.ErrorIs(t, err, client.ErrUnknown)
			assert.ErrorIs(t, err, context.Canceled)
			_, err = c.Allocate(ctx, nil)
			assert.ErrorIs(t, err, client.ErrNothingAllocated)
		})
	}
}

func TestCallsByKey(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", func(_ context.Context, try int) error {
		if try > 3 {
			return failing(codes.NotFound, &billetv1.Failure{Reason: billetv1.Failure_KEY_NOT_FOUND})
		}
		return nil
	})
	c := f.client(patient, eu)
	for _, call := range []func(context.Context, string, string) (*billetv1.KeyResponse, error){c.Lookup, c.Confirm, c.Release} {
		response, err := call(t.Context(), "games", "k")
		require.NoError(t, err)
		assert.Equal(t, "eu", response.Cluster)
	}
	assert.Equal(t, []string{"lookup games/k", "confirm games/k", "release games/k"}, eu.seen())
	_, err := c.Lookup(t.Context(), "games", "k")
	assert.ErrorIs(t, err, client.ErrKeyNotFound)
	assert.NotErrorIs(t, err, client.ErrNothingAllocated, "only Allocate can say so")
}

func TestNewCertificatesAreUsedWithoutEndingCallsInFlight(t *testing.T) {
	f := newFederation(t)
	var caller atomic.Value
	arrived, finish := make(chan struct{}), make(chan struct{})
	eu := f.region("eu", func(ctx context.Context, try int) error {
		from, _ := peer.FromContext(ctx)
		caller.Store(from.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].Subject.CommonName)
		if try == 1 {
			close(arrived)
			<-finish
		}
		return nil
	})
	c := f.client(patient, eu)
	held := make(chan *client.Allocation, 1)
	go func() {
		allocation, err := allocate(t, c)
		assert.NoError(t, err)
		held <- allocation
	}()
	<-arrived
	require.Equal(t, "first", caller.Load())

	for name, content := range issue(t, f.ca, "second", certs.Matchmaker).Files() {
		require.NoError(t, os.WriteFile(filepath.Join(f.dir, name), content, 0o600))
	}
	assert.Eventually(t, func() bool { return mustAllocate(t, c) != nil && caller.Load() == "second" }, time.Minute, 20*time.Millisecond)
	close(finish)
	assert.NotContains(t, eu.seen()[1:], "allocate "+(<-held).Key, "the held call needed no retry")
}

func TestOptions(t *testing.T) {
	f := newFederation(t)
	eu := f.region("eu", nil)
	c := f.client(client.Options{Endpoints: []string{" HTTPS://" + eu.Addr().String() + "/ "}})
	assert.Equal(t, "eu", mustAllocate(t, c).Cluster)

	for _, endpoint := range []string{"", "http://127.0.0.1:1", "127.0.0.1:0", "127.0.0.1:https", "127.0.0.1:1,127.0.0.1:2"} {
		_, err := client.New(client.Options{Endpoints: []string{endpoint}, TLSDir: f.dir})
		assert.ErrorContains(t, err, "is not a host and port", endpoint)
	}
	_, err := client.New(client.Options{TLSDir: f.dir})
	assert.ErrorContains(t, err, "Endpoints")
	_, err = client.New(client.Options{Endpoints: []string{eu.Addr().String()}, TLSDir: t.TempDir()})
	assert.ErrorContains(t, err, "tls.crt")
}
