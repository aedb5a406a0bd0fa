package sizing

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), value))
	return value
}

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	if text == "never" {
		return time.Time{}
	}
	at, err := time.Parse(time.DateTime, text)
	require.NoError(t, err)
	return at
}

func TestTimetable(t *testing.T) {
	const (
		june     = `between: {start: "2030-06-01T00:00:00Z", end: "2030-07-01T00:00:00Z"}`
		evenings = `activePeriod: {timezone: Europe/Paris, startCron: "0 20 * * *", duration: 5h}`
		cutShort = `{between: {end: "2030-06-10T19:00:00Z"}, ` + evenings + `}`
	)
	for name, tc := range map[string]struct {
		schedule, now string
		active        bool
		until         string
	}{
		"no bounds":              {`{}`, "2030-06-10 12:00:00", true, "never"},
		"before the start":       {june, "2030-05-31 23:59:59", false, "2030-06-01 00:00:00"},
		"at the start":           {june, "2030-06-01 00:00:00", true, "2030-07-01 00:00:00"},
		"at the end":             {june, "2030-07-01 00:00:00", false, "never"},
		"before a period":        {evenings, "2030-06-10 12:00:00", false, "2030-06-10 17:58:30"},
		"in the head start":      {evenings, "2030-06-10 17:58:30", true, "2030-06-10 23:00:00"},
		"past local midnight":    {evenings, "2030-06-10 22:59:59", true, "2030-06-10 23:00:00"},
		"as a period ends":       {evenings, "2030-06-10 23:00:00", false, "2030-06-11 17:58:30"},
		"in winter time":         {evenings, "2030-12-10 18:30:00", false, "2030-12-10 18:58:30"},
		"the end cuts a period":  {cutShort, "2030-06-10 18:30:00", true, "2030-06-10 19:00:00"},
		"a cron with no length":  {`activePeriod: {startCron: "0 20 * * *"}`, "2030-06-10 12:00:00", true, "never"},
		"a length with no cron":  {`activePeriod: {duration: 1h}`, "2030-06-10 12:00:00", true, "never"},
		"overlapping periods":    {`activePeriod: {startCron: "0 * * * *", duration: 90m}`, "2030-06-10 12:30:00", true, "2030-06-10 13:30:00"},
		"a period of many weeks": {`activePeriod: {startCron: "0 0 1 6 *", duration: 720h}`, "2030-06-20 12:00:00", true, "2030-07-01 00:00:00"},
	} {
		t.Run(name, func(t *testing.T) {
			table, err := parseTimetable(parse[autoscalingv1.Schedule](t, tc.schedule))
			require.NoError(t, err)
			active, until := table.at(instant(t, tc.now))
			require.Equal(t, tc.active, active)
			require.Equal(t, instant(t, tc.until), until.UTC())
		})
	}
}

