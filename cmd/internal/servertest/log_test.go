package allocator_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

const allocationLine = `"msg":"allocation"`

// Nobody reads the log until the allocator is told to stop. At debug, each call also logs in the ordinary way.
func testBlockedLog(t *testing.T, s testCluster) {
	unread, stderr, err := os.Pipe()
	require.NoError(t, err)
	defer unread.Close()
	s.stderr = stderr
	namespace, a := s.oneServer(t), s.startReady(t, nil, "--log-level=debug")
	require.NoError(t, stderr.Close())
	lobby := s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker))
	dropped := func() int {
		_, page, err := fetch(http.DefaultClient, http.MethodGet, "http://"+ports.Addr(a.healthPort)+"/metrics", "")
		require.NoError(t, err)
		count, err := strconv.Atoi(regexp.MustCompile(`(?m)^billet_log_lines_dropped_total (\d+)`).FindStringSubmatch(page)[1])
		require.NoError(t, err)
		return count
	}

	sent := 0
	for ; sent%200 != 0 || dropped() == 0; sent++ {
		require.Less(t, sent, 10_000)
		_, err := a.allocate(lobby, `{"namespace":"`+strings.Repeat(`\u0001`, 80)+`"}`) // refused at once, in a long line
		require.ErrorContains(t, err, "status 400")
	}
	_, err = a.allocate(lobby, joining(namespace))
	require.NoError(t, err)
	lost := dropped()

	require.NoError(t, a.cmd.Process.Signal(syscall.SIGTERM))
	log, err := io.ReadAll(unread)
	require.NoError(t, err)
	require.NoError(t, a.cmd.Wait())
	require.Equal(t, sent+1, strings.Count(string(log), allocationLine)+lost)
	require.Equal(t, sent+1, strings.Count(string(log), `"msg":"call ended"`))
	require.Equal(t, 1, strings.Count(string(log), logging.DroppedMessage))
}

func testNoAllocationLog(t *testing.T, s testCluster) {
	namespace, a := s.oneServer(t), s.startReady(t, []string{"LOG_ALLOCATIONS=false"})
	_, err := a.allocate(s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker)), joining(namespace))
	require.NoError(t, err)
	require.NoError(t, a.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, a.cmd.Wait())
	require.Contains(t, a.logged(), `"msg":"stopping"`)
	require.NotContains(t, a.logged(), allocationLine)
}
