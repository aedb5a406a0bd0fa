package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway"
)

func aggregated(g *testGateway) {
	g.options.Aggregated = &gateway.Aggregated{Listener: g.listen(), ProxyCAs: g.options.ClientCAs, ProxyNames: func() []string { return nil }}
}

// create posts a GameServerAllocation as the API server would.
func (c caller) create(format, body string) restReply {
	c.url = "https://" + c.options.Aggregated.Listener.Addr().String()
	return c.post("/apis/allocation.agones.dev/v1/namespaces/games/gameserverallocations", body, "Content-Type", "application/"+format)
}

func (c caller) requireReceived(t *testing.T, reply restReply, want string) {
	t.Helper()
	require.Less(t, reply.code, http.StatusMultipleChoices, reply.body)
	require.JSONEq(t, want, protojson.Format(c.back.lastRequest()))
}

func TestEveryRouteReadsEitherAPIsWords(t *testing.T) {
	t.Parallel()
	c := open(t, http1, aggregated).matchmaker()
	const want = `{"allocation":{"namespace":"games","scheduling":"Distributed","multiClusterSetting":{"enabled":true,"policySelector":{}},
		"gameServerSelectors":[{"gameServerState":"ALLOCATED"},{"matchLabels":{"a":"b"}}],"metadata":{"labels":{"c":"d"}},
		"counters":{"p":{"action":"Increment","amount":"5"}}},"policyExpressions":[{"key":"tier","operator":"Exists"}]}`
	const first, last = `{"gameServerState":"allocated"}`, `{"match_labels":{"a":"b"}}`
	for _, words := range []string{
		`"selectors":[` + first + `,` + last + `],"metadata":{"labels":{"c":"d"}}`,
		`"game_server_selectors":[` + first + `,` + last + `],"meta_patch":{"labels":{"c":"d"}}`,
		`"preferred":[` + first + `],"required":` + last + `,"metaPatch":{"labels":{"c":"d"}},"metadata":null`,
		`"preferredGameServerSelectors":[` + first + `],"requiredGameServerSelector":` + last + `,"Metadata":{"labels":{"c":"d"}}`,
	} {
		spec := `{"namespace":"games",` + words + `,"scheduling":"distributed","counters":{"p":{"action":"INCREMENT","amount":5.0}},` +
			`"multiClusterSetting":{"enabled":"true","policySelector":{"matchExpressions":[{"key":"tier","operator":"exists"}]}}}`
		c.requireReceived(t, c.post("/gameServerAllocation", spec), want)
		c.requireReceived(t, c.post("/v1/allocate", `{"allocation":`+spec+`}`), want)
		c.requireReceived(t, c.post("/v1/explain", `{"allocation":`+spec+`}`), want)
		c.requireReceived(t, c.create("json", `{"api_version":"allocation.agones.dev/v1","Kind":"gameserverallocation","Spec":`+spec+`}`), want)
		c.requireReceived(t, c.create("yaml", "metadata: {generate_name: a-, creationTimestamp: null}\nspec: "+spec), want)
	}
	c.requireReceived(t, c.post("/v1/allocate",
		`{"allocation":{"namespace":"games","multiClusterSetting":{"enabled":true}},"players":[{"latencyMs":{"eu":23.4}}]}`),
		`{"allocation":{"namespace":"games","multiClusterSetting":{"enabled":true}},"players":[{"latencyMs":{"eu":24}}]}`)
	reply := c.post("/gameserverallocation", `{"namespace":"games","multiClusterSetting":{"enabled":true,"policySelector":`+
		`{"matchExpressions":[{"key":"tier","operator":"In"}]}}}`)
	requireFailure(t, reply.err(), codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST,
		"multiClusterSetting.policySelector.matchExpressions[0].values: is empty")
}

func TestAggregatedRouteRefusesWhatItCouldMisreadOrCannotHold(t *testing.T) {
	t.Parallel()
	c := open(t, http1, aggregated).matchmaker()
	aliases := "a: &a [" + strings.Repeat("x,", 200) + "]\nb: &b [" + strings.Repeat("*a,", 200) + "]\nc: [" + strings.Repeat("*b,", 20) + "]"
	for _, tc := range []struct{ format, body, want string }{
		{"yaml", "spec:\n  counters: {p: {action: Increment, amount: 010}}", "line 2: spec.counters.p.amount: YAML can read 010 as octal"},
		{"yaml", "spec: {selectors: [{matchLabels: {v: 2.0}}]}", "it must be text"},
		{"yaml", "metadata: {annotations: {billet.dev/idempotency-key: 4711}}", "metadata.annotations: has a number where text belongs"},
		{"yaml", "spec: {}\n---\nspec: {}", "holds 2 YAML documents"},
		{"yaml", "spec: {selectors: [" + strings.Repeat("{},", 300_000) + "]}", "has too many values"},
		{"yaml", "", "holds 0 YAML documents"},
		{"yaml", aliases, "with its aliases written out, the file is over 1 MiB"},
		{"json", `{"spec":{"selectors":[` + strings.Repeat("{},", 300_000) + `{}]}}`, "spec.selectors: has more items than the limit of 100"},
		{"json", `{"metadata":{"ownerReferences":[` + strings.Repeat("{},", 300_000) + `{}]}}`, "has too many values"},
		{"json", `{"spec":{"selectors":[{}],"gameServerSelectors":[{},{}]}}`, "spec.gameServerSelectors: is another name for selectors"},
		{"json", `{"spec":{},"Spec":{"scheduling":1}}`, "spec: given twice"},
		{"json", `{"spec":{"namespace":"other"}}`, "spec.namespace: is"},
		{"json", `{"spce":{}}`, "unknown field"},
		{"json", `{"kind":"Fleet"}`, "it must be GameServerAllocation"},
		{"json", `{"spec":`, "not a GameServerAllocation"},
		{"json", `[]`, "is not an object"},
	} {
		reply := c.create(tc.format, tc.body)
		assert.Equal(t, http.StatusUnprocessableEntity, reply.code, tc.want)
		assert.Contains(t, reply.body, tc.want)
	}
	assert.Zero(t, c.back.calls.Load())
}

func TestAggregatedRouteInvitesARetryOnlyIfNothingWasClaimed(t *testing.T) {
	t.Parallel()
	for _, mayHaveAllocated := range []bool{false, true} {
		busy := &billetv1.Failure{
			Reason: billetv1.Failure_OVERLOADED, RetryAfter: durationpb.New(1500 * time.Millisecond), MayHaveAllocated: mayHaveAllocated,
		}
		reply := open(t, http1, aggregated, failing(codes.Unavailable, busy)).matchmaker().create("json", "{}")
		assert.Equal(t, http.StatusServiceUnavailable, reply.code)
		assert.Equal(t, !mayHaveAllocated, reply.header.Get("Retry-After") == "2")
		assert.Equal(t, !mayHaveAllocated, strings.Contains(reply.body, `"retryAfterSeconds":2`))
	}
}

func TestAggregatedRouteSendsTheWarningsOfAnUnallocatedAnswer(t *testing.T) {
	t.Parallel()
	full := &billetv1.Failure{Reason: billetv1.Failure_NO_SERVER, Warnings: []string{`no such Fleet "arnea"`}}
	reply := open(t, http1, aggregated, failing(codes.ResourceExhausted, full)).matchmaker().create("json", "{}")
	assert.Contains(t, reply.body, "UnAllocated")
	assert.Equal(t, `299 - "no such Fleet \"arnea\""`, reply.header.Get("Warning"))
}
