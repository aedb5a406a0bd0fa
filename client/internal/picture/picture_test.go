package picture_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client/internal/picture"
)

type event = billetv1.MatchEvent

func second(n int) time.Time { return time.Unix(1_000_000+int64(n), 0) }

// parse reads "ENDED eu a1 CRASHED": match 1 of server a, which began at second 1. "a1?" has no id.
func parse(lines ...string) (events []*event) {
	for _, line := range lines {
		words := append(strings.Fields(line), "", "", "")
		e := &event{Type: billetv1.MatchEvent_Type(billetv1.MatchEvent_Type_value[words[0]]), Cluster: words[1]}
		if name := words[2]; name != "" {
			e.Match = &billetv1.Match{ServerName: name[:1], Id: name, StartedAt: timestamppb.New(second(int(name[1] - '0')))}
			if strings.HasSuffix(name, "?") {
				e.Match.Id = ""
			}
		}
		if words[3] != "" {
			e.End = &billetv1.MatchEnd{Reason: billetv1.MatchEnd_Reason(billetv1.MatchEnd_Reason_value[words[3]])}
		}
		events = append(events, e)
	}
	return events
}

// script is a watch, with a clock that moves a second at each step.
type script struct {
	*picture.Picture
	t     *testing.T
	clock int
	asked picture.Question
}

func begin(t *testing.T, present ...string) *script {
	s := &script{Picture: picture.New(second(0)), t: t}
	s.hears(append(present, "SYNCED")...).tells(append(present, "SYNCED")...)
	return s
}

func (s *script) now() time.Time {
	s.clock++
	return second(s.clock)
}

type output struct {
	t      *testing.T
	events []*event
}

func (s *script) hears(lines ...string) output { return output{s.t, s.Hear(parse(lines...), s.now())} }

func (s *script) asks(cluster string) time.Duration {
	s.t.Helper()
	var wanted bool
	s.asked, wanted = s.Ask(s.now())
	require.True(s.t, wanted)
	request := s.asked.Request(&billetv1.WatchMatchesRequest{})
	assert.Equal(s.t, cluster, request.GetCluster())
	return request.GetRecap().AsDuration()
}

func (s *script) asksNothing() {
	s.t.Helper()
	_, wanted := s.Ask(s.now())
	assert.False(s.t, wanted)
}

func (s *script) recap(lines ...string) output {
	return output{s.t, s.CatchUp(s.asked, parse(lines...), s.now())}
}

// reconnects gives a new stream's present, of which nothing may be told yet.
func (s *script) reconnects(present ...string) *script {
	s.t.Helper()
	s.Break()
	s.hears(append(present, "SYNCED")...).tells()
	s.asks("")
	return s
}

func (o output) tells(want ...string) {
	o.t.Helper()
	var got []string
	for _, e := range o.events {
		line := fmt.Sprint(e.GetType(), " ", e.GetCluster())
		if m := e.GetMatch(); m != nil {
			line += fmt.Sprint(" ", m.GetServerName(), m.GetStartedAt().GetSeconds()-second(0).Unix())
		}
		if e.GetMatch() != nil && e.GetMatch().GetId() == "" {
			line += "?"
		}
		if reason := e.GetEnd().GetReason(); reason != 0 {
			line += " " + reason.String()
		}
		got = append(got, strings.TrimSpace(line))
	}
	assert.Equal(o.t, want, got)
}

func TestAReconnectionWithNoNewsTellsNothing(t *testing.T) {
	s := begin(t, "PRESENT eu a1")
	s.asksNothing()
	s.reconnects("PRESENT eu a1").recap("PRESENT eu a1", "CLUSTER_FOUND eu").tells()
	s.asksNothing()
	s.hears("ENDED eu a1 FINISHED").tells("ENDED eu a1 FINISHED")
}

