package request

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// build makes a request from the members of its allocation and its own.
func build(t *testing.T, allocationMembers, members string) *billetv1.AllocateRequest {
	t.Helper()
	join := func(first, rest string) string { return "{" + strings.TrimSuffix(first+","+rest, ",") + "}" }
	r := &billetv1.AllocateRequest{}
	require.NoError(t, protojson.Unmarshal([]byte(join(`"allocation":`+join(`"namespace":"games"`, allocationMembers), members)), r))
	return r
}

func repeat(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestCanonicalForm(t *testing.T) {
	const a, b = `{"matchLabels":{"f":"a"}}`, `{"matchLabels":{"f":"b"}}`
	for name, tc := range map[string]struct{ given, want string }{
		"no selector stays none": {``, ``},
		"preferred, then required": {
			`"requiredGameServerSelector":` + b + `,"preferredGameServerSelectors":[` + a + `]`,
			`"gameServerSelectors":[` + a + `,` + b + `]`,
		},
		"preferred alone falls back": {`"preferredGameServerSelectors":[` + a + `]`, `"gameServerSelectors":[` + a + `,{}]`},
		"the current list wins": {
			`"gameServerSelectors":[` + a + `],"requiredGameServerSelector":` + b,
			`"gameServerSelectors":[` + a + `]`,
		},
		"metaPatch stands in":      {`"metaPatch":{"labels":{"a":"b"}}`, `"metadata":{"labels":{"a":"b"}}`},
		"even empty metadata wins": {`"metaPatch":{"labels":{"a":"b"}},"metadata":{}`, ``},
		"action words": {
			`"counters":{" p":{"action":" deCREMENT","amount":0},"q":{"action":"","capacity":1}}`,
			`"counters":{"p":{"action":"Decrement","amount":0},"q":{"capacity":1}}`,
		},
		"labels lose stray spaces": {`"gameServerSelectors":[{"matchLabels":{" f ":"a "}}]`, `"gameServerSelectors":[` + a + `]`},
		"free text is left as written": {
			`"metadata":{"annotations":{"Note":" x "}},"lists":{"l":{"addValues":[" y"]}}`,
			`"metadata":{"annotations":{"Note":" x "}},"lists":{"l":{"addValues":[" y"]}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := build(t, tc.given, `"wait":"0s","key":" k "`)
			require.NoError(t, Allocate(got, "", []string{"", "k"}))
			assert.JSONEq(t, protojson.Format(build(t, tc.want, `"key":"k"`)), protojson.Format(got))
		})
	}
}

func TestBadAllocations(t *testing.T) {
	selecting := func(members string) string { return `"gameServerSelectors":[{` + members + `}]` }
	for given, want := range map[string]string{
		`"scheduling":5`: `scheduling: 5 is not a known value`,
		`"multiClusterSetting":{"policySelector":{"matchLabels":{"a b":""}}}`: `multiClusterSetting.policySelector.matchLabels["a b"]: ` +
			`"a b" is not a Kubernetes key`,
		`"requiredGameServerSelector":{"matchLabels":{"a":"b c"}}`: `requiredGameServerSelector.matchLabels["a"]: ` +
			`"b c" is not a label value`,
		`"preferredGameServerSelectors":[{"gameServerState":2}]`:                  `preferredGameServerSelectors[0].gameServerState`,
		selecting(`"matchLabels":{"a":"1"," a":"2"}`):                             `given twice`,
		selecting(`"matchExpressions":[{"key":"a"}]`):                             `matchExpressions[0].values: is empty`,
		selecting(`"matchExpressions":[{"values":["a"]}]`):                        `matchExpressions[0].key`,
		selecting(`"matchExpressions":[{"key":"a","operator":4}]`):                `matchExpressions[0].operator`,
		selecting(`"matchExpressions":[{"key":"a","values":["b,c"]}]`):            `matchExpressions[0].values[0]`,
		selecting(`"matchExpressions":[{"key":"a","operator":2,"values":["b"]}]`): `must be empty with Exists`,
		selecting(`"counters":{"p":{"minCount":-1}}`):                             `counters["p"].minCount: is -1`,
		selecting(`"counters":{"p":{"minAvailable":3,"maxAvailable":2}}`):         `counters["p"].maxAvailable: is 2, below minAvailable of 3`,
		selecting(`"lists":{"l":{"maxAvailable":-1}}`):                            `lists["l"].maxAvailable: is -1`,
		selecting(`"lists":{" ":{}}`):                                             `lists[""]: is blank`,
		`"priorities":[{}]`:                                                       `priorities[0].key: is blank`,
		`"priorities":[{"key":"k","type":2}]`:                                     `priorities[0].type`,
		`"priorities":[{"key":"k","order":2}]`:                                    `priorities[0].order`,
		`"metadata":{"annotations":{"Billet.dev/claim":""}}`: `metadata.annotations["Billet.dev/claim"]: ` +
			`keys under billet.dev/ are Billet's own`,
		`"metadata":{"annotations":{" billet.dev/claim":""}}`: `Billet's own`,
		`"metaPatch":{"labels":{"billet.dev/x":""}}`:          `metaPatch.labels["billet.dev/x"]: keys under`,
		`"metadata":{"labels":{"a":"é"}}`:                     `is not a label value`,
		`"counters":{"p":{"action":"Incremnt","amount":1}}`: `counters["p"].action: "Incremnt" is not a known action; ` +
			`did you mean "Increment"?`,
		`"counters":{"p":{"action":"Increment"}}`:             `counters["p"].amount: is required`,
		`"counters":{"p":{"amount":1}}`:                       `counters["p"].action: is required`,
		`"counters":{"p":{"action":"Increment","amount":-1}}`: `counters["p"].amount: is -1`,
		`"counters":{"p":{"capacity":-1}}`:                    `counters["p"].capacity: is -1`,
		`"lists":{"l":{"capacity":-1}}`:                       `lists["l"].capacity: is -1`,
	} {
		assert.ErrorContains(t, Allocate(build(t, given, ""), "", nil), want)
	}
}

const anywhere, players = `"multiClusterSetting":{"enabled":true}`, `"players":[{"latencyMs":{"eu":20}}]`

func TestBadExtensions(t *testing.T) {
	for given, want := range map[string]string{
		`"key":" "`:                                            `key: is blank`,
		`"key":"a\nb"`:                                         `control character`,
		`"serverName":"a"`:                                     `serverName: needs cluster`,
		`"cluster":" "`:                                        `cluster: is blank`,
		`"cluster":"eu","serverName":" "`:                      `cannot be a server's name`,
		`"acknowledgeWithin":"0.01s"`:                          `acknowledgeWithin: is 10ms; use 100ms to 10m0s`,
		`"acknowledgeWithin":"-1s"`:                            `acknowledgeWithin: is -1s`,
		`"acknowledgeWithin":"601s"`:                           `acknowledgeWithin: is 10m1s`,
		`"wait":"-1s"`:                                         `wait: is -1s`,
		`"wait":"601s"`:                                        `wait: is 10m1s; use 0s to 10m0s`,
		`"confirmWithin":"5s"`:                                 `confirmWithin: needs a key`,
		`"confirmWithin":"86401s"`:                             `use 0s to 24h`,
		players + `,"regionOrder":["eu"]`:                      `regionOrder: cannot be used together with players`,
		`"regionOrder":["eu"," eu"]`:                           `regionOrder[1]: "eu" is listed twice`,
		`"players":[{"latencyMs":{"":1}}]`:                     `players[0].latencyMs[""]: is blank`,
		`"latencyCaps":[{"maxMs":50}]`:                         `latencyCaps: needs players`,
		`"policyExpressions":[{"key":"tier"}]`:                 `policyExpressions[0].values`,
		players + `,"latencyCaps":[{}]`:                        `latencyCaps[0].maxMs: is required`,
		players + `,"latencyCaps":[{"after":"1s","maxMs":50}]`: `latencyCaps[0].after: must be unset`,
		players + `,"latencyCaps":[{"maxMs":50},{"maxMs":60}]`: `latencyCaps[1].after: must be later`,
		players + `,"latencyCaps":[{"maxMs":50},{"after":"1s","maxMs":40}]`: `caps only loosen`,
	} {
		assert.ErrorContains(t, Allocate(build(t, anywhere, given), "allocation", nil), want)
	}
	assert.ErrorContains(t, Allocate(build(t, "", players), "allocation", nil), "allocation.multiClusterSetting.enabled: must be true")
	answered := build(t, `"metadata":{"annotations":{"agones.dev/sdk-acknowledged":"1"}}`, `"acknowledgeWithin":"1s"`)
	assert.ErrorContains(t, Allocate(answered, "allocation", nil), "leave it for the game to set")
	assert.ErrorContains(t, AwaitGame(&peerv1.AwaitGameRequest{}), "needs both claim and loading")
	assert.ErrorContains(t, Allocate(&billetv1.AllocateRequest{}, "allocation", nil), "allocation: is required")
	assert.ErrorContains(t, Key(&billetv1.KeyRequest{Namespace: "games"}, nil), "key: is required")
	assert.ErrorContains(t, Key(&billetv1.KeyRequest{Namespace: "games"}, []string{"a", "b"}), "send one key")
	assert.ErrorContains(t, Key(&billetv1.KeyRequest{Namespace: "games"}, []string{"caf\xe9"}), "damaged")
	assert.ErrorContains(t, Status(&billetv1.StatusRequest{}), "namespace: is required")
}

func TestLimitsAreExact(t *testing.T) {
	text := func(n int) string { return `"` + strings.Repeat("x", n) + `"` }
	for name, tc := range map[string]struct {
		most int
		own  bool
		of   func(n int) string
	}{
		"selectors":   {100, false, func(n int) string { return `"gameServerSelectors":[` + repeat(n, `{}`) + `]` }},
		"labels":      {256, false, func(n int) string { return `"metadata":{"labels":{` + repeat(n, `"k#":""`) + `}}` }},
		"annotations": {200 << 10, false, func(n int) string { return `"metadata":{"annotations":{"k":` + text(n-1) + `}}` }},
		"priorities":  {32, false, func(n int) string { return `"priorities":[` + repeat(n, `{"key":"k"}`) + `]` }},
		"list values": {1000, false, func(n int) string { return `"lists":{"l":{"addValues":[` + repeat(n, `"#"`) + `]}}` }},
		"list value":  {4096, false, func(n int) string { return `"lists":{"l":{"deleteValues":[` + text(n) + `]}}` }},
		"name":        {253, false, func(n int) string { return `"counters":{` + text(n) + `:{}}` }},
		"key":         {256, true, func(n int) string { return `"key":` + text(n) }},
		"players":     {1000, true, func(n int) string { return `"players":[` + repeat(n, `{}`) + `]` }},
		"regions":     {256, true, func(n int) string { return `"regionOrder":[` + repeat(n, `"r#"`) + `]` }},
		"caps":        {32, true, func(n int) string { return players + `,"latencyCaps":[` + repeat(n, `{"after":"#s","maxMs":9}`) + `]` }},
	} {
		check := func(n int) error {
			if tc.own {
				return Allocate(build(t, anywhere, tc.of(n)), "", nil)
			}
			return Allocate(build(t, tc.of(n), ""), "", nil)
		}
		assert.NoError(t, check(tc.most), name)
		assert.ErrorContains(t, check(tc.most+1), fmt.Sprint("the limit is ", tc.most), name)
	}
}

func TestSelectorsFirstTakesFewerSelectors(t *testing.T) {
	check := func(n int) error {
		return Allocate(build(t, `"gameServerSelectors":[`+repeat(n, `{}`)+`]`, `"selectorsFirst":true`), "", nil)
	}
	require.NoError(t, check(16))
	require.ErrorContains(t, check(17), "selectorsFirst: takes at most 16 selectors")
}

func TestUnknownConditionOnTheWireIsNotIgnored(t *testing.T) {
	check := func(wire ...byte) (*allocation.GameServerSelector, error) {
		selector := &allocation.GameServerSelector{}
		require.NoError(t, proto.Unmarshal(wire, selector))
		return selector, Check(&peerv1.CheckRequest{Namespace: "games", Selectors: []*allocation.GameServerSelector{selector}})
	}
	const playersTag, seventhTag = 3<<3 | 2, 7 << 3
	selector, err := check(playersTag, 0)
	require.NoError(t, err)
	assert.Zero(t, proto.Size(selector))
	_, err = check(playersTag, 2, 1<<3, 4)
	require.ErrorContains(t, err, "selectors[0].players: player tracking was removed")
	_, err = check(seventhTag, 1)
	require.ErrorContains(t, err, "selectors[0]: has field number 7")
}

func TestBadPeerRequests(t *testing.T) {
	id := bytes.Repeat([]byte{1}, 16)
	claim := func(change func(*peerv1.ClaimRequest)) error {
		r := &peerv1.ClaimRequest{Allocation: &allocation.AllocationRequest{Namespace: "games"}, Attempt: id}
		change(r)
		return Claim(r)
	}
	require.NoError(t, claim(func(r *peerv1.ClaimRequest) { r.Key, r.Request, r.Abandoned = id, id, [][]byte{id} }))
	require.NoError(t, Check(&peerv1.CheckRequest{Probe: true}))
	for want, err := range map[string]error{
		"allocation: is required":   claim(func(r *peerv1.ClaimRequest) { r.Allocation = nil }),
		"attempt: is 0 bytes":       claim(func(r *peerv1.ClaimRequest) { r.Attempt = nil }),
		"attempt: is all zeros":     claim(func(r *peerv1.ClaimRequest) { r.Attempt = make([]byte, 16) }),
		"request: is 0 bytes":       claim(func(r *peerv1.ClaimRequest) { r.Key = id }),
		"key: is 0 bytes":           claim(func(r *peerv1.ClaimRequest) { r.ReplayOnly = true }),
		"sender: is 254 bytes":      claim(func(r *peerv1.ClaimRequest) { r.Sender = strings.Repeat("s", 254) }),
		"abandoned[0]: is 1 bytes":  claim(func(r *peerv1.ClaimRequest) { r.Abandoned = [][]byte{{1}} }),
		"namespace: is required":    Check(&peerv1.CheckRequest{Key: id}),
		"use: 3 is not":             UseKey(&peerv1.UseKeyRequest{Namespace: "games", Key: id, Use: 3}),
		"items[0].attempt: is 0 by": TakeBack(&peerv1.TakeBackRequest{Namespace: "games", Items: []*peerv1.TakeBackRequest_Item{{}}}),
	} {
		assert.ErrorContains(t, err, want)
	}
}
