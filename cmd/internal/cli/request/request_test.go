package request_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cmd/internal/cli/request"
	"github.com/billet-project/billet/internal/strictjson"
)

func TestBuild(t *testing.T) {
	got, err := request.Flags{
		Fleet: " Game ", Selector: "map!=ice, mode=a, mode=b", Players: []string{"eu = 20 MS, us=109.2"},
		MaxLatency: 79500 * time.Microsecond, Annotations: []string{"note=a=b,c"},
	}.Build()
	require.NoError(t, err)
	require.JSONEq(t, `{
		"allocation": {
			"multiClusterSetting": {"enabled": true},
			"metadata": {"annotations": {"note": "a=b,c"}},
			"gameServerSelectors": [{
				"matchLabels": {"agones.dev/fleet": "game", "mode": "a"},
				"matchExpressions": [{"key": "map", "operator": "NotIn", "values": ["ice"]}, {"key": "mode", "values": ["b"]}]
			}]
		},
		"players": [{"latencyMs": {"eu": 20, "us": 110}}],
		"latencyCaps": [{"maxMs": 80}]
	}`, protojson.Format(got))

	for want, flags := range map[string]request.Flags{
		"compares numbers": {Selector: "level>3"},
		"as for kubectl":   {PolicySelector: "a b"},
		"given twice":      {Players: []string{"eu=1,eu=2"}},
		"not NAME=VALUE":   {Labels: []string{"duel"}},
		"use 1ms to 1m":    {MaxLatency: -time.Second},
	} {
		_, err := flags.Build()
		require.ErrorContains(t, err, want)
	}
}

func TestAFileMeansWhatTheRouteTakesItFor(t *testing.T) {
	for _, body := range []string{
		`{"allocation": {"gameServerSelectors": [{"matchLabels": {"agones.dev\/fleet": "a"}}]}, "key": "\ud83c\udfae"}`,
		`{"allocation": {"selectors": {"matchLabels": {"v": 2, "ranked": true}}}, "key": 4711, "players": [{"latencyMs": {"eu": 23.4}}]}`,
		`{"Allocation": {"game_server_selectors": [{"gameServerState": "Allocated", "players": null}]}, "wait": "500ms"}`,
		`{"allocation": {"multiClusterSetting": {"enabled": "True"}, "scheduling": ""}, "regionOrder": ["no", "010"]}`,
		`{"allocation": {"counters": {"a": {"amount": "010", "capacity": 9007199254740993.0}, "b": {"amount": 1.000, "capacity": 1e3}}}}`,
	} {
		want := &billetv1.AllocateRequest{}
		require.NoError(t, strictjson.Decode([]byte(body), "", want))
		got, err := request.Parse([]byte(body))
		require.NoError(t, err)
		require.True(t, proto.Equal(want, got), "%s\nwas read as %v", body, got)
	}
}

func TestParse(t *testing.T) {
	for _, text := range []string{`{"namespace": "games"}`, "---\nallocation: {namespace: games}\n---\n"} {
		got, err := request.Parse([]byte(text))
		require.NoError(t, err)
		require.Equal(t, "games", got.GetAllocation().GetNamespace())
	}
	for text, want := range map[string]string{
		"":                                             "holds 0 requests",
		"namespace: a\n---\nnamespace: b":              "holds 2 requests",
		"namespace: a\nnamespace: b":                   "line 2: namespace is given twice",
		"selector: []":                                 `unknown field "selector"`,
		"metadata: {labels: {v: 2.0}}":                 `got 2; it must be text`,
		"metadata: {labels: {v: 0x10}}":                `got 16; it must be text`,
		"allocation: {}\nregionOrder: [no]":            `line 2: regionOrder[0]: got false; it must be text`,
		"metadata: {labels: {v: 1.10}}":                `line 1: metadata.labels["v"]: got 1.10; it must be text`,
		"kind: GameServerAllocation":                   "kubectl create",
		"counters:\n  p:\n    amount: 010":             "line 3: counters.p.amount: YAML can read 010 as octal",
		"namespace: a\nmetadata:\n  lables:\n    a: b": `line 3: metadata: unknown field "lables"; did you mean "labels"?`,
		"[1]":         "not an object",
		"allocation:": "allocation is null",
	} {
		_, err := request.Parse([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestANamedServerMayBeInEitherState(t *testing.T) {
	got, err := request.Flags{Fleet: "arena", Server: "arena-1"}.Build()
	require.NoError(t, err)
	var states []string
	for _, selector := range got.GetAllocation().GetGameServerSelectors() {
		states = append(states, selector.GetGameServerState().String())
		require.Equal(t, map[string]string{"agones.dev/fleet": "arena"}, selector.GetMatchLabels())
	}
	require.Equal(t, []string{"ALLOCATED", "READY"}, states)
}
