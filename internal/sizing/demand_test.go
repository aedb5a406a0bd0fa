package sizing

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// erlangB is the textbook recurrence.
func erlangB(servers int, load float64) float64 {
	loss := 1.0
	for n := 1; n <= servers; n++ {
		loss = load * loss / (float64(n) + load*loss)
	}
	return loss
}

func TestSpareIsTheFewestThatKeepsTheMissRate(t *testing.T) {
	assert.EqualValues(t, 18, math.Ceil(spareFor(10, 0.01)), "as in published Erlang B tables")
	assert.EqualValues(t, 128, math.Ceil(spareFor(100, 0.001)))
	rapid.Check(t, func(t *rapid.T) {
		load, missRate := rapid.Float64Range(0.001, 20_000).Draw(t, "load"), rapid.Float64Range(1e-5, 0.5).Draw(t, "missRate")
		servers := int(math.Ceil(spareFor(load, missRate)))
		require.LessOrEqual(t, erlangB(servers, load), missRate*1.001)
		require.Greater(t, erlangB(servers-1, load), missRate*0.999)
	})
}

// watched is a Fleet under a Demand policy, whose story a test tells second by second.
type watched struct {
	t       *testing.T
	policy  Policy
	history *History
	Observation
	Decision
}

func watch(t *testing.T, settings string, startTime time.Duration) *watched {
	w := &watched{t: t, Observation: Observation{Time: instant(t, "2030-06-10 12:00:00"), StartTime: startTime}}
	w.policy = Parse(parse[autoscalingv1.Policy](t, `{type: Demand, demand: {`+settings+`}}`), nil, w.Time)
	w.history = NewHistory(w.Observation, 0, 0)
	w.decide()
	return w
}

func (w *watched) decide() {
	w.history.Observe(w.Observation)
	var err error
	w.Decision, err = w.policy.Decide(Inputs{Now: w.Time, History: w.history})
	require.NoError(w.t, err)
	w.history.Keep(w.Demand.Needed)
}

// pass lets time go by, with something happening in each second.
func (w *watched) pass(d time.Duration, eachSecond func()) {
	for range int(d.Seconds()) {
		w.Time = w.Time.Add(time.Second)
		w.WaitingAt = w.Time
		eachSecond()
		w.decide()
	}
}

func (w *watched) quiet(d time.Duration) { w.pass(d, func() {}) }

// serve has matches start and others end, so that as many stay in use.
func (w *watched) serve(d time.Duration, perSecond int64) { w.pass(d, func() { w.Taken += perSecond }) }

func TestASteadyRateGetsItsErlangSizeAndLittleMore(t *testing.T) {
	w := watch(t, `maxReplicas: 10000`, time.Minute)
	w.InUse = 500
	w.serve(time.Hour, 1)
	assert.InEpsilon(t, 1, w.Demand.Rate, 0.02)
	assert.Zero(t, w.Demand.RiseFor)
	assert.GreaterOrEqual(t, float64(w.Demand.Spare), spareFor(60, 0.001))
	assert.Less(t, float64(w.Demand.Spare), 1.15*spareFor(60, 0.001))
	assert.Equal(t, 500+w.Demand.Spare, w.Replicas)
}

func TestRequestsServedElsewhereCountAsThoseServedHere(t *testing.T) {
	here, elsewhere := watch(t, `maxReplicas: 1000`, time.Minute), watch(t, `maxReplicas: 1000`, time.Minute)
	here.serve(time.Hour, 1)
	elsewhere.pass(time.Hour, func() { elsewhere.Unserved++ })
	assert.Equal(t, here.Demand.Needed, elsewhere.Demand.Needed)
}

func TestARiseIsBelievedWithinSecondsAndAFallSlowly(t *testing.T) {
	w := watch(t, `maxReplicas: 10000`, time.Minute)
	w.serve(time.Hour, 1)
	before := w.Replicas
	w.serve(4*time.Second, 10)
	assert.Positive(t, w.Demand.RiseFor)
	assert.Greater(t, w.Replicas, before*3/2)
	w.serve(20*time.Second, 10)
	assert.GreaterOrEqual(t, float64(w.Replicas), spareFor(600, 0.001))

	w.serve(time.Hour, 10)
	high := w.Replicas
	w.quiet(time.Minute)
	assert.Equal(t, high, w.Replicas, "a lull removes no server")
	w.serve(time.Hour, 1)
	assert.InDelta(t, before, w.Replicas, 10)
}

func TestOneBurstIsNoRate(t *testing.T) {
	w := watch(t, `maxReplicas: 10000`, time.Minute)
	w.serve(time.Hour, 1)
	before := w.Replicas
	w.serve(time.Second, 1000)
	w.pass(30*time.Minute, func() {
		w.Taken++
		require.Less(t, w.Replicas, before*3/2)
	})
}

