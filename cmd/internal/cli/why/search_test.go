package why

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/logging"
)

const traceID = "0af7651916cd43dd8448eb211c80319c"

func served(key string, second int) allocationlog.Line {
	return allocationlog.Line{
		Started: time.Date(2026, 3, 1, 12, 0, second, 0, time.UTC), DurationMS: 12.5, API: allocationlog.Billet, Caller: `the "lobby", \o/`,
		Namespace: "games", KeyDigest: keys.Digest("games", key).String(), Result: "OK", Cluster: "us", Server: "for-" + key,
		Plan:       []allocationlog.Placement{{Place: 1, Cluster: "eu", Reason: "priority 1"}, {Place: 2, Cluster: "us", Reason: "priority 2"}},
		PassedOver: []allocationlog.PassedOver{{Cluster: "eu", Reason: "full\x1b[2J"}},
		Attempts:   []allocationlog.Attempt{{Cluster: "eu", Outcome: "FULL", TookMS: 2}, {Cluster: "us", Outcome: "ALLOCATED", TookMS: 10}},
	}
}

func written(line allocationlog.Line) string {
	var plan allocationlog.Plan
	plan.Set(line.Plan, 0)
	return string(line.Append(nil, &plan))
}

func searched(t *testing.T, query Query, log string) *Search {
	search := &Search{Query: query}
	require.NoError(t, search.Read("log", strings.NewReader(log)))
	return search
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func quoted(text string) string { return string(must(json.Marshal(text))) }
func docker(line string) string {
	return `{"log":` + quoted(line) + `,"stream":"stderr","time":"2026-03-01T12:00:00Z"}` + "\n"
}

// parsed is as a store gives a line back: sorted, indented, and with its own fields in place of some.
func parsed(line string) string {
	var fields map[string]any
	must(0, json.Unmarshal([]byte(line), &fields))
	delete(fields, "time")
	delete(fields, "msg")
	fields["kubernetes"] = map[string]string{"namespace": "billet-system"}
	return string(must(json.MarshalIndent(fields, "  ", "  ")))
}

func row(cell string) string {
	var text bytes.Buffer
	must(0, csv.NewWriter(&text).WriteAll([][]string{{"2026-03-01", cell, "allocator"}}))
	return text.String()
}

func TestEveryExportIsRead(t *testing.T) {
	first, retry := served("match-1", 1), served("match-1", 3)
	retry.Replayed, retry.TraceID = true, traceID
	for name, wrap := range map[string]func(string) string{
		"plain":    func(l string) string { return l },
		"CRLF":     func(l string) string { return strings.ReplaceAll(l, "\n", "\r\n") },
		"kubectl":  func(l string) string { return "[pod/billet-allocator-1/allocator] 2026-03-01T12:00:00.1Z " + l },
		"CRI":      func(l string) string { return "2026-03-01T12:00:00.1Z stderr F " + l },
		"logcli":   func(l string) string { return `2026-03-01T12:00:00Z {app="billet"} ` + l },
		"Docker":   docker,
		"an array": func(l string) string { return strings.TrimSpace(l) + "," },
		"Loki": func(l string) string {
			return `{"stream":{"namespace":"billet-system"},"values":[["1",` + quoted(l) + `]]},`
		},
		"Elasticsearch": func(l string) string { return `{"_source":{"log":` + quoted(l) + "," + parsed(l)[1:] + "}," },
		"CloudWatch":    func(l string) string { return `{"timestamp": 1, "message": ` + quoted(docker(l)) + "},\n" },
		"Cloud Logging": func(l string) string {
			return "{\n  \"jsonPayload\": " + parsed(l) + ",\n  \"severity\": \"INFO\"\n},\n"
		},
		"hex quotes":     func(l string) string { return strings.ReplaceAll(quoted(l), `\"`, `\u0022`) + "\n" },
		"CSV":            row,
		"CSV of Docker":  func(l string) string { return row(docker(l)) },
		"CSV of objects": func(l string) string { return row(parsed(l)) },
		"retyped fields": strings.NewReplacer(
			`"place":1`, `"place":1.0`, `"place":2`, `"place":"2"`, `12.500`, `"12.5"`, `true`, `"true"`, `01T12`, `01 12`, `Z"`, ` UTC"`).Replace,
		"quoted objects": func(l string) string { return quoted(parsed(l)) },
	} {
		t.Run(name, func(t *testing.T) {
			log := wrap(written(retry)) + wrap(`{"msg":"a warning","trace_id":"`+traceID+`"}`+"\n") + wrap(written(served("match-2", 2))) +
				wrap(written(first))
			utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log))
			both := []Found{{first, "log"}, {retry, "log"}}
			for _, text := range []string{log, "\ufeff" + log, utf16} {
				require.Equal(t, both, searched(t, Query{Key: "match-1"}, text).Report().Allocations)
			}
			require.Equal(t, both, searched(t, Query{Server: "for-match-1"}, log).Report().Allocations)
			require.Equal(t, both[1:], searched(t, Query{TraceID: traceID}, log).Report().Allocations)
		})
	}
}

func TestALineIsFoundAcrossEveryBoundary(t *testing.T) {
	line := written(served("match-1", 1))
	for _, boundary := range []int{reach + stride, 2*reach + stride, reach + 2*stride} {
		for _, before := range []int{0, strings.Index(line, "games"), strings.Index(line, "_digest"), len(line)} {
			for _, after := range []int{0, 2 * reach} {
				log := strings.Repeat("x", boundary-before) + line + strings.Repeat("x", after)
				require.Len(t, searched(t, Query{Key: "match-1"}, log).Report().Allocations, 1, "%d before %d", before, boundary)
			}
		}
	}
}

