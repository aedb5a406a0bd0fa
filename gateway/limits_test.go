package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	h2 "golang.org/x/net/http2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
)

func uploadTimeout(timeout time.Duration) func(*testGateway) {
	return func(g *testGateway) { g.options.SetUploadTimeout(timeout) }
}

// stall begins an upload of the given size, sends its first bytes, and returns the answer if one comes before ctx ends.
func (g *testGateway) stall(ctx context.Context, identity *tls.Certificate, path string, size int) (code codes.Code, message string) {
	config := g.clientTLS(func() *tls.Certificate { return identity })
	start, address := []byte("{"), g.options.REST.Addr()
	if !g.way.rest {
		start, address = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), 0x0a), g.options.GRPC.Addr()
	}
	if g.way.onlyGRPC {
		config.NextProtos = []string{"h2", certs.OnlyGRPC}
	}
	unfinished, end := io.Pipe()
	defer end.Close()
	defer context.AfterFunc(ctx, func() { _ = end.Close() })()
	body := struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), unfinished), unfinished}
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address.String()+path, body)
	if request.ContentLength = int64(size); !g.way.rest {
		request.ContentLength = -1
		request.Header.Set("Content-Type", "application/grpc")
	}
	web := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: g.way != http1}
	defer web.CloseIdleConnections()
	response, err := web.RoundTrip(request)
	if err != nil {
		return codes.Canceled, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	if g.way.rest {
		answer := status.Convert(restReply{code: response.StatusCode, body: string(text)}.err())
		return answer.Code(), answer.Message()
	}
	number, _ := strconv.Atoi(response.Header.Get("Grpc-Status") + response.Trailer.Get("Grpc-Status"))
	return codes.Code(number), response.Header.Get("Grpc-Message") + response.Trailer.Get("Grpc-Message")
}

func (w transport) allocatePath() string {
	if w.rest {
		return "/gameserverallocation"
	}
	return allocation.AllocationService_Allocate_FullMethodName
}

func annotated(bytes int) *allocation.AllocationRequest {
	return &allocation.AllocationRequest{
		Namespace: "games", Metadata: &allocation.MetaPatch{Annotations: map[string]string{"note": strings.Repeat("x", bytes)}},
	}
}

func TestStalledUploadsFillOnlyTheirCallersShare(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way, uploadTimeout(time.Hour))
		identity := issue(t, g.ca, "stalls", certs.Region)
		stalls := g.as(identity)
		ctx, giveUp := context.WithCancel(t.Context())
		var uploads sync.WaitGroup
		defer uploads.Wait()
		defer giveUp()
		const share, sent = 8, 10
		answers := make(chan codes.Code, sent)
		for range sent {
			uploads.Go(func() {
				code, _ := g.stall(ctx, identity, way.allocatePath(), 1<<20-4096)
				answers <- code
			})
		}
		for range sent - share {
			require.Equal(t, codes.Unavailable, <-answers)
		}

		_, headers, err := stalls.allocate(t.Context(), annotated(150_000))
		requireFailure(t, err, codes.Unavailable, billetv1.Failure_OVERLOADED, "unfinished uploads fill this caller's share; retry in 1s")
		assert.Equal(t, time.Second, billetv1.FailureOf(err).GetRetryAfter().AsDuration())
		assert.Equal(t, way.rest, len(headers.Get("retry-after")) == 1)
		claim, err := stalls.peer().Claim(t.Context(), &peerv1.ClaimRequest{Allocation: annotated(150_000), Attempt: someID})
		require.NoError(t, err)
		assert.Equal(t, billetv1.Outcome_NOT_DONE, claim.GetOutcome(), "the sender must know that nothing was claimed")

		require.NoError(t, stalls.try(), "its own ordinary requests are served")
		_, _, err = g.matchmaker().allocate(t.Context(), annotated(150_000))
		require.NoError(t, err, "and another caller's large ones")
		giveUp()
		eventually(t, "the share is given back", func() bool {
			_, _, err := stalls.allocate(t.Context(), annotated(150_000))
			return err == nil
		})
	})
}

func TestStalledUploadTimesOut(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way, uploadTimeout(100*time.Millisecond))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		identity, paths := issue(t, g.ca, "us", certs.Region), []string{way.allocatePath()}
		if !way.rest {
			paths = append(paths, peerv1.Peer_Watch_FullMethodName, "/grpc.health.v1.Health/Watch")
		}
		for _, path := range paths {
			code, message := g.stall(ctx, identity, path, 1000)
			assert.Equal(t, codes.Unavailable, code, path)
			assert.Contains(t, message, "did not arrive in full within 100ms", path)
		}
	})
}

func TestUploadThatCannotBeServedIsAnsweredUnread(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way, uploadTimeout(time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		identity := issue(t, g.ca, "lobby", certs.Matchmaker)
		code, _ := g.stall(ctx, identity, "/no.Such/Method", 1000)
		assert.Contains(t, []codes.Code{codes.NotFound, codes.Unimplemented}, code)
		code, message := g.stall(ctx, identity, way.allocatePath(), 50<<20)
		assert.Equal(t, codes.InvalidArgument, code, "ResourceExhausted would read as no server")
		assert.Contains(t, message, "is 52428800 bytes; the limit is 1048576")
	})
}

