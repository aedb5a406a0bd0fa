package ping

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func start(t *testing.T, options Options) *Server {
	options.HTTPAddr, options.UDPAddr = "127.0.0.1:0", "127.0.0.1:0"
	server, err := Listen(options)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-done)
	})
	return server
}

func TestHTTPAnswersAnyRequestAsPlainText(t *testing.T) {
	server := start(t, Options{Response: "<b>eu</b>"})
	for route, want := range map[string]string{"GET /": "<b>eu</b>", "POST /a//b?c": "<b>eu</b>", "GET /live": "ok"} {
		method, path, _ := strings.Cut(route, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+server.HTTPAddr()+path, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode, route)
		assert.Equal(t, want, string(body), route)
		assert.Contains(t, response.Header.Get("Content-Type"), "text/plain")
	}
}

func dial(t *testing.T, server *Server) net.Conn {
	player, err := net.Dial("udp", server.UDPAddr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = player.Close() })
	return player
}

func exchange(t *testing.T, player net.Conn, text string, patience time.Duration) (string, error) {
	require.NoError(t, player.SetDeadline(time.Now().Add(patience+time.Second)))
	_, err := player.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, player.SetDeadline(time.Now().Add(patience)))
	reply := make([]byte, 4096)
	size, err := player.Read(reply)
	return string(reply[:size]), err
}

func TestUDPEchoes(t *testing.T) {
	player := dial(t, start(t, Options{Rate: 20}))
	for sent, want := range map[string]string{
		"hello":                   "hello",
		"\x00a\x00b\x00\x00":      "\x00a\x00b",
		strings.Repeat("x", 2000): strings.Repeat("x", 1024),
	} {
		got, err := exchange(t, player, sent, time.Minute)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestUDPDropsOneSourcesExcess(t *testing.T) {
	server := start(t, Options{Rate: 0.001})
	greedy := dial(t, server)
	_, err := exchange(t, greedy, "first", time.Minute)
	require.NoError(t, err)
	_, err = exchange(t, greedy, "second", 100*time.Millisecond)
	require.Error(t, err)
	_, err = exchange(t, dial(t, server), "another port", time.Minute)
	require.NoError(t, err)
}

func source(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, byte(n >> 16), byte(n >> 8), byte(n)}), 1)
}

func TestLimiterAllowsABurstThenTheRate(t *testing.T) {
	for _, tc := range []struct {
		rate              float64
		burst, afterDelay int
		delay             time.Duration
	}{
		{rate: 20, burst: 20, delay: 250 * time.Millisecond, afterDelay: 5},
		{rate: 20, burst: 20, delay: time.Hour, afterDelay: 20},
		{rate: 2.9, burst: 2, delay: 400 * time.Millisecond, afterDelay: 1},
		{rate: 0.5, burst: 1, delay: time.Second, afterDelay: 0},
		{rate: 0, burst: 0, delay: time.Hour, afterDelay: 0},
	} {
		l := newLimiter(tc.rate)
		allowed := func(now time.Duration) (count int) {
			for range 100 {
				if l.allow(source(0), now) {
					count++
				}
			}
			return count
		}
		assert.Equal(t, tc.burst, allowed(0), "%+v", tc)
		assert.Equal(t, tc.afterDelay, allowed(tc.delay), "%+v", tc)
	}
}

func TestManySourcesNeitherGrowTheLimiterNorFreeABusyOne(t *testing.T) {
	l := newLimiter(1)
	require.True(t, l.allow(source(0), 0))
	for n := 1; n < 10*generation; n++ {
		if !l.allow(source(n), 0) {
			t.Fatalf("new source %d was refused", n)
		}
		if n%1000 == 0 {
			require.False(t, l.allow(source(0), 0))
		}
	}
	assert.LessOrEqual(t, len(l.recent)+len(l.older), 2*generation)
}