func TestWhatHappenedMeanwhileIsMadeUpFor(t *testing.T) {
	begin(t, "PRESENT eu a1", "PRESENT eu b1").reconnects("PRESENT eu b2", "PRESENT eu d1").
		recap("ENDED eu a1 CRASHED", "ENDED eu b1 BACK_TO_READY", "STARTED eu b2", "PRESENT eu d1", "CLUSTER_FOUND eu",
			"ENDED us c2 NODE_LOST", "CLUSTER_FOUND us").
		tells("ENDED eu a1 CRASHED", "ENDED eu b1 BACK_TO_READY", "STARTED eu b2", "PRESENT eu d1", "STARTED us c2", "ENDED us c2 NODE_LOST")
}

func TestAStreamThatIsBehindEndsNothingAndRevivesNothing(t *testing.T) {
	s := begin(t, "PRESENT eu a1")
	s.hears("ENDED eu a1 FINISHED", "STARTED eu b2").tells("ENDED eu a1 FINISHED", "STARTED eu b2")
	s.reconnects("PRESENT eu a1").recap("ENDED eu a1 FINISHED", "STARTED eu b2", "CLUSTER_FOUND eu").tells()
	s.hears("ENDED eu a1 FINISHED", "STARTED eu b2").tells()
}

func TestAMatchThatLeftTheSelectorsHasNotEnded(t *testing.T) {
	begin(t, "PRESENT eu a1", "PRESENT eu b1").reconnects().
		recap("DESELECTED eu b1 CRASHED", "DESELECTED eu y1 CRASHED", "DESELECTED eu a1", "DESELECTED eu z1", "CLUSTER_FOUND eu").
		tells("ENDED eu b1 CRASHED", "DESELECTED eu a1")
}

func TestAnEndThatNobodyRemembersAdmitsTheGap(t *testing.T) {
	begin(t, "PRESENT eu a1").reconnects().recap("CLUSTER_FOUND eu").tells("CLUSTER_LOST", "ENDED eu a1", "CLUSTER_FOUND")
}

func TestAnEarlierMatchsEndIsNotThatOfTheRunningOne(t *testing.T) {
	begin(t, "PRESENT eu a2", "PRESENT eu b2?").reconnects("PRESENT eu a2", "PRESENT eu b3?").
		recap("ENDED eu a1 BACK_TO_READY", "ENDED eu b1? BACK_TO_READY", "PRESENT eu a2", "PRESENT eu b3?", "CLUSTER_FOUND eu").tells()
}

func TestAMatchThatStillRunsIsNotEndedByClocksThatDisagree(t *testing.T) {
	begin(t, "PRESENT eu a1").reconnects("PRESENT eu a1").recap("ENDED eu a2 BACK_TO_READY", "PRESENT eu a1", "CLUSTER_FOUND eu").tells()
}

func TestAClusterThatTheNewEntryRegionCannotSeeIsLostAndNotEmpty(t *testing.T) {
	t.Run("it has no policy", func(t *testing.T) {
		s := begin(t, "PRESENT eu a1")
		s.reconnects().recap("CLUSTER_FOUND us").tells("CLUSTER_LOST eu")
		s.asksNothing()
	})
	t.Run("it is cut off", func(t *testing.T) {
		s := begin(t, "PRESENT eu a1", "PRESENT eu b1")
		s.clock = 100
		s.hears().tells()
		s.Break()
		s.hears("CLUSTER_LOST eu", "SYNCED").tells("CLUSTER_LOST eu")
		s.asks("")
		// Found since the recap was asked for, so that recap may be older than the stream's present.
		s.hears("PRESENT eu a1", "CLUSTER_FOUND eu").tells()
		s.recap("PRESENT eu a1", "PRESENT eu b1", "CLUSTER_FOUND eu").tells()
		assert.Equal(t, 35*time.Second, s.asks("eu"))
		s.recap("CLUSTER_LOST eu").tells()
		s.asks("eu")
		s.recap("ENDED eu b1 CRASHED", "PRESENT eu a1", "CLUSTER_FOUND eu").tells("ENDED eu b1 CRASHED", "CLUSTER_FOUND eu")
	})
}

