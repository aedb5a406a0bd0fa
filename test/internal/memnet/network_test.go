package memnet

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	delay         = 10 * time.Millisecond
	serverAddress = "192.0.2.2:443"
)

// pair is a connection from host a to host b.
type pair struct {
	*Network
	a, b           *Host
	client, server net.Conn
}

func requests(f Flow) bool { return !f.Reply }
func replies(f Flow) bool  { return f.Reply }

func connect(t *testing.T) (p pair) {
	p.Network = New(func(Flow) time.Duration { return delay })
	p.a, p.b = p.Host("a", netip.MustParseAddr("192.0.2.1")), p.Host("b", netip.MustParseAddr("192.0.2.2"))
	listener, err := p.b.Listen(serverAddress)
	require.NoError(t, err)
	p.client, err = p.a.Dial(t.Context(), serverAddress)
	require.NoError(t, err)
	p.server, err = listener.Accept()
	require.NoError(t, err)
	return p
}

func say(t *testing.T, c net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(c, text)
	require.NoError(t, err)
}

// hears reads for a minute, and checks what came and how the reading ended. A nil end is the other side's Close.
func hears(t *testing.T, c net.Conn, text string, end error) {
	t.Helper()
	require.NoError(t, c.SetDeadline(time.Now().Add(time.Minute)))
	heard, err := io.ReadAll(c)
	require.Equal(t, text, string(heard))
	require.ErrorIs(t, err, end)
}

func (p pair) dialFails(t *testing.T, address string, with error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := p.a.Dial(ctx, address)
	require.ErrorIs(t, err, with)
}

type countingTransport struct{ requests int }

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.requests++
	return &http.Response{Body: http.NoBody}, nil
}

func TestNetwork(t *testing.T) {
	silence := os.ErrDeadlineExceeded
	for name, test := range map[string]func(*testing.T, pair){
		"bytes arrive in order, after the delay": func(t *testing.T, p pair) {
			began := time.Now()
			say(t, p.client, "one ")
			say(t, p.client, "two")
			require.NoError(t, p.client.Close())
			hears(t, p.server, "one two", nil)
			require.Equal(t, delay, time.Since(began))
		},
		"a cut holds one direction, and delivers even after its sender has closed": func(t *testing.T, p pair) {
			p.Cut(requests)
			say(t, p.client, "late")
			say(t, p.server, "on time")
			hears(t, p.client, "on time", silence)
			require.NoError(t, p.client.Close())
			hears(t, p.server, "", silence)
			p.dialFails(t, serverAddress, context.DeadlineExceeded)
			p.Heal()
			hears(t, p.server, "late", nil)
		},
		"a lost reply never arrives": func(t *testing.T, p pair) {
			p.Lose(replies)
			say(t, p.client, "request")
			say(t, p.server, "reply")
			hears(t, p.server, "request", silence)
			hears(t, p.client, "", silence)
			p.Heal()
			hears(t, p.client, "", syscall.ECONNRESET)
			hears(t, p.server, "", syscall.ECONNRESET)
		},
		"refusal ends connections and stops new ones": func(t *testing.T, p pair) {
			p.Refuse(requests)
			hears(t, p.client, "", syscall.ECONNRESET)
			p.dialFails(t, serverAddress, syscall.ECONNREFUSED)
			p.Heal()
			p.dialFails(t, serverAddress, nil)
		},
		"a balancer passes connections on while it has a back end": func(t *testing.T, p pair) {
			ready := true
			p.Balance("b.test:443", func() (string, bool) { return serverAddress, ready })
			p.dialFails(t, "b.test:443", nil)
			ready = false
			p.dialFails(t, "b.test:443", syscall.ECONNREFUSED)
		},
		"a frozen host neither hears nor speaks until it thaws": func(t *testing.T, p pair) {
			p.b.Freeze()
			say(t, p.client, "in")
			say(t, p.server, "out")
			hears(t, p.server, "", silence)
			hears(t, p.client, "", silence)
			p.b.Thaw()
			hears(t, p.server, "in", silence)
			hears(t, p.client, "out", silence)
		},
		"only what a killed host had already sent arrives": func(t *testing.T, p pair) {
			say(t, p.server, "sent")
			p.b.Freeze()
			say(t, p.server, " and not sent")
			p.b.Kill()
			_, err := io.WriteString(p.server, " farewell")
			require.Error(t, err)
			hears(t, p.client, "sent", syscall.ECONNRESET)
			p.dialFails(t, serverAddress, syscall.ECONNREFUSED)
		},
		"a killed host makes no more HTTP requests": func(t *testing.T, p pair) {
			var next countingTransport
			client := http.Client{Transport: p.a.Through(&next)}
			for _, want := range []error{nil, errDead} {
				_, err := client.Get("http://api.test") //nolint:bodyclose // it has none
				require.ErrorIs(t, err, want)
				p.a.Kill()
			}
			require.Equal(t, 1, next.requests)
		},
		"gossip passes only between live hosts on a sound path": func(t *testing.T, p pair) {
			from, err := p.a.Gossip("192.0.2.1:7946")
			require.NoError(t, err)
			to, err := p.b.Gossip("192.0.2.2:7946")
			require.NoError(t, err)
			for _, step := range []struct {
				do      func()
				arrived int
			}{{func() {}, 1}, {func() { p.Cut(requests) }, 1}, {p.Heal, 2}, {p.b.Freeze, 2}, {p.b.Thaw, 3}, {p.a.Kill, 3}} {
				step.do()
				_, err := from.WriteTo([]byte("ping"), "192.0.2.2:7946")
				require.NoError(t, err)
				time.Sleep(2 * delay)
				require.Len(t, to.PacketCh(), step.arrived)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, connect(t)) }) })
	}
}