func TestACrowdStartsOneServerEach(t *testing.T) {
	for _, startTime := range []time.Duration{0, 3 * time.Second, time.Minute} {
		w := watch(t, `maxReplicas: 10000`, startTime)
		require.Zero(t, w.Replicas)
		w.pass(time.Second, func() { w.Waiting = 1 })
		require.EqualValues(t, 1, w.Replicas)
		w.pass(3*time.Second, func() { w.Waiting += 333 })
		w.quiet(30 * time.Second)
		require.EqualValues(t, 1000, w.Replicas)

		// The news that requests have been served comes after their allocations.
		for w.Waiting > 0 {
			w.pass(time.Second, func() { w.Waiting, w.InUse, w.Taken = 1000-w.InUse, min(w.InUse+200, 1000), min(w.Taken+200, 1000) })
			require.GreaterOrEqual(t, w.Replicas, int32(1000))
			require.LessOrEqual(t, w.Replicas, int32(1010), "only the spare servers that any Fleet in use has")
		}
	}
}

func TestAStragglerDoesNotMakeACrowdARise(t *testing.T) {
	for late := range 60 {
		w := watch(t, `maxReplicas: 10000`, time.Minute)
		w.pass(2*time.Second, func() { w.Waiting += 30 })
		w.quiet(time.Duration(late) * time.Second)
		w.Waiting++
		w.pass(time.Minute, func() { require.LessOrEqual(t, w.Replicas, int32(61), late) })
	}
}

func TestWaitingRequestsThatKeepComingGetSpareServersToo(t *testing.T) {
	w := watch(t, `maxReplicas: 10000`, time.Minute)
	w.pass(30*time.Second, func() { w.Waiting += 2 })
	assert.GreaterOrEqual(t, float64(w.Replicas), 60+spareFor(120, 0.001))
}

func TestIdle(t *testing.T) {
	w := watch(t, `minReplicas: 1, maxReplicas: 100, idleAfter: 30s`, time.Minute)
	assert.True(t, w.Demand.Idle)
	assert.EqualValues(t, 1, w.Replicas)
	assert.Zero(t, w.Review)
	w.serve(time.Minute, 1)
	w.quiet(29 * time.Second)
	assert.Greater(t, w.Replicas, int32(60))
	assert.Equal(t, w.Time.Add(time.Second), w.Review)
	w.InUse = 3
	w.quiet(time.Second)
	assert.EqualValues(t, 3, w.Replicas, "matches stay")
}

func TestUnlessItIsSetIdleAfterOutlastsTheUsualGaps(t *testing.T) {
	idleAfter := func(settings string, requests int, gap time.Duration) (silence time.Duration) {
		w := watch(t, `maxReplicas: 100`+settings, time.Minute)
		for range requests {
			w.Time, w.Taken = w.Time.Add(gap), w.Taken+1
			w.decide()
		}
		for ; w.Replicas > 0; silence += time.Minute {
			w.Time = w.Time.Add(time.Minute)
			w.decide()
		}
		return silence
	}
	assert.Equal(t, 15*time.Minute, idleAfter(``, 1, time.Minute))
	assert.Equal(t, 15*time.Minute, idleAfter(``, 1000, 10*time.Second))
	assert.Equal(t, 50*time.Minute, idleAfter(``, 100, 5*time.Minute))
	assert.Equal(t, time.Hour, idleAfter(``, 100, 14*time.Minute))
	assert.Equal(t, 15*time.Minute, idleAfter(`, idleAfter: 15m`, 100, 5*time.Minute))
}

func TestStandbyIsAShareOfTheSecondChoices(t *testing.T) {
	own := watch(t, `maxReplicas: 1000`, time.Minute)
	own.serve(time.Hour, 1)
	for settings, want := range map[string]int32{``: 0, `, standby: 50%`: own.Demand.Needed} {
		w := watch(t, `maxReplicas: 1000`+settings, time.Minute)
		w.pass(time.Hour, func() { w.SecondChoice += 2 })
		assert.Equal(t, want, w.Demand.Needed, settings)
	}
}

func TestAHistoryThatIsResumedAsksForNoLess(t *testing.T) {
	w := watch(t, `maxReplicas: 1000`, time.Minute)
	w.serve(time.Hour, 2)
	before := w.Replicas
	w.Taken = 0
	w.history = NewHistory(w.Observation, w.Demand.SteadyRate, w.Demand.Spare)
	w.pass(time.Hour, func() {
		w.Taken += 2
		require.InDelta(t, before, w.Replicas, 1)
	})
}

