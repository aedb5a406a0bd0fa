package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// unavailable is a failure that may be retried, told from others by its warning.
func unavailable(warning string, pause time.Duration) error {
	return failing(codes.Unavailable, &billetv1.Failure{
		Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE, Warnings: []string{warning}, RetryAfter: durationpb.New(pause),
	})
}

func TestNoRetryWithoutTimeForAGame(t *testing.T) {
	const load = 3 * time.Second
	f := newFederation(t)
	eu := f.region("eu", func(context.Context, int) error {
		time.Sleep(load)
		return unavailable("silent", 0)
	})
	_, err := f.client(patient, eu).Allocate(within(t, 2*load), &billetv1.AllocateRequest{AcknowledgeWithin: durationpb.New(load)})
	require.Error(t, err)
	assert.Len(t, eu.seen(), 1)
}

func TestTheTryThatWaitedForGamesGivesTheError(t *testing.T) {
	const load = 2 * time.Second
	f := newFederation(t)
	eu := f.region("eu", func(_ context.Context, try int) error {
		if try > 1 {
			return unavailable("later", time.Hour)
		}
		time.Sleep(load)
		return unavailable("silent", 0)
	})
	_, err := f.client(patient, eu).Allocate(within(t, time.Minute), &billetv1.AllocateRequest{AcknowledgeWithin: durationpb.New(load)})
	failure, ok := errors.AsType[*client.Error](err)
	require.True(t, ok, "%v", err)
	assert.Len(t, eu.seen(), 2)
	assert.Equal(t, []string{"silent"}, failure.Warnings)
}
