package request_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/billet-project/billet/cmd/internal/cli/request"
)

func TestBuild(t *testing.T) {
	got, err := request.Flags{
		Fleet: " Game ", Selector: "map!=ice, mode=a, mode=b", Players: []string{"eu = 20 MS, us=110"}, MaxLatency: 80 * time.Millisecond, Annotations: []string{"note=a=b,c"},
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

func TestParse(t *testing.T) {
	for _, text := range []string{`{"namespace": "games"}`, "---\nallocation: {namespace: games}\n---\n"} {
		got, err := request.Parse([]byte(text))
		require.NoError(t, err)
		require.Equal(t, "games", got.GetAllocation().GetNamespace())
	}
	for text, want := range map[string]string{
		"":                                "holds 0 requests",
		"namespace: a\n---\nnamespace: b": "holds 2 requests",
		"namespace: a\nnamespace: b":      "already set",
		"selectors: []":                   `unknown field "selectors"`,
		"metadata: {labels: {v: 1.10}}":   "invalid value for string",
		"kind: GameServerAllocation":      "kubectl create",
		"[1]":                             "not an object",
		"allocation:":                     "allocation is null",
	} {
		_, err := request.Parse([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}
