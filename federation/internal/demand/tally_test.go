package demand

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/api/allocation"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/offers"
)

var arena = types.NamespacedName{Namespace: "games", Name: "arena"}

func parse[T any](t *testing.T, text string) *T {
	value := new(T)
	require.NoError(t, yaml.Unmarshal([]byte(text), value))
	return value
}

func waitingIDs(ids ...uint64) (packed []byte) {
	for _, id := range ids {
		packed = binary.BigEndian.AppendUint64(packed, id)
	}
	return packed
}

func TestATallyCountsEachWaiterOnceAndOnlyWhileItIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tally := NewTally(Config{})
		tally.Fleets.rebuild([]*fleetResource{parse[fleetResource](t, `metadata: {namespace: games, name: arena}`)}, nil, false)
		report := func(reporter uint64, fleet string, ids ...uint64) {
			tally.Add(&peerv1.ReportDemandRequest{
				Namespace: "games", Reporter: reporter, Fleets: []*peerv1.FleetDemand{{Fleet: fleet, Spilled: 1, Waiting: waitingIDs(ids...)}},
			})
		}
		report(1, "arena", 10, 11, 12)
		report(2, "arena", 12, 13)
		report(3, "typo", 14)
		unwritten, waiting := tally.takeUnwritten()
		assert.Equal(t, map[types.NamespacedName]counts{arena: {spilled: 2}}, unwritten)
		assert.Equal(t, map[types.NamespacedName]int32{arena: 4}, waiting)

		time.Sleep(waitingFor - time.Second)
		report(1, "arena", 10)
		_, waiting = tally.takeUnwritten()
		assert.EqualValues(t, 3, waiting[arena])
		time.Sleep(2 * time.Second)
		_, waiting = tally.takeUnwritten()
		assert.EqualValues(t, 1, waiting[arena], "the second reporter has gone silent")
	})
}

func TestAKeyCountsOnceHoweverOftenItIsTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		choices := choicesOf("us/arena")
		choices[0].route.Resource = &multiclusterv1.GameServerAllocationPolicy{}
		r := NewReporter(slog.Default())
		const servedElsewhere = 4
		request := func(id uint64, keyed bool) Request {
			request := Request{ID: id, Choices: func() []Choice { return choices }}
			if keyed {
				request.HasServer = func() bool { return id == servedElsewhere }
			}
			return request
		}
		counted := func() [2]uint32 {
			counts := r.outboxOf(choices[0]).of("arena")
			return [2]uint32{counts.GetServed(), counts.GetMissed()}
		}
		for range 30 {
			r.Answer(request(1, true), Server{})
			r.Answer(request(2, true), Server{})
			r.Answer(request(servedElsewhere, true), Server{})
			time.Sleep(time.Second)
			require.Len(t, r.allotWaiters(), 2)
		}
		r.Answer(request(1, true), Server{"us", "arena"})
		assert.Equal(t, [2]uint32{1, 0}, counted())

		for range 3 {
			time.Sleep(time.Minute)
			assert.Empty(t, r.allotWaiters())
			assert.Equal(t, [2]uint32{1, 1}, counted())
			r.Answer(request(2, true), Server{})
		}
		r.Answer(request(3, false), Server{})
		assert.Equal(t, [2]uint32{1, 2}, counted(), "without a key there is no telling a retry")
	})
}

func TestAnOutboxSendsNewsSoonerAndSaysWhenTheLastWaiterHasGone(t *testing.T) {
	choice := choicesOf("us/arena")[0]
	box, now := &outbox{route: choice.route, fleets: map[string]*peerv1.FleetDemand{}}, time.Now()
	after := func(d time.Duration, waiters ...allotted) *peerv1.ReportDemandRequest {
		now = now.Add(d)
		return box.next(waiters, now)
	}
	box.count("arena", served)
	require.NotNil(t, after(0))
	box.count("arena", served)
	require.Nil(t, after(urgentGap))
	box.count("arena", spilled)
	require.EqualValues(t, 1, after(0).GetFleets()[0].GetServed())

	require.Equal(t, waitingIDs(7), after(urgentGap, allotted{7, choice}).GetFleets()[0].GetWaiting())
	require.Nil(t, after(urgentGap, allotted{7, choice}))
	require.NotNil(t, after(usualGap, allotted{7, choice}))
	require.NotNil(t, after(urgentGap))
	require.Nil(t, after(time.Hour))
}

func TestAWriterGoesOnFromTheStoredCountsAndIsSilentWhileAllAreServed(t *testing.T) {
	stored, now := autoscalingv1.Requests{Unserved: 40}, time.Now()
	_, due := (&scalerState{owed: counts{served: 9}}).next(stored, 0, now)
	assert.False(t, due)

	state := &scalerState{owed: counts{spilled: 1, missed: 2}}
	next, due := state.next(stored, 5, now)
	assert.True(t, due)
	assert.EqualValues(t, 43, next.Unserved)

	state.written, state.owed = next, counts{}
	_, due = state.next(stored, 5, now.Add(time.Second))
	assert.False(t, due)
	next, due = state.next(stored, 5, now.Add(remindEvery))
	assert.True(t, due)
	assert.EqualValues(t, 43, next.Unserved, "though the watch still shows 40")
}

