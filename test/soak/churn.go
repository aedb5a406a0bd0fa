package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/internal/sandbox"
)

const (
	matchLength = 2 * time.Second
	// An outage outlasts the time to notice it, and the calm the time to recover.
	outage, calm = 3 * time.Second, 4 * time.Second
)

// play starts matches through both of eu's replicas. Each is released, so that its Fleet replaces the server.
func play(ctx context.Context, federation *sandbox.Federation, rate float64, length time.Duration) (summary string, err error) {
	var entries []billetv1.AllocatorClient
	for _, replica := range federation.Region("eu").Allocators {
		conn, err := federation.Dial(replica.Addr)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		entries = append(entries, billetv1.NewAllocatorClient(conn))
	}
	load := bench.Load{Rate: rate, Count: int(rate * length.Seconds()), Duration: length, Timeout: 30 * time.Second}
	result := load.Run(ctx, func(ctx context.Context, number int) error {
		entry, request := entries[number%len(entries)], &billetv1.AllocateRequest{Allocation: sandbox.Request(), Key: rand.Text()}
		if number%3 == 0 {
			request.Wait = durationpb.New(5 * time.Second)
		}
		if err := retry(ctx, func() error { _, err := entry.Allocate(ctx, request); return err }); err != nil {
			return err
		}
		time.Sleep(matchLength)
		return retry(ctx, func() error {
			_, err := entry.Release(ctx, &billetv1.KeyRequest{Namespace: sandbox.Namespace, Key: request.GetKey()})
			if status.Code(err) == codes.NotFound { // a try whose answer was lost has done it
				return nil
			}
			return err
		})
	})
	// Processes that served nothing would stay flat too.
	if result.Failed() > len(result.Latencies)/100 || len(result.Latencies) == 0 {
		err = fmt.Errorf("too many matches failed: %v", result.Failures)
	}
	return fmt.Sprintf("%d matches played, %d failed", len(result.Latencies), result.Failed()), err
}

func retry(ctx context.Context, call func() error) (last error) {
	_ = backoff.Retry(func() error { last = call(); return last }, backoff.WithContext(backoff.NewConstantBackOff(500*time.Millisecond), ctx))
	return last
}

// flap takes each fault to the two far regions in turn, and returns how many it began.
func flap(ctx context.Context, federation *sandbox.Federation) (count int, err error) {
	faults := []struct {
		name  string
		begin func(*sandbox.Region)
	}{
		{"is cut off", func(r *sandbox.Region) { federation.Isolate(r.Name) }},
		{"loses its replies", func(r *sandbox.Region) { federation.Link("eu", r.Name).LoseReplies() }},
		{"refuses connections", func(r *sandbox.Region) { federation.Link("eu", r.Name).Refuse() }},
		{"has a frozen allocator", func(r *sandbox.Region) { r.Allocators[0].Freeze() }},
		{"has a frozen API server", func(r *sandbox.Region) { r.APIServer.Freeze() }},
	}
	for ; sleep(ctx, calm); count++ {
		fault, region := faults[count%len(faults)], federation.Region([]string{"us", "asia"}[count%2])
		log.Println(region.Name, fault.name)
		fault.begin(region)
		sleep(ctx, outage)
		if err := federation.Heal(context.WithoutCancel(ctx)); err != nil {
			return count, errors.Join(err, errors.New(federation.LastWords(ctx)))
		}
	}
	return count, nil
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
