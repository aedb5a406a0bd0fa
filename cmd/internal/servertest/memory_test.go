package allocator_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// peakMegabytes is the most memory that the process has had resident.
func (a *allocator) peakMegabytes() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.cmd.Process.Pid))
	require.NoError(a.t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(a.t, err)
	return kibibytes << 10 / 1e6
}

func testMemoryUnderHugeRequests(t *testing.T, s testCluster) {
	build, _ := debug.ReadBuildInfo()
	if runtime.GOOS != "linux" || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("NOT CHECKED: the allocator's memory is read from Linux's /proc, and the race detector multiplies it")
	}
	namespace, a := s.oneServer(t), s.startReady(t, nil)
	web := s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker))
	t.Logf("idle: %d MB", a.peakMegabytes())
	atOnce := func(what string, calls int, call func()) {
		var all sync.WaitGroup
		for range calls {
			all.Go(call)
		}
		all.Wait()
		t.Logf("after %d of %s: %d MB", calls, what, a.peakMegabytes())
		require.Less(t, a.peakMegabytes(), 150, what)
	}

	for _, protocols := range [][]string{{"h2"}, {"h2", certs.OnlyGRPC}} {
		config := web.Transport.(*http.Transport).TLSClientConfig
		config = &tls.Config{RootCAs: config.RootCAs, Certificates: config.Certificates, NextProtos: protocols}
		conn, err := grpc.NewClient("passthrough:///"+ports.Addr(a.port), grpc.WithTransportCredentials(credentials.NewTLS(config)))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		emptySelectors := func(size int, options ...grpc.CallOption) func() {
			request := &emptypb.Empty{}
			request.ProtoReflect().SetUnknown(bytes.Repeat([]byte{8<<3 | 2, 0}, size/2))
			return func() {
				err := conn.Invoke(t.Context(), allocation.AllocationService_Allocate_FullMethodName, request, &emptypb.Empty{}, options...)
				assert.Contains(t, []billetv1.Failure_Reason{billetv1.Failure_INVALID_REQUEST, billetv1.Failure_OVERLOADED},
					billetv1.FailureOf(err).GetReason(), "%v", err)
			}
		}
		atOnce("3.8 MB", 4, emptySelectors(3_800_000))
		atOnce("1 MB", 200, emptySelectors(1_000_000))
		atOnce("1 MB, compressed", 50, emptySelectors(1_000_000, grpc.UseCompressor("gzip")))
	}
	body := `{"selectors":[` + strings.Repeat("{},", 340_000) + `{}]}`
	atOnce("1 MB of JSON", 100, func() {
		_, err := a.allocate(web, body)
		assert.ErrorContains(t, err, "status ")
	})
	_, err := a.allocate(web, `{"namespace":"`+namespace+`"}`)
	require.NoError(t, err)
}