func TestWhichFleetsCanGrow(t *testing.T) {
	const heldUp = `conditions: [{type: Ready, status: "False", reason: Unschedulable, lastTransitionTime: "2030-01-01T12:0%d:00Z"}]`
	stuck, waiting := fmt.Sprintf(heldUp, 0), fmt.Sprintf(heldUp, 9)
	broken := strings.Replace(waiting, "Unschedulable", "ErrImagePull", 1)
	lastGood := strings.Replace(broken, "[", `[{type: ServingLastGood, status: "True"}, `, 1)
	for name, tc := range map[string]struct {
		fleet, scaler string
		atMaximum     bool
		headroom      uint32
	}{
		"below its maximum":       {``, `ableToScale: true, lastAppliedPolicy: Demand, maxReplicas: 11, scalingLimited: true`, false, 0},
		"at it":                   {``, `ableToScale: true, lastAppliedPolicy: Demand, maxReplicas: 10`, true, 4},
		"a webhook has none":      {``, `ableToScale: true, lastAppliedPolicy: Webhook`, false, 0},
		"a limited counter":       {``, `ableToScale: true, lastAppliedPolicy: Counter, scalingLimited: true`, true, 4},
		"a failing autoscaler":    {``, `ableToScale: false`, true, 4},
		"an inactive schedule":    {``, `ableToScale: true`, true, 4},
		"servers cannot start":    {stuck, `ableToScale: true, lastAppliedPolicy: Webhook`, true, 0},
		"a Node may yet come":     {waiting, `ableToScale: true, lastAppliedPolicy: Webhook`, false, 0},
		"an image will not":       {broken, `ableToScale: true, lastAppliedPolicy: Webhook`, true, 0},
		"the last good one grows": {lastGood, `ableToScale: true, lastAppliedPolicy: Webhook`, false, 0},
		"but some are still here": {stuck + `, readyReplicas: 1`, `ableToScale: true, lastAppliedPolicy: Webhook`, false, 0},
	} {
		described := Fleet{
			fleetResource: parse[fleetResource](t, `{spec: {replicas: 10}, status: {allocatedReplicas: 5, reservedReplicas: 1, `+tc.fleet+`}}`),
			Autoscalers:   []*autoscalingv1.FleetAutoscaler{parse[autoscalingv1.FleetAutoscaler](t, `status: {`+tc.scaler+`}`)},
		}.describe(time.Date(2030, 1, 1, 12, 10, 0, 0, time.UTC))
		assert.Equal(t, tc.atMaximum, described.GetAtMaximum(), name)
		assert.Equal(t, tc.headroom, described.GetHeadroom(), name)
	}
}

func TestAFleetOfZeroMatchesByItsTemplate(t *testing.T) {
	fleets := []*peerv1.Fleet{Fleet{fleetResource: parse[fleetResource](t, `{metadata: {name: arena},
		spec: {template: {metadata: {labels: {mode: duel}}, spec: {counters: {rooms: {capacity: 4}}}}}}`)}.describe(time.Now())}
	for text, want := range map[string]bool{
		`matchLabels: {agones.dev/fleet: arena, mode: duel}`: true,
		`matchLabels: {agones.dev/fleet: arenas}`:            false,
		`matchLabels: {map: dust}`:                           false,
		`counters: {rooms: {minAvailable: 4}}`:               true,
		`counters: {rooms: {minAvailable: 5}}`:               false,
		`gameServerState: 1`:                                 false,
	} {
		matched := false
		for range offers.FleetsFor([]*allocation.GameServerSelector{parse[allocation.GameServerSelector](t, text)}, fleets) {
			matched = true
		}
		assert.Equal(t, want, matched, text)
	}
}

func TestAFleetInAReleaseMatchesByEitherVersion(t *testing.T) {
	fleets := NewTally(Config{}).Fleets
	fleets.SetRollouts([]*rolloutv1.FleetRollout{parse[rolloutv1.FleetRollout](t, `{spec: {fleetName: arena}, status: {
		releaseSet: {name: arena-b, labels: {version: b, beta: x}}, lastGoodSet: {name: arena-a, labels: {version: a}}}}`)})
	fleets.rebuild([]*fleetResource{
		parse[fleetResource](t, `{metadata: {name: arena}, spec: {template: {metadata: {labels: {version: b, beta: x}}}}}`),
	}, nil, false)
	for text, want := range map[string]bool{
		`matchLabels: {version: a}`:                        true,
		`matchLabels: {version: b, beta: x}`:               true,
		`matchLabels: {version: c}`:                        false,
		`matchLabels: {agones.dev/gameserverset: arena-a}`: true,
		`matchExpressions: [{key: beta, operator: 3}]`:     true,
		`matchExpressions: [{key: version, operator: 3}]`:  false,
	} {
		matched := false
		selectors := []*allocation.GameServerSelector{parse[allocation.GameServerSelector](t, text)}
		for range offers.FleetsFor(selectors, fleets.Describe("").GetFleets()) {
			matched = true
		}
		assert.Equal(t, want, matched, text)
	}
}