func TestAnOutageIsToldOnceAndSoIsSynced(t *testing.T) {
	s := &script{Picture: picture.New(second(0)), t: t}
	s.Break()
	output{t, s.Blind("down")}.tells("CLUSTER_LOST")
	output{t, s.Blind("still down")}.tells()
	s.hears("PRESENT eu a1").tells("PRESENT eu a1")
	s.reconnects("PRESENT eu a1").recap("PRESENT eu a1", "CLUSTER_FOUND eu").tells("CLUSTER_FOUND", "SYNCED")
	s.reconnects("PRESENT eu a1").recap("PRESENT eu a1", "CLUSTER_FOUND eu").tells()
}

// runningAfter replays the start of a cluster's log.
func runningAfter(log []*event) map[string]*billetv1.Match {
	running := map[string]*billetv1.Match{}
	for _, e := range log {
		if running[e.GetMatch().GetServerName()] = e.GetMatch(); e.GetEnd() != nil {
			delete(running, e.GetMatch().GetServerName())
		}
	}
	return running
}

func present(log []*event) (events []*event) {
	running := runningAfter(log)
	for _, name := range slices.Sorted(maps.Keys(running)) {
		events = append(events, &event{Type: billetv1.MatchEvent_PRESENT, Cluster: "eu", Match: proto.CloneOf(running[name])})
	}
	return events
}

func TestEachMatchStartsAndEndsOnceHoweverStreamsBreakAndLag(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, log, sent := picture.New(second(0)), []*event(nil), 0
		told := map[string][]billetv1.MatchEvent_Type{}
		tell := func(events []*event) {
			for _, e := range events {
				if m := e.GetMatch(); m != nil {
					told[m.GetId()] = append(told[m.GetId()], e.GetType())
				}
				if e.GetEnd() != nil {
					require.Equal(t, billetv1.MatchEnd_BACK_TO_READY, e.GetEnd().GetReason())
					require.NotEqual(t, e.GetMatch().GetId(), runningAfter(log)[e.GetMatch().GetServerName()].GetId(), "it still runs")
				}
			}
		}
		var question picture.Question
		var answer []*event
		deliver := func(*rapid.T) {
			if sent < len(log) {
				sent++
				tell(p.Hear([]*event{proto.CloneOf(log[sent-1])}, second(len(log))))
			}
		}
		advanceRecap := func(*rapid.T) {
			if answer != nil {
				tell(p.CatchUp(question, answer, second(len(log))))
				answer = nil
			} else if q, wanted := p.Ask(second(len(log))); wanted {
				for _, e := range log {
					if e.GetEnd() != nil {
						answer = append(answer, proto.CloneOf(e))
					}
				}
				question, answer = q, slices.Concat(answer, present(log), parse("CLUSTER_FOUND eu"))
			}
		}
		tell(p.Hear(parse("SYNCED"), second(0)))
		t.Repeat(map[string]func(*rapid.T){
			"a match starts or ends": func(t *rapid.T) {
				name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "server")
				e := &event{Type: billetv1.MatchEvent_ENDED, Cluster: "eu", Match: runningAfter(log)[name]}
				if e.End = (&billetv1.MatchEnd{Reason: billetv1.MatchEnd_BACK_TO_READY}); e.Match == nil {
					e.Type, e.End = billetv1.MatchEvent_STARTED, nil
					e.Match = &billetv1.Match{ServerName: name, Id: fmt.Sprint(len(log)), StartedAt: timestamppb.New(second(len(log)))}
				}
				log = append(log, e)
			},
			"the stream sends": deliver,
			"the recap moves":  advanceRecap,
			"another stream takes over": func(t *rapid.T) {
				p.Break()
				sent, answer = rapid.IntRange(0, len(log)).Draw(t, "its place"), nil
				tell(p.Hear(append(present(log[:sent]), parse("SYNCED")...), second(len(log))))
			},
		})
		for range len(log) + 2 {
			deliver(t)
			advanceRecap(t)
		}
		for _, e := range log {
			story := told[e.GetMatch().GetId()]
			require.NotEmpty(t, story)
			require.NotEqual(t, billetv1.MatchEvent_ENDED, story[0])
			if runningAfter(log)[e.GetMatch().GetServerName()] == e.GetMatch() {
				require.Len(t, story, 1)
			} else {
				require.Equal(t, []billetv1.MatchEvent_Type{billetv1.MatchEvent_ENDED}, story[1:])
			}
		}
	})
}