func TestDecide(t *testing.T) {
	const (
		buffer    = `type: Buffer, buffer: {bufferSize: 2, maxReplicas: 10}`
		noCounter = `spec.policy.counter.key: the Fleet's template has no counter named "players"`
		failing   = `type: Webhook, webhook: {url: failing}`
	)
	scheduled := func(when string) string {
		return `type: Schedule, schedule: {` + when + `, policy: {type: Buffer, buffer: {bufferSize: 5, maxReplicas: 10}}}`
	}
	later := scheduled(`between: {start: "2031-01-01T00:00:00Z"}`)
	chain := func(entries ...string) string { return `type: Chain, chain: [{` + strings.Join(entries, "}, {") + `}]` }
	errAwaitingAnswer := errors.New("no answer yet")
	in := Inputs{
		Now: instant(t, "2030-06-10 12:00:00"),
		Fleet: parse[agonesv1.Fleet](t, `{status: {Replicas: 4, allocatedReplicas: 1},
			spec: {Replicas: 6, template: {spec: {lists: {players: {capacity: 4}}, counters: {full: {count: 1, capacity: 1}}}}}}`),
		Servers: func() ([]*agonesv1.GameServer, error) { return nil, nil },
		Answer: func(_ string, webhook *autoscalingv1.Webhook) (Answer, time.Time, error) {
			errs := map[string]error{"failing": NoResult{ReasonWebhookFailed, "down"}, "slow": errAwaitingAnswer}
			return Answer{Scale: webhook.URL == "nine", Replicas: new(int32(9))}, time.Time{}, errs[webhook.URL]
		},
	}
	run := func(text string) (Decision, error) {
		policy := parse[autoscalingv1.Policy](t, "{"+text+"}")
		return Parse(policy, &in.Fleet.Spec.Template.Spec, in.Now).Decide(in)
	}

	for policy, want := range map[string]struct {
		applied  string
		replicas int32
	}{
		buffer: {"Buffer", 3},
		`type: List, list: {key: players, bufferSize: 5, maxCapacity: 99}`: {"List", 2},
		`type: Webhook, webhook: {url: nine}`:                              {"Webhook", 9},
		`type: Webhook, webhook: {url: content}`:                           {"Webhook", 6},
		scheduled(`between: {}`):                                           {"Schedule", 6},
		chain("id: peak, "+scheduled(`between: {}`), buffer):               {"Chain:peak:Schedule", 6},
		chain(later, failing, "type: Counter", buffer):                     {"Chain:3:Buffer", 3},
	} {
		got, err := run(policy)
		require.NoError(t, err, policy)
		require.Equal(t, want.applied, got.Applied, policy)
		require.Equal(t, want.replicas, got.Replicas, policy)
	}

	for policy, want := range map[string]NoResult{
		later:                  {ReasonScheduleInactive, "spec.policy.schedule: not active"},
		chain(later, failing):  {ReasonNoEntryApplies, "spec.policy.chain[0].schedule: not active now; down"},
		`type: Wasm`:           {ReasonInvalidPolicy, "spec.policy.wasm:"},
		`type: Wasm, wasm: {}`: {ReasonInvalidPolicy, "spec.policy.wasm.from.url:"},
		`type: Wasm, wasm: {from: {url: {url: a}}, hash: abc}`: {ReasonInvalidPolicy, "spec.policy.wasm.hash:"},
		`type: Buffer`: {ReasonInvalidPolicy, "spec.policy.buffer:"},
		`type: Buffer, buffer: {bufferSize: 100%}`:                           {ReasonInvalidPolicy, "spec.policy.buffer.bufferSize:"},
		`type: Counter, counter: {key: players}`:                             {ReasonInvalidPolicy, noCounter},
		`type: Counter, counter: {key: full, bufferSize: 1, maxCapacity: 9}`: {ReasonInvalidPolicy, "start full"},
		`type: Webhook, webhook: {url: nine, caBundle: YQ==}`:                {ReasonInvalidPolicy, "spec.policy.webhook.caBundle:"},
		scheduled(`between: {end: "2030-01-01T00:00:00Z"}`):                  {ReasonScheduleEnded, "spec.policy.schedule.between.end:"},
		scheduled(`activePeriod: {startCron: "0 0 30 2 *"}`):                 {ReasonInvalidPolicy, "never comes"},
		scheduled(`activePeriod: {startCron: "TZ=UTC"}`):                     {ReasonInvalidPolicy, "activePeriod.startCron:"},
		scheduled(`activePeriod: {timezone: Mars/Olympus}`):                  {ReasonInvalidPolicy, "activePeriod.timezone:"},
	} {
		_, err := run(policy)
		got, ok := errors.AsType[NoResult](err)
		require.True(t, ok, "%s gave %v", policy, err)
		require.Equal(t, want.Reason, got.Reason, policy)
		require.Contains(t, got.Message, want.Message, policy)
	}

	got, err := run(chain(later, buffer))
	require.NoError(t, err)
	require.Equal(t, instant(t, "2031-01-01 00:00:00"), got.Review.UTC(), "a skipped schedule says when to look again")
	_, err = run(chain(`type: Webhook, webhook: {url: slow}`, buffer))
	require.ErrorIs(t, err, errAwaitingAnswer, "a fallback must not shrink the Fleet while the first answer is on its way")
}

func TestOneParsedPolicyCanBeReplayedFromValuesInAnyOrder(t *testing.T) {
	policy := Parse(parse[autoscalingv1.Policy](t, `{type: Chain, chain: [
		{type: Schedule, schedule: {activePeriod: {startCron: "0 20 * * *", duration: 2h},
			policy: {type: Buffer, buffer: {bufferSize: 50, maxReplicas: 100}}}},
		{type: Buffer, buffer: {bufferSize: 2, maxReplicas: 100}}]}`), nil, instant(t, "2030-06-10 00:00:00"))
	for now, want := range map[string]Target{
		"2030-06-10 12:00:00": {Replicas: 62, Max: 100},
		"2030-06-10 21:00:00": {Replicas: 100, Limited: true, Max: 100},
		"2030-06-10 22:00:00": {Replicas: 62, Max: 100},
		"2030-06-11 20:00:00": {Replicas: 100, Limited: true, Max: 100},
	} {
		got, err := policy.Decide(Inputs{Now: instant(t, now), Fleet: parse[agonesv1.Fleet](t, `status: {allocatedReplicas: 60}`)})
		require.NoError(t, err, now)
		require.Equal(t, want, got.Target, now)
	}
}
