package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestOnlyLoopbackNamesAreAnswered(t *testing.T) {
	empty := func(http.ResponseWriter, *http.Request) {}
	site := Console{Traffic: new(Traffic), Status: empty, Explain: empty}.Handler()
	answer := func(method, host, path, from string) *httptest.ResponseRecorder {
		request, recorder := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.Host = host
		request.Header.Set("Sec-Fetch-Site", from)
		site.ServeHTTP(recorder, request)
		assert.Contains(t, recorder.Header().Get("Content-Security-Policy"), "default-src 'none'")
		return recorder
	}
	for _, path := range []string{"/", "/main.js", "/api/traffic", "/api/status"} {
		for _, host := range []string{"localhost", "LocalHost:9000", "127.0.0.1:8452", "[::1]:8452"} {
			assert.Equal(t, http.StatusOK, answer(http.MethodGet, host, path, "").Code, host+path)
		}
		for _, host := range []string{"", "games.example", "localhost.games.example:8452", "127.0.0.1.games.example", "games.example:localhost"} {
			assert.Equal(t, http.StatusForbidden, answer(http.MethodGet, host, path, "").Code, host+path)
		}
		assert.Equal(t, http.StatusMethodNotAllowed, answer(http.MethodPost, "localhost", path, "").Code, path)
	}
	assert.Equal(t, http.StatusOK, answer(http.MethodPost, "localhost", "/api/explain", "same-origin").Code)
	assert.Equal(t, http.StatusForbidden, answer(http.MethodPost, "localhost", "/api/explain", "cross-site").Code)
}

func TestTroubleOutlastsHealthyTraffic(t *testing.T) {
	var traffic Traffic
	traffic.Record(Allocation{Ended: noon, Kind: Failed, Attempts: make([]*billetv1.Attempt, 64)})
	for i := range 1000 {
		traffic.Record(Allocation{Ended: noon, Kind: Allocated, Server: fmt.Sprint(i)})
	}
	report := traffic.snapshot("", noon).report()
	require.Len(t, report.Recent, maxRecent)
	assert.Equal(t, []string{"999", "950"}, []string{report.Recent[0].Server, report.Recent[maxRecent-1].Server})
	require.Len(t, report.Troubled, 1)
	assert.Len(t, report.Troubled[0].Attempts, maxAttempts)
}

func TestShareCountsOnlyNewServersThatPoliciesChose(t *testing.T) {
	var traffic Traffic
	for _, a := range []Allocation{{Routed: true}, {Routed: true, Replayed: true}, {}} {
		a.Ended, a.Kind, a.Cluster = noon, Allocated, "eu"
		traffic.Record(a)
	}
	want := Point{Kinds: map[Kind]int{Allocated: 3}, Clusters: map[string]int{"eu": 1}}
	assert.Equal(t, want, traffic.snapshot("", noon).report().Points[steps-1])
}

func TestPointsMoveLeftAndExpire(t *testing.T) {
	var traffic Traffic
	traffic.Record(Allocation{Ended: noon, Kind: Failed})
	at := func(age int) int {
		points := traffic.snapshot("", noon.Add(time.Duration(age)*step)).report().Points
		return slices.IndexFunc(points, func(p Point) bool { return p.Kinds[Failed] > 0 })
	}
	assert.Equal(t, []int{steps - 1, steps - 2, 0, -1}, []int{at(0), at(1), at(steps - 1), at(steps)})
	traffic.Record(Allocation{Ended: noon.Add(steps * step), Kind: Allocated})
	assert.Equal(t, -1, at(steps), "a reused period starts empty")
}

func TestAFloodOfNamespacesKeepsTheBusyOne(t *testing.T) {
	var traffic Traffic
	for i := range 200 {
		now := noon.Add(time.Duration(i) * time.Millisecond)
		traffic.Record(Allocation{Namespace: "games", Ended: now, Kind: Allocated})
		traffic.Record(Allocation{Namespace: fmt.Sprint("typo-", i), Ended: now, Kind: Refused})
	}
	assert.Len(t, traffic.Namespaces(), maxNamespaces)
	assert.Equal(t, map[Kind]int{Allocated: 200}, traffic.snapshot("games", noon).report().Points[steps-1].Kinds)
}

func TestPercentilesAreAtMostATenthTooHigh(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOfN(rapid.Int64Range(int64(shortest), int64(11*time.Minute)), 1, 300).Draw(t, "times")
		var traffic Traffic
		for _, took := range times {
			traffic.Record(Allocation{Ended: noon, Kind: Allocated, Took: time.Duration(took)})
		}
		slices.Sort(times)
		point := traffic.snapshot("", noon).report().Points[steps-1]
		for percent, got := range map[int]float64{50: point.MedianMs, 99: point.P99Ms} {
			require.InDelta(t, 1.05, got/milliseconds(time.Duration(times[(len(times)*percent+99)/100-1])), 0.0501)
		}
	})
}

func BenchmarkRecord(b *testing.B) {
	var traffic Traffic
	a := Allocation{Namespace: "games", Ended: noon, Took: 5 * time.Millisecond, Kind: Allocated, Routed: true, Cluster: "eu"}
	b.ReportAllocs()
	for b.Loop() {
		traffic.Record(a)
	}
}
