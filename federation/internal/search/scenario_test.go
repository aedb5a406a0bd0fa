package search

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/policy"
)

var update = flag.Bool("update", false, "rewrite what the scenarios expect")

// A scenario is what a request knows and how each cluster answers, then "----", then what the search does:
//
//	plan eu us:full asia:down   the policies' order, with outlooks: full, down, slow or broken
//	holders us eu               who holds the key, latest first
//	silent asia                 who may hold it, and cannot be asked
//	turn                        the request is waiting, and has been given a turn
//	claims eu unknown allocated how eu answers each claim; its last answer repeats
//	checks us full              what a check of us says
//	first rejoin other          selectorsFirst, with a word for each selector but the last
//	probes us none has          what us has for each of those: none, has, stock or silent
//
// To see what a change does to them, run go test with -update and read the diff.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			var played []string
			for _, scenario := range strings.Split(string(text), "\n\n") {
				given, _, _ := strings.Cut(scenario, "\n----")
				played = append(played, given+"\n----\n"+strings.Join(parse(t, given).play(), "\n"))
			}
			got := strings.Join(played, "\n\n") + "\n"
			if *update {
				require.NoError(t, os.WriteFile(file, []byte(got), 0o644))
				return
			}
			assert.Equal(t, string(text), got)
		})
	}
}

type answer struct {
	reply         *peerv1.ClaimResponse
	unsent, stock bool
}

func notDone(reason billetv1.Failure_Reason) *peerv1.ClaimResponse {
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Refusal: reason}
}

var answers = map[string]answer{
	"allocated":     {reply: &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: &allocation.AllocationResponse{}}},
	"full":          {reply: &peerv1.ClaimResponse{Outcome: billetv1.Outcome_FULL}},
	"unknown":       {reply: &peerv1.ClaimResponse{Outcome: billetv1.Outcome_UNKNOWN}},
	"stock-unknown": {reply: &peerv1.ClaimResponse{Outcome: billetv1.Outcome_UNKNOWN}, stock: true},
	"fault":         {reply: notDone(0)},
	"unsent":        {reply: notDone(0), unsent: true},
	"overloaded":    {reply: notDone(billetv1.Failure_OVERLOADED)},
	"invalid":       {reply: notDone(billetv1.Failure_INVALID_REQUEST)},
	"mismatch":      {reply: notDone(billetv1.Failure_KEY_MISMATCH)},
	"cannot-seal":   {reply: &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Replayed: &peerv1.KeyHolding{}}},
}

var outlooks = map[string]policy.Outlook{
	"": policy.Open, "full": policy.LooksFull, "down": policy.Down, "slow": policy.Down, "broken": policy.Broken,
}

var findings = map[string]Finding{"none": NoServer, "has": HasServer, "stock": CannotSay, "silent": Silent}

type scenario struct {
	round  Round
	claims map[string][]string
	checks map[string]string
	probes map[string][]string
	search Search
	story  []string
}

func parse(t *testing.T, text string) *scenario {
	s := &scenario{claims: map[string][]string{}, checks: map[string]string{}, probes: map[string][]string{}}
	targets := func(words []string) (all []Target) {
		for _, word := range words {
			name, outlook, _ := strings.Cut(word, ":")
			require.Contains(t, outlooks, outlook)
			all = append(all, Target{Cluster: name, Outlook: outlooks[outlook], Hopeful: outlook == "slow"})
		}
		return all
	}
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); words[0] {
		case "#":
		case "plan":
			s.round.Plan = targets(words[1:])
		case "holders":
			s.round.Holders = targets(words[1:])
		case "silent":
			s.round.Silence = words[1] + " is silent"
		case "turn":
			s.round.Turn = true
		case "claims":
			require.Subset(t, slices.Collect(maps.Keys(answers)), words[2:])
			s.claims[words[1]] = words[2:]
		case "first":
			for i, word := range words[1:] {
				for _, target := range s.round.Plan {
					s.round.Tries = append(s.round.Tries, Try{Target: target, Selector: i, Rejoin: word == "rejoin"})
				}
			}
		case "probes":
			require.Subset(t, slices.Collect(maps.Keys(findings)), words[2:])
			s.probes[words[1]] = words[2:]
		case "checks":
			s.checks[words[1]] = words[2]
		default:
			t.Fatalf("cannot read %q", line)
		}
	}
	return s
}

func (s *scenario) say(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func (s *scenario) begin() {
	round := s.round
	round.Plan, round.Tries = slices.Clone(round.Plan), slices.Clone(round.Tries)
	s.search.Begin(round)
}

func (s *scenario) play() []string {
	for s.begin(); len(s.story) < 50; {
		switch action := s.search.Next(); action.Kind {
		case Replay, Claim:
			if s.ask(action) {
				for _, warning := range s.search.Unheard() {
					s.say("warn: %s", warning)
				}
				return s.story
			}
		case Probe:
			word := s.probes[action.Target.Cluster][action.Try.Selector]
			s.say("probe %s for selector %d: %s", action.Target.Cluster, action.Try.Selector, word)
			s.search.Probed(findings[word], map[string]string{"silent": "it gave no answer"}[word])
		case Skip:
			s.say("skip %s", action.Target.Cluster)
			s.search.Skipped(action.Target.Cluster, "", "skipped")
		case StartChecks:
			s.say("start checks of %d more", len(action.Rest))
		case ReadCheck, AwaitCheck:
			s.readCheck(action)
		case AwaitConnection, Retry:
			s.say("%s, and go round again", map[Kind]string{AwaitConnection: "await a connection", Retry: "pause"}[action.Kind])
			s.begin()
		case Stop:
			reason, message := s.search.Failure(s.round.Plan)
			s.say("fail: %v, may have allocated: %t", reason, s.search.MayHaveAllocated)
			s.say("  %q", message)
			return s.story
		}
	}
	return append(s.story, "and so on, for ever")
}

func (s *scenario) ask(action Action) (won bool) {
	name := action.Target.Cluster
	word := s.claims[name][0]
	if len(s.claims[name]) > 1 {
		s.claims[name] = s.claims[name][1:]
	}
	verb := map[Kind]string{Replay: "replay at", Claim: "claim at"}[action.Kind]
	if action.Try != nil {
		verb = fmt.Sprintf("claim selector %d at", action.Try.Selector)
	}
	s.say("%s %s%s: %s", verb, name, map[bool]string{true: " in half the time"}[action.HasFallback()], word)
	s.search.Record(name, "", Judge(answers[word].reply, !answers[word].unsent, !answers[word].stock), 0)
	if word == "cannot-seal" {
		s.round.Holders = []Target{action.Target}
	}
	return word == "allocated"
}

func (s *scenario) readCheck(action Action) {
	name := action.Target.Cluster
	verb := map[Kind]string{ReadCheck: "read", AwaitCheck: "await"}[action.Kind]
	s.say("%s the check of %s: %s", verb, name, cmp.Or(s.checks[name], "no answer yet"))
	if s.checks[name] == "full" {
		s.search.Record(name, "", Result{Outcome: billetv1.Outcome_FULL, Reached: true}, 0)
	}
}
