package gateway_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway"
)

func withConsole(g *testGateway) { g.options.Console = &gateway.Console{Listener: g.listen()} }

func (g *testGateway) askConsole(method, path, body string) string {
	request, err := http.NewRequest(method, "http://"+g.options.Console.Listener.Addr().String()+path, strings.NewReader(body))
	require.NoError(g.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(g.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(g.t, err)
	return response.Status + " " + string(text)
}

func TestConsoleShowsNoKeyOrMetadata(t *testing.T) {
	t.Parallel()
	const password = "hunter2-hunter2-hunter2"
	g := open(t, ownGRPC, withConsole, failing(codes.Unavailable, &billetv1.Failure{
		Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE,
		Attempts: []*billetv1.Attempt{
			{Cluster: "us", Message: "connection refused"},
			{Cluster: "asia", Message: "invalid value " + password[:15] + "…"},
		},
	}))
	request := anyServer()
	request.Metadata = &allocation.MetaPatch{Annotations: map[string]string{"password": password}}
	_, _, err := g.matchmaker().allocate(t.Context(), request, "idempotency-key", "key-one")
	require.Error(t, err)
	_, _, err = g.matchmaker().allocate(t.Context(), request, "idempotency-key", "key-one", "idempotency-key", "key-two")
	require.ErrorContains(t, err, "key-one")

	traffic := g.askConsole(http.MethodGet, "/api/traffic?namespace="+request.GetNamespace(), "")
	for _, shown := range []string{"CLUSTERS_UNAVAILABLE", "connection refused", "withheld", `"kind":"refused"`} {
		assert.Contains(t, traffic, shown)
	}
	assert.NotRegexp(t, "hunter2|password|key-one|key-two", traffic)
}

// refusalsIn counts by cause the refusals that a namespace's page shows.
func (g *testGateway) refusalsIn(namespace string) map[string]int {
	var traffic struct {
		Refusals []struct {
			Cause    string `json:"cause"`
			Requests int    `json:"requests"`
		} `json:"refusals"`
	}
	body := strings.TrimPrefix(g.askConsole(http.MethodGet, "/api/traffic?namespace="+namespace, ""), "200 OK ")
	require.NoError(g.t, json.Unmarshal([]byte(body), &traffic))
	assert.NotRegexp(g.t, "hunter2|password", body)
	counts := map[string]int{}
	for _, refusal := range traffic.Refusals {
		counts[refusal.Cause] = refusal.Requests
	}
	return counts
}

func TestConsoleCountsEachRefusalOnceWithItsCause(t *testing.T) {
	t.Parallel()
	const misspelt = `"gameServerSelectrs": [], "namespace": "games"`
	for name, tc := range map[string]struct {
		send       func(caller)
		cause      string
		everywhere bool
	}{
		"Agones REST": {send: func(c caller) { c.post("/gameserverallocation", `{`+misspelt+`}`) },
			cause: `^request: unknown field "gameServerSelectrs"; .*gameServerSelectors`},
		"Billet REST": {send: func(c caller) { c.post("/v1/allocate", `{"allocation": {`+misspelt+`}}`) },
			cause: `^allocation: unknown field`},
		"aggregated spec":   {send: func(c caller) { c.create("json", `{"spec": {"selectrs": []}}`) }, cause: `^spec: unknown field "selectrs"`},
		"aggregated object": {send: func(c caller) { c.create("yaml", `spce: {}`) }, cause: `unknown field "spce"`},
		"a value is left out": {send: func(c caller) {
			c.post("/gameserverallocation", `{"namespace": "games", "metadata": {"labels": {"password": "hunter2 hunter2"}}}`)
		}, cause: `^metadata.labels\[…\]: `},
		"no namespace": {send: func(c caller) { _, _ = c.billet().Allocate(c.t.Context(), &billetv1.AllocateRequest{}) },
			cause: "is required", everywhere: true},
		"gRPC with another message": {send: func(c caller) {
			wrong := wrapperspb.String("hunter2")
			_ = c.conn.Invoke(c.t.Context(), billetv1.Allocator_Allocate_FullMethodName, wrong, new(billetv1.AllocateResponse))
		}, cause: "is not valid protobuf", everywhere: true},
		"misspelt path": {send: func(c caller) { c.post("/v1/alocate", `{}`) }, cause: "POST to /v1/allocate", everywhere: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := open(t, sharedGRPC, withConsole, aggregated)
			c := g.matchmaker()
			tc.send(c)
			tc.send(c)
			c.post("/v1/explain", `{`+misspelt+`}`) // which asks for no server
			refusals := g.refusalsIn("games")
			require.Len(t, refusals, 1)
			for cause, requests := range refusals {
				assert.Regexp(t, tc.cause, cause)
				assert.Equal(t, 2, requests)
			}
			assert.Equal(t, tc.everywhere, len(g.refusalsIn("another")) > 0)
		})
	}
}

func TestConsoleValidatesAsTheAPIDoesAndCannotAllocate(t *testing.T) {
	t.Parallel()
	g := open(t, ownGRPC, withConsole)
	assert.Regexp(t, `^400 .*namespac.*namespace`, g.askConsole(http.MethodPost, "/api/explain", `{"allocation": {"namespac": "games"}}`))
	reply := g.askConsole(http.MethodPost, "/api/explain", `{"allocation": {"namespace": "games"}, "confirmWithin": "5s"}`)
	assert.Regexp(t, `^400 .*confirmWithin.*needs a key`, reply)
	assert.Regexp(t, `^400 .*cannot be a namespace`, g.askConsole(http.MethodGet, "/api/status?namespace=a_b", ""))
	for _, path := range []string{"/api/allocate", "/v1/allocate", "/v1/release", "/gameserverallocation"} {
		assert.Regexp(t, `^405 `, g.askConsole(http.MethodPost, path, `{}`))
	}
}

// everywhere claims to listen on every address.
type everywhere struct{ net.Listener }

func (everywhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestConsoleRefusesAPublicListener(t *testing.T) {
	_, err := gateway.New(nil, nil, gateway.Options{REST: everywhere{}, DisableTLS: true, Console: &gateway.Console{Listener: everywhere{}}})
	require.ErrorContains(t, err, "loopback")
}
