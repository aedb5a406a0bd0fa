package link_test

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// open returns a link and the two ends of one connection across it.
func open(t *testing.T) (l *link.Link, near, far net.Conn) {
	t.Parallel()
	reserved, err := ports.Reserve(1)
	require.NoError(t, err)
	t.Cleanup(reserved.Release)
	server, err := net.Listen("tcp", ports.Addr(0))
	require.NoError(t, err)
	t.Cleanup(func() { server.Close() })
	l, err = link.Listen(ports.Addr(reserved.Min), func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Addr().String()) })
	require.NoError(t, err)
	t.Cleanup(l.Close)
	near, err = net.Dial("tcp", l.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { near.Close() })
	far, err = server.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { far.Close() })
	return l, near, far
}

func send(t *testing.T, from net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
}

func read(at net.Conn, size int, patience time.Duration) (string, error) {
	got := make([]byte, size)
	_ = at.SetReadDeadline(time.Now().Add(patience))
	_, err := io.ReadFull(at, got)
	return string(got), err
}

func hears(t *testing.T, at net.Conn, want string) {
	t.Helper()
	got, err := read(at, len(want), time.Minute)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func hearsNothing(t *testing.T, at net.Conn) {
	t.Helper()
	_, err := read(at, 1, 100*time.Millisecond)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestDelayKeepsOrderAndThroughput(t *testing.T) {
	l, near, far := open(t)
	l.Delay(time.Second, 200*time.Millisecond)
	// A link that slept for each read would need over two minutes for this.
	payload := make([]byte, 8<<20)
	rand.Read(payload)
	started := time.Now()
	go near.Write(payload) //nolint:errcheck // the reader checks
	got, err := read(far, len(payload), time.Minute)
	require.NoError(t, err)
	require.True(t, got == string(payload), "the bytes changed")
	require.GreaterOrEqual(t, time.Since(started), 500*time.Millisecond)
}

func TestCutHoldsEverythingUntilHealed(t *testing.T) {
	l, near, far := open(t)
	l.Cut()
	send(t, near, "ask")
	send(t, far, "tell")
	require.NoError(t, far.(*net.TCPConn).CloseWrite())
	hearsNothing(t, far)
	hearsNothing(t, near)
	require.NoError(t, l.Heal())
	hears(t, far, "ask")
	hears(t, near, "tell")
	_, err := read(near, 1, time.Minute)
	require.ErrorIs(t, err, io.EOF)
}

func TestCutOneWay(t *testing.T) {
	l, near, far := open(t)
	l.CutRequests()
	send(t, near, "ask")
	send(t, far, "tell")
	hears(t, near, "tell")
	hearsNothing(t, far)
}

func TestLostRepliesNeverArrive(t *testing.T) {
	l, near, far := open(t)
	l.LoseReplies()
	send(t, near, "ask")
	hears(t, far, "ask")
	// This is more than the sockets can buffer, so the link has seen some of it when Write returns.
	send(t, far, string(make([]byte, 192<<20)))
	hearsNothing(t, near)
	require.NoError(t, l.Heal())
	_, err := read(near, 1, time.Minute)
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestRefuse(t *testing.T) {
	l, near, _ := open(t)
	l.Refuse()
	_, err := read(near, 1, time.Minute)
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	_, err = net.Dial("tcp", l.Addr())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	require.NoError(t, l.Heal())
	again, err := net.Dial("tcp", l.Addr())
	require.NoError(t, err)
	require.NoError(t, again.Close())
}
