package console

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/billet-project/billet/internal/siblings"
)

// others answers for the replicas that it holds, after the answers that it is given.
type others struct {
	consoles []Console
	given    []siblings.Answer
}

func (others) AnswerSiblings(siblings.Topic, func([]byte) []byte) {}

func (o others) AskSiblings(_ context.Context, _ siblings.Topic, asked []byte) (self string, answers []siblings.Answer) {
	for i, c := range o.consoles {
		answers = append(answers, siblings.Answer{Replica: fmt.Sprint("other-", i), Body: c.answerSibling(asked)})
	}
	return "self", append(o.given, answers...)
}

func TestARegionReportsAsOneReplicaWithAllItsTrafficWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole Traffic
		parts, now := []*Traffic{{}, {}, {}}, time.Now()
		cluster := rapid.SampledFrom([]string{"", "eu", "us"})
		for i := range rapid.IntRange(0, 120).Draw(t, "requests") {
			a := Allocation{
				Namespace: rapid.SampledFrom([]string{"", "games", "other"}).Draw(t, "namespace"), Ended: now.Add(time.Duration(i - 120)),
				Kind:   rapid.SampledFrom([]Kind{Allocated, NoServer, Refused}).Draw(t, "kind"),
				Cause:  rapid.SampledFrom([]string{"this", "that"}).Draw(t, "cause"),
				Took:   time.Duration(rapid.Int64Range(0, int64(time.Minute)).Draw(t, "took")),
				Wanted: cluster.Draw(t, "wanted"), Cluster: cluster.Draw(t, "went"), Routed: true, Server: fmt.Sprint(i),
			}
			whole.Record(a)
			rapid.SampledFrom(parts).Draw(t, "replica").Record(a)
		}
		entry := Console{Traffic: parts[0], Siblings: others{consoles: []Console{{Traffic: parts[1]}, {Traffic: parts[2]}}}}
		region, _ := entry.gather(context.Background(), "games")
		got, want := region.report(), whole.snapshot("games", now).report()
		require.Equal(t, want.LastMinute, got.LastMinute)
		require.Equal(t, want.Flows, got.Flows)
		require.Equal(t, want.Refusals, got.Refusals)
		require.Len(t, got.Troubled, len(want.Troubled))
		for i, row := range want.Troubled {
			require.Equal(t, row.Server, got.Troubled[i].Server)
		}
	})
}

func TestAReplicaThatGivesNoTrafficIsNamed(t *testing.T) {
	given := []siblings.Answer{{Replica: "old", Silence: siblings.Older}, {Replica: "odd", Body: []byte(`{"periods": 7}`)}, {Replica: "mute"}}
	_, replicas := Console{Traffic: new(Traffic), Siblings: others{given: given}}.gather(t.Context(), "games")
	assert.Equal(t, []replica{{"self", ""}, {"old", "older"}, {"odd", "unreadable"}, {"mute", "unreadable"}}, replicas)
}

func TestTrafficNamesTheReplicaThatAnswers(t *testing.T) {
	recorder := httptest.NewRecorder()
	entry := Console{Traffic: new(Traffic), Siblings: others{consoles: []Console{{Traffic: new(Traffic)}}}}
	entry.serveTraffic(recorder, httptest.NewRequest(http.MethodGet, "/api/traffic", nil))
	assert.Contains(t, recorder.Body.String(), `"replica":"self","replicas":[{"name":"self"},{"name":"other-0"}]`)
}

func TestAFloodOfCausesIsCountedAndNotKept(t *testing.T) {
	var traffic Traffic
	for i := range 1000 {
		ended := noon.Add(time.Duration(i/100) * step)
		traffic.Record(Allocation{Ended: ended, Kind: Refused, Cause: "the usual"})
		traffic.Record(Allocation{Ended: ended, Kind: Refused, Cause: fmt.Sprint(i, strings.Repeat("é", 1000))})
	}
	taken := traffic.snapshot("games", noon.Add(9*step))
	assert.Len(t, taken.Periods[steps-1].Causes, maxCauses+1)
	refused := taken.report().Refusals
	require.Len(t, refused, maxCauses+1)
	assert.Equal(t, Refusal{"the usual", 1000, 1000}, refused[0])
	assert.LessOrEqual(t, len(refused[1].Cause), maxCauseBytes+len("…"))
	assert.Equal(t, Refusal{otherCauses, 1001 - maxCauses, 1001 - maxCauses}, refused[maxCauses])
}

func TestTheBusiestNamespaceInUseOpens(t *testing.T) {
	for name, tc := range map[string]struct {
		given, requests []string
		want            string
	}{
		"no traffic":              {nil, nil, "default"},
		"only a misspelt one":     {nil, []string{"typo"}, "default"},
		"a misspelt one is busy":  {nil, []string{"typo", "typo", "games"}, "games"},
		"a stray request is last": {nil, []string{"games", "games", "staging"}, "games"},
		"given, and quiet":        {[]string{"typo", "staging", "games"}, nil, "staging"},
		"given, and busy":         {[]string{"staging", "games"}, []string{"games"}, "games"},
	} {
		c := Console{Traffic: new(Traffic), Namespaces: tc.given, InUse: func(_ context.Context, name string) bool {
			return name == "games" || name == "staging"
		}}
		for _, namespace := range tc.requests {
			c.Traffic.Record(Allocation{Namespace: namespace, Ended: time.Now(), Kind: Allocated})
		}
		answer := httptest.NewRecorder()
		c.serveStart(answer, httptest.NewRequest(http.MethodGet, "/api/start", nil))
		assert.JSONEq(t, fmt.Sprintf(`{"namespace": %q}`, tc.want), answer.Body.String(), name)
	}
}