func TestStalledUploadToAWrongPathLosesItsConnection(t *testing.T) {
	t.Parallel()
	g := open(t, http1, uploadTimeout(100*time.Millisecond))
	identity := issue(t, g.ca, "lobby", certs.Matchmaker)
	conn, err := tls.Dial("tcp", g.options.REST.Addr().String(), g.clientTLS(func() *tls.Certificate { return identity }))
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	const wrong = "POST /wrong HTTP/1.1\r\nHost: eu\r\nContent-Length: %d\r\n\r\n{}"
	_, err = fmt.Fprintf(conn, wrong+wrong, 2, 1000)
	require.NoError(t, err)
	answers, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, 2, bytes.Count(answers, []byte("404 Not Found")), "a finished upload keeps the connection")
}

func TestFloodOfEmptyItemsIsRefusedOnEveryService(t *testing.T) {
	selectors := make([]*allocation.GameServerSelector, 50_000)
	for i := range selectors {
		selectors[i] = &allocation.GameServerSelector{}
	}
	each(t, grpcTransports, func(t *testing.T, way transport) {
		c, ctx := open(t, way).region(), t.Context()
		flood := &allocation.AllocationRequest{Namespace: "games", GameServerSelectors: selectors}
		for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor("gzip")}} {
			for _, err := range []error{
				errorOf(allocation.NewAllocationServiceClient(c.conn).Allocate(ctx, flood, options...)),
				errorOf(c.billet().Explain(ctx, &billetv1.AllocateRequest{Allocation: flood}, options...)),
				errorOf(c.peer().Claim(ctx, &peerv1.ClaimRequest{Allocation: flood}, options...)),
				errorOf(c.peer().Check(ctx, &peerv1.CheckRequest{Selectors: selectors}, options...)),
			} {
				requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "electors: has 50000 items; the limit is 100")
			}
		}
		_, err := c.billet().Allocate(ctx, &billetv1.AllocateRequest{Allocation: annotated(5 << 20)}, grpc.UseCompressor("gzip"))
		requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "over the limit of 1048576 bytes")
		assert.Zero(t, c.back.calls.Load())
		_, err = c.billet().Allocate(ctx, &billetv1.AllocateRequest{Allocation: annotated(150_000)}, grpc.UseCompressor("gzip"))
		require.NoError(t, err)
		requireProto(t, &billetv1.AllocateRequest{Allocation: annotated(150_000)}, c.back.lastRequest())
	})
}

// holdUntil makes the back end answer no call before that many are in progress.
func holdUntil(calls int64) func(*testGateway) {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func(g *testGateway) {
		g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			if arrived.Add(1) == calls {
				close(all)
			}
			select {
			case <-all:
				return allocated(), nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

func requireAllServed(t *testing.T, calls int, callerOf func() caller) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for range calls {
		c := callerOf()
		group.Go(func() error {
			_, _, err := c.allocate(ctx, anyServer())
			return err
		})
	}
	require.NoError(t, group.Wait())
}

// These are not parallel, since their load would slow the tests that watch the clock.
func TestTenThousandCallsAtOnceOnOneConnection(t *testing.T) {
	for _, way := range []transport{sharedGRPC, nativeGRPC} {
		t.Run(way.name, func(t *testing.T) {
			const calls = 10_100
			g := open(t, way, holdUntil(calls), uploadTimeout(time.Hour))
			c := g.matchmaker()
			requireAllServed(t, calls, func() caller { return c })
			assert.EqualValues(t, 1, g.accepted.Load())
		})
	}
}

func TestTwoThousandCallersConnectAtOnce(t *testing.T) {
	const callers = 2000
	g := open(t, http2, holdUntil(callers), uploadTimeout(time.Hour))
	identity := issue(t, g.ca, "lobby", certs.Matchmaker)
	requireAllServed(t, callers, func() caller { return g.as(identity) })
}

func TestClientThatIsSlowToStartHTTP2IsServed(t *testing.T) {
	t.Parallel()
	g := open(t, http2)
	identity := issue(t, g.ca, "lobby", certs.Matchmaker)
	config := g.clientTLS(func() *tls.Certificate { return identity })
	config.NextProtos = []string{"h2"}
	conn, err := tls.Dial("tcp", g.options.REST.Addr().String(), config)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, h2.ClientPreface)
	require.NoError(t, err)
	time.Sleep(2500 * time.Millisecond) // past what net/http allows
	frames := h2.NewFramer(conn, conn)
	require.NoError(t, frames.WriteSettings())
	require.NoError(t, frames.WritePing(false, [8]byte{}))
	for {
		frame, err := frames.ReadFrame()
		require.NoError(t, err)
		if frame.Header().Type == h2.FramePing {
			return
		}
	}
}

func TestPauseIsSentInEachProtocolsOwnForm(t *testing.T) {
	busy := &billetv1.Failure{Reason: billetv1.Failure_OVERLOADED, RetryAfter: durationpb.New(2100 * time.Millisecond)}
	each(t, transports, func(t *testing.T, way transport) {
		_, headers, err := open(t, way, failing(codes.Unavailable, busy)).matchmaker().allocate(t.Context(), anyServer())
		requireFailure(t, err, codes.Unavailable, billetv1.Failure_OVERLOADED, "as the back end says")
		if way.rest {
			assert.Equal(t, []string{"3"}, headers.Get("retry-after"))
			return
		}
		details := status.Convert(err).Details()
		require.Len(t, details, 2)
		requireProto(t, &errdetails.RetryInfo{RetryDelay: busy.GetRetryAfter()}, details[1].(*errdetails.RetryInfo))
	})
}