func TestTakingOverABusyFleetCausesNoDip(t *testing.T) {
	const gap, startTime = 15 * time.Second, 3 * time.Minute
	w := watch(t, `maxReplicas: 1000`, startTime)
	w.history = NewHistory(w.Observation, 0, 30)
	for elapsed := gap; elapsed < time.Hour; elapsed += gap {
		w.Taken++
		w.quiet(gap)
		least := spareFor(float64(startTime/gap), 0.001)
		if elapsed < keepSpareFor {
			least = 30
		}
		require.GreaterOrEqual(t, float64(w.Replicas), least, elapsed)
	}
}

func TestAHandfulOfRequestsIsNotCarriedFar(t *testing.T) {
	w := watch(t, `maxReplicas: 1000`, time.Minute)
	w.serve(6*time.Second, 1)
	assert.LessOrEqual(t, w.Replicas, int32(20))
}

func TestARiseIsResumedAsOne(t *testing.T) {
	w := watch(t, `maxReplicas: 100000`, 3*time.Minute)
	w.serve(time.Hour, 1)
	usual := w.Replicas
	w.serve(7*time.Second, 30)
	before := *w.Demand
	w.history = NewHistory(w.Observation, before.SteadyRate, 0)
	w.history.ResumeRise(before.Rate, before.RiseFor)
	w.decide()
	assert.InEpsilon(t, before.Needed, w.Demand.Needed, 0.1)
	w.serve(5*time.Minute, 1)
	assert.InEpsilon(t, usual, w.Replicas, 0.3)
}

func TestAnOldBurstIsNotMistakenForServingNewWaiters(t *testing.T) {
	w := watch(t, `maxReplicas: 1000`, time.Second)
	for range 3 {
		w.Time, w.Taken = w.Time.Add(100*time.Millisecond), w.Taken+100
		w.decide()
	}
	w.quiet(time.Minute)
	w.pass(time.Second, func() { w.Waiting = 100 })
	assert.EqualValues(t, 100, w.Demand.Waiting)
}

func TestCountsThatBeginAgainAreNoDemand(t *testing.T) {
	w := watch(t, `maxReplicas: 1000`, time.Minute)
	w.pass(time.Hour, func() { w.Unserved++ })
	before := w.Replicas
	w.Unserved = 0
	w.pass(time.Minute, func() { w.Unserved++ })
	assert.InDelta(t, before, w.Replicas, 1)
}

func TestWhateverIsReportedTheBoundsHoldAndTheHistoryStaysSmall(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		w := watch(t, `minReplicas: 2, maxReplicas: 50, standby: 100%`, 0)
		for range rapid.IntRange(1, 30).Draw(r, "steps") {
			w.Time = w.Time.Add(time.Duration(rapid.Int64Range(-1e9, 600e9).Draw(r, "gap")))
			w.Unserved, w.SecondChoice = rapid.Int64Range(0, 1e12).Draw(r, "unserved"), rapid.Int64Range(0, 1e12).Draw(r, "second")
			w.Waiting, w.WaitingAt = rapid.Int32Min(0).Draw(r, "waiting"), w.Time
			w.decide()
			require.True(r, w.Replicas >= 2 && w.Replicas <= 50, "%d replicas", w.Replicas)
			require.Equal(r, w.Demand.Needed >= 50, w.Demand.AtMaximum)
		}
	})
	w := watch(t, `maxReplicas: 50`, time.Minute)
	w.serve(5*time.Hour, 1)
	assert.Less(t, len(w.history.samples), 3000)
}

func TestBadDemandSettingsNameTheirField(t *testing.T) {
	for settings, field := range map[string]string{
		``: "maxReplicas", `minReplicas: 6, maxReplicas: 5`: "minReplicas", `maxReplicas: 5, missRate: "0.1"`: "missRate",
		`maxReplicas: 5, missRate: NaN%`: "missRate", `maxReplicas: 5, standby: 101%`: "standby", `maxReplicas: 5, idleAfter: "15"`: "idleAfter",
	} {
		fault, found := Parse(parse[autoscalingv1.Policy](t, `{type: Demand, demand: {`+settings+`}}`), nil, time.Time{}).Fault()
		require.True(t, found, settings)
		assert.Contains(t, fault.Message, "spec.policy.demand."+field)
	}
}

func TestFollowsDemand(t *testing.T) {
	for text, want := range map[string][2]bool{
		`{type: Buffer, demand: {maxReplicas: 1}}`: {false, false},
		`{type: Demand, demand: {standby: 0%}}`:    {true, false},
		`{type: Chain, chain: [{type: Buffer}, {type: Schedule, schedule: {policy: {type: Demand, demand: {standby: 5%}}}}]}`: {true, true},
	} {
		follows, standby := FollowsDemand(parse[autoscalingv1.Policy](t, text))
		assert.Equal(t, want, [2]bool{follows, standby}, text)
	}
}
