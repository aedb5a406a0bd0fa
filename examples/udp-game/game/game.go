// Package game answers each UDP packet with "ACK: " and its text. Some words also act:
//
//	ALLOCATE   calls Allocate, as a game under billet.dev/confirm-within does when its first player arrives
//	EXIT       calls Shutdown and ends
//	READY      calls Ready, to be allocated again
//	UNHEALTHY  stops the health pings
//	CRASH      ends with an error, telling nobody
//
// With CRASH_ON_PLAY=true it is a bad build: it gets Ready, answers its first player, and then ends with an error.
//
// With ACKNOWLEDGE_AFTER=2s it answers acknowledgeWithin: that long after each allocation, it sets the annotation "acknowledged".
package game

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/billet-project/billet/api/sdk"
)

const (
	pingInterval = 500 * time.Millisecond
	// callTimeout is how long a call waits for the sidecar, which may be starting.
	callTimeout = 30 * time.Second
)

// Options say where the game listens and where its sidecar does.
type Options struct {
	Addr, SDKAddr string
	// LoadTime passes before the game calls Ready, as it would to load a map. It is a duration such as "5s", or empty.
	LoadTime string
	// CrashOnPlay makes every match crash at its first packet. It is "true", "false" or empty.
	CrashOnPlay string
	// AcknowledgeAfter is how long the game takes to acknowledge each allocation, such as "2s". Empty, it never does.
	AcknowledgeAfter string
}

// OptionsFrom reads HOST (default: every address), PORT (7654), LOAD_TIME, CRASH_ON_PLAY, ACKNOWLEDGE_AFTER and the SDK's own variables.
func OptionsFrom(getenv func(string) string) Options {
	return Options{
		Addr:        net.JoinHostPort(getenv("HOST"), cmp.Or(getenv("PORT"), "7654")),
		SDKAddr:     net.JoinHostPort(cmp.Or(getenv("AGONES_SDK_GRPC_HOST"), "127.0.0.1"), cmp.Or(getenv("AGONES_SDK_GRPC_PORT"), "9357")),
		LoadTime:    getenv("LOAD_TIME"),
		CrashOnPlay: getenv("CRASH_ON_PLAY"),

		AcknowledgeAfter: strings.ToLower(strings.TrimSpace(getenv("ACKNOWLEDGE_AFTER"))),
	}
}

// Run plays until ctx ends or a packet says so.
func Run(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	loadTime, err := time.ParseDuration(cmp.Or(options.LoadTime, "0s"))
	if err != nil {
		return fmt.Errorf("LOAD_TIME: %w; give a duration such as 5s", err)
	}
	crashOnPlay, err := strconv.ParseBool(cmp.Or(strings.ToLower(strings.TrimSpace(options.CrashOnPlay)), "false"))
	if err != nil {
		return fmt.Errorf("CRASH_ON_PLAY is %q; give true or false", options.CrashOnPlay)
	}
	mapLoad, err := time.ParseDuration(cmp.Or(options.AcknowledgeAfter, "0s"))
	if err != nil {
		return fmt.Errorf("ACKNOWLEDGE_AFTER: %w; give a duration such as 2s", err)
	}
	// Listen before Ready: players may arrive the moment after.
	socket, err := net.ListenPacket("udp", options.Addr)
	if err != nil {
		return err
	}
	defer socket.Close()
	context.AfterFunc(ctx, func() { _ = socket.Close() })

	connection, err := grpc.NewClient("passthrough:///"+options.SDKAddr,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: callTimeout,
		}))
	if err != nil {
		return err
	}
	defer connection.Close()

	sidecar := sdk.NewSDKClient(connection)
	if options.AcknowledgeAfter != "" {
		go acknowledge(ctx, sidecar, mapLoad)
	}
	err = play(ctx, socket, sidecar, loadTime, crashOnPlay)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func play(ctx context.Context, socket net.PacketConn, sidecar sdk.SDKClient, loadTime time.Duration, crashOnPlay bool) error {
	healthy, stopPings := context.WithCancel(ctx)
	defer stopPings()
	go ping(healthy, sidecar)
	sleep(ctx, loadTime)
	if err := call(ctx, sidecar.Ready); err != nil {
		return err
	}

	packet := make([]byte, 1024)
	for {
		size, player, err := socket.ReadFrom(packet)
		if err != nil {
			return err
		}
		text := strings.TrimSpace(string(packet[:size]))
		_, _ = socket.WriteTo([]byte("ACK: "+text+"\n"), player) // one unreachable player ends no match
		if crashOnPlay {
			return errors.New("crashing at the first packet, as CRASH_ON_PLAY asks")
		}
		switch text {
		case "ALLOCATE":
			if err := call(ctx, sidecar.Allocate); err != nil {
				return err
			}
		case "EXIT":
			return call(ctx, sidecar.Shutdown)
		case "READY":
			if err := call(ctx, sidecar.Ready); err != nil {
				return err
			}
		case "UNHEALTHY":
			stopPings()
		case "CRASH":
			return errors.New("told to crash")
		}
	}
}

func call(ctx context.Context, method func(context.Context, *sdk.Empty, ...grpc.CallOption) (*sdk.Empty, error)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := method(ctx, &sdk.Empty{}); err != nil {
		return fmt.Errorf("calling the sidecar: %w; on a desk, start billet-sidecar --local first", err)
	}
	return nil
}

// ping opens a new stream whenever one breaks, so the game survives a restart of its sidecar.
func ping(ctx context.Context, sidecar sdk.SDKClient) {
	var stream sdk.SDK_HealthClient
	for {
		if stream == nil {
			stream, _ = sidecar.Health(ctx)
		}
		if stream != nil && stream.Send(&sdk.Empty{}) != nil {
			stream = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pingInterval):
		}
	}
}
