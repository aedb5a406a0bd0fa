//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// The page is open on the first replica, and the requests enter through the second.
func TestRegionTraffic(t *testing.T) {
	w := startWorld(t, 2)
	second := w.Regions[0].Allocators[1]
	conn := sandboxtest.Dial(t, w.Federation, second.Addr)
	allocate := func(client billetv1.AllocatorClient, key, namespace string) error {
		request := &billetv1.AllocateRequest{Allocation: sandbox.Request(), Key: key}
		request.Allocation.Namespace = namespace
		_, err := client.Allocate(t.Context(), request)
		return err
	}
	other := billetv1.NewAllocatorClient(conn)

	require.Error(t, allocate(w.billet, "", "deflt"))
	p := openTab(t, w.browser, w.address, desktop, "dark")
	p.await(".overview.ok", "1 region healthy")
	assert.Equal(t, sandbox.Namespace, evaluate[string](p, `document.getElementById("namespace").value`), "a stray request decides nothing")
	p.await("#notices", "other namespaces: deflt (1 of 1)")
	p.await("#traffic-note", "all 2 allocator replicas")

	require.NoError(t, allocate(w.billet, "", sandbox.Namespace))
	for i := range 5 {
		require.NoError(t, allocate(other, fmt.Sprint("match-", i), sandbox.Namespace))
	}
	p.await("#outcomes", "Allocated\n6")
	p.await("#flows", "6 requests", "Where wanted\n100%")

	p.do(chromedp.Click("#pause"))
	p.await(".overview.warn", "Paused", "1 region healthy")
	assert.True(t, evaluate[bool](p, `getComputedStyle(document.querySelector(".region.ok .pill")).color ===
		getComputedStyle(document.querySelector(".quiet")).color`), "nothing is green")
	p.do(chromedp.Click("#pause"))

	const markup = `<img src=/x id=injected>`
	for range 7 {
		w.postRefused(t, second.Addr, `{"allocation": {"`+markup+`": 1, "namespace": "default"}}`)
	}
	p.await(".overview.bad", "7 of ", "requests went unserved in the last minute", "unknown field")
	p.await(".refusals", "7", `allocation: unknown field "`+markup+`"`)
	p.await("#recent li", "Invalid request", markup, "over REST", "replica 127.0.0.1:")
	assert.Zero(t, evaluate[int](p, `document.querySelectorAll("#injected").length`))

	err := conn.Invoke(t.Context(), "/billet.replica.v1.Siblings/Ask", wrapperspb.Bytes([]byte("{}")), new(wrapperspb.BytesValue))
	assert.Equal(t, codes.Unimplemented, status.Code(err), "a matchmaker cannot ask what a replica can")

	second.Freeze()
	p.await("#notices", "The traffic of replica 127.0.0.1:", "is missing")
	p.await("#traffic-note", "1 of 2 allocator replicas")
	p.await("#outcomes", "Allocated\n1\n")
	second.Thaw()
	p.await("#outcomes", "Allocated\n6")
	for scheme, width := range map[string]int64{"light": phone, "dark": desktop} {
		p := openTab(t, w.browser, w.address, width, scheme)
		p.await(".refusals", markup)
		p.capture(fmt.Sprintf("%srefused-%d.png", shots, width))
		p.requireFits()
		assert.Empty(t, evaluate[[]string](p, faintText))
	}

	require.NoError(t, second.Stop())
	p.await("#notices", "it left or was lost")
	require.NoError(t, second.Replace(t.Context(), sandboxtest.Programs(t).Billet, "--console-port=0"))
	p.await("#notices", "it has its console off")
	p.await("#overview", "The traffic of 1 replica is missing")
}

// postRefused sends a matchmaker's request over REST, and expects it to be refused.
func (w world) postRefused(t *testing.T, addr, body string) {
	transport := &http.Transport{TLSClientConfig: w.MatchmakerTLS.Clone()}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+addr+"/v1/allocate", strings.NewReader(body))
	require.NoError(t, err)
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusBadRequest, response.StatusCode)
}