func TestOnlyTheLatestAreKept(t *testing.T) {
	var log strings.Builder
	for second := 2*MaxFound + 10; second > 0; second-- {
		log.WriteString(written(served("match-1", second)))
	}
	report := searched(t, Query{Key: "match-1"}, log.String()).Report()
	require.True(t, report.Truncated)
	require.Len(t, report.Allocations, MaxFound)
	require.Equal(t, served("match-1", MaxFound+11), report.Allocations[0].Line)
}

func TestACallerCannotForgeALine(t *testing.T) {
	var out bytes.Buffer
	queue := logging.NewQueue(&out)
	forged := `{"started":"2026-03-01T12:00:00Z","api":"billet","result":"OK","server":"forged"}`
	must(logging.NewTo(queue, "info")).Warn("a peer refused", "message", forged)
	queue.Flush(time.Minute)
	carrier := served("match-1", 1)
	carrier.Error = "\"}\n" + forged
	require.Len(t, searched(t, Query{Server: "forged"}, quoted(forged)).Report().Allocations, 1)
	require.Empty(t, searched(t, Query{Server: "forged"}, out.String()+written(carrier)).Report().Allocations)
}

func TestACutConnectionIsNotTheEndOfTheLog(t *testing.T) {
	require.ErrorIs(t, (&Search{Query: Query{Key: "k"}}).Read("log", iotest.ErrReader(io.ErrUnexpectedEOF)), io.ErrUnexpectedEOF)
}

func TestNothingFoundSaysWhy(t *testing.T) {
	line, other := written(served("match-1", 1)), written(served("match-2", 1))
	for want, search := range map[string]*Search{
		`one in namespace "games"`:        searched(t, Query{Key: "match-1", Namespace: "default"}, line),
		"one at 2026-03-01 12:00:01":      searched(t, Query{Key: "match-1", Since: served("", 2).Started}, line),
		"cut short":                       searched(t, Query{Key: "match-1"}, other+line[:len(line)-20]),
		"unpack it first":                 searched(t, Query{Key: "match-1"}, "\x1f\x8b\x08\x00"),
		"--log-allocations=false":         searched(t, Query{Key: "match-1"}, `{"msg":"serving"}`),
		"dropped some lines":              searched(t, Query{Key: "match-1"}, other+logging.DroppedMessage),
		"region that the request entered": searched(t, Query{Server: "absent"}, line),
		served("match-1", 1).KeyDigest:    searched(t, Query{Key: "match-1", Namespace: "games"}, other),
	} {
		require.Empty(t, search.Report().Allocations)
		require.ErrorContains(t, search.NotFound(), want)
	}
}

func TestTell(t *testing.T) {
	failed := allocationlog.Line{
		Started: served("", 0).Started, DurationMS: 2004, API: allocationlog.Agones, Namespace: "games", TraceID: traceID,
		Result: "CLUSTERS_UNAVAILABLE", Error: "eu gave no answer", MayHaveAllocated: true,
	}
	var page display.Page
	Report{Allocations: []Found{{failed, "eu/pod-1"}, {served("m", 1), "eu/pod-2"}}, Unread: []string{"context us: refused"}}.Tell(&page)
	require.Equal(t, `Request 1 of 2
At 2026-03-01 12:00:00.000 UTC, a caller with no name asked for a server in namespace games, through the Agones API.
It failed after 2s with CLUSTERS_UNAVAILABLE: eu gave no answer
A server may have been claimed even so.

  Trace: `+traceID+`
  Found in: eu/pod-1

Request 2 of 2
At 2026-03-01 12:00:01.000 UTC, the "lobby", \o/ asked for a server in namespace games, through Billet's API.
It got for-m in us after 12.5ms. That cluster was number 2 in the plan, and none before it gave a server.
Passed over eu: full\x1b[2J

  PLAN   CLUSTER   WHY
  1      eu        priority 1
  2      us        priority 2

  TRY   CLUSTER   TOOK   WHAT HAPPENED
  1     eu        2ms    had no matching server
  2     us        10ms   gave a server

  Found in: eu/pod-2

There may have been more requests:
  context us: refused
`, page.String())
}

func FuzzRead(f *testing.F) {
	line := written(served("match-1", 1))
	for _, seed := range []string{line, row(docker(line)), `{\"server":"for-match-1`, `{""server":"for-match-1\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, log string) {
		for _, found := range searched(t, Query{Server: "for-match-1"}, log).Report().Allocations {
			require.Equal(t, "for-match-1", found.Server)
		}
		// No noise around a line hides it. The log's first bytes say how it is encoded.
		among := "start\n" + log + "\n" + written(served("sought-among-noise", 2)) + "\n" + log
		require.NotEmpty(t, searched(t, Query{Server: "for-sought-among-noise"}, among).Report().Allocations)
	})
}

func TestTellOfAJoinAndANamedServer(t *testing.T) {
	named, joined := served("m", 1), served("m", 1)
	named.Named = true
	var plan allocationlog.Plan
	plan.Set(joined.Plan, 0)
	plan.SetJoined()
	for want, line := range map[string]string{
		"because it named that server":               written(named),
		"It joined the running match on for-m in us": string(joined.Append(nil, &plan)),
	} {
		var page display.Page
		searched(t, Query{Key: "m"}, line).Report().Tell(&page)
		require.Contains(t, page.String(), want)
	}
}
