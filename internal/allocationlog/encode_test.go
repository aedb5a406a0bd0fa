package allocationlog

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func write(line Line) []byte {
	var plan Plan
	plan.Set(line.Plan, line.PlanOmitted)
	return line.Append(nil, &plan)
}

// Users' queries depend on these names.
func TestFormat(t *testing.T) {
	line := Line{
		Started: time.Date(2026, 3, 1, 12, 0, 0, 5e6, time.UTC), DurationMS: 12.05, API: Billet, Caller: "lobby", Namespace: "games",
		KeyDigest: "d", Result: "R", Error: "e", MayHaveAllocated: true, Cluster: "us", Server: "s", Replayed: true, TraceID: "t", SpanID: "p",
		Plan: []Placement{{Place: 1, Cluster: "us", Policy: "to-us", Region: "east", Reason: "r"}, {Cluster: "eu", Reason: "é"}}, PlanOmitted: 1,
		PassedOver: []PassedOver{{"eu", "x"}}, PassedOverOmitted: 2, Attempts: []Attempt{{"us", "FULL", 0.5, "m"}}, AttemptsOmitted: 3,
		Warnings: []string{`"w"`}, WarningsOmitted: 4,
	}
	require.Equal(t, `{"time":"2026-03-01T12:00:00.01705Z","level":"INFO","msg":"allocation","started":"2026-03-01T12:00:00.005Z",`+
		`"duration_ms":12.050,"api":"billet","caller":"lobby","namespace":"games","key_digest":"d","result":"R","error":"e",`+
		`"may_have_allocated":true,"cluster":"us","server":"s","replayed":true,"trace_id":"t","span_id":"p",`+
		`"plan":[{"place":1,"cluster":"us","policy":"to-us","region":"east","reason":"r"},{"cluster":"eu","reason":"\u00e9"}],"plan_omitted":1,`+
		`"passed_over":[{"cluster":"eu","reason":"x"}],"passed_over_omitted":2,`+
		`"attempts":[{"cluster":"us","outcome":"FULL","took_ms":0.500,"message":"m"}],"attempts_omitted":3,`+
		`"warnings":["\"w\""],"warnings_omitted":4}`+"\n", string(write(line)))
	var read Line
	require.NoError(t, json.Unmarshal(write(line), &read))
	require.Equal(t, line, read)
}

func TestAnyTextMakesOneBoundedLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part := string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + rapid.String().Draw(t, "text")
		text := strings.Repeat(part, rapid.IntRange(0, 60).Draw(t, "times"))
		n := rapid.IntRange(0, 300).Draw(t, "entries")
		written := write(Line{
			API: Kubernetes, Caller: text, Namespace: text, Error: text, Cluster: text, Server: text, Result: "CLUSTERS_UNAVAILABLE",
			KeyDigest: strings.Repeat("k", 22), TraceID: strings.Repeat("t", 32), SpanID: strings.Repeat("s", 16),
			Plan:       slices.Repeat([]Placement{{Place: 1, Cluster: text, Policy: text + "p", Region: text + "r", Reason: text}}, n),
			PassedOver: slices.Repeat([]PassedOver{{text, text}}, n), Warnings: slices.Repeat([]string{text}, n),
			Attempts: append(slices.Repeat([]Attempt{{Cluster: text, Message: text}}, n), Attempt{Cluster: "last"}),
		})
		require.Less(t, len(written), MaxSize)
		require.Regexp(t, `^[ -~]+\n$`, string(written))
		var read Line
		require.NoError(t, json.Unmarshal(written, &read))
		require.Equal(t, []int{n, n, n, n + 1}, []int{
			len(read.Plan) + read.PlanOmitted, len(read.PassedOver) + read.PassedOverOmitted,
			len(read.Warnings) + read.WarningsOmitted, len(read.Attempts) + read.AttemptsOmitted,
		})
		require.Equal(t, "last", read.Attempts[len(read.Attempts)-1].Cluster)
		want := strings.NewReplacer("{", "(", "}", ")").Replace(string([]rune(text)))
		require.True(t, read.Error == want || strings.HasPrefix(want, strings.TrimSuffix(read.Error, "...")) && len(text) > errorRoom/6)
	})
}
