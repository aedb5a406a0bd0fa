package sizing

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

const (
	// AssumedStartTime serves until a server has been seen to start.
	AssumedStartTime = time.Minute
	// reportLag is how long news of a request may take from an entry point to the controller.
	reportLag = time.Second
	// Unless a policy says otherwise, a Fleet is idle after usualIdleAfter. Where requests come minutes apart, such a silence is
	// only chance, and would cost a miss each time. So it waits for unlikelyGap times their usual gap, up to longestIdleAfter.
	usualIdleAfter, longestIdleAfter = 15 * time.Minute, time.Hour
	unlikelyGap                      = 10
	// The usual gap is measured over gapWindow, once there have been fewestForGap requests at all.
	gapWindow, fewestForGap = 30 * time.Minute, 4
	// reviewEvery is enough, as only a fall comes with time alone.
	reviewEvery = 5 * time.Second
)

// Forecast is what a Demand policy went by.
type Forecast struct {
	// Rate is in requests a second. It is SteadyRate, unless a sudden rise has lasted for RiseFor.
	Rate, SteadyRate float64
	RiseFor          time.Duration
	// StartTime is zero while it is assumed.
	StartTime time.Duration
	// MissRate is a fraction.
	MissRate float64
	// Waiting counts the requests that wait for a server.
	Waiting int32
	// Needed is the spare servers that the rate and the waiting requests call for. Pass it to History.Keep.
	Needed int32
	// Spare is Needed, or more while those of a higher demand, or of the time before the History, are kept.
	Spare int32
	// Idle means that there has been no demand for the policy's idleAfter, or none at all.
	Idle bool
	// AtMaximum means that the Fleet needs all the servers that it may have, or more.
	AtMaximum bool
}

// demandSizer is the Demand policy.
type demandSizer struct {
	policy            *autoscalingv1.Demand
	missRate, standby float64
	// idleAfter is zero when unset.
	idleAfter time.Duration
}

func newDemandSizer(path string, policy *autoscalingv1.Demand) (sizer, error) {
	d := demandSizer{policy: policy}
	var err error
	if policy.MaxReplicas < 1 {
		return nil, invalid("%s.demand.maxReplicas: is required; give the most servers that the Fleet may have", path)
	}
	if policy.MinReplicas < 0 || policy.MinReplicas > policy.MaxReplicas {
		return nil, invalid("%s.demand.minReplicas: must be from 0 to maxReplicas", path)
	}
	if d.missRate, err = parsePercent(cmp.Or(policy.MissRate, "0.1%"), 0.001, 50); err != nil {
		return nil, invalid("%s.demand.missRate: %v", path, err)
	}
	if d.standby, err = parsePercent(cmp.Or(policy.Standby, "0%"), 0, 100); err != nil {
		return nil, invalid("%s.demand.standby: %v", path, err)
	}
	if policy.IdleAfter == "" {
		return d, nil
	}
	if d.idleAfter, err = time.ParseDuration(policy.IdleAfter); err != nil || d.idleAfter < time.Second {
		return nil, invalid("%s.demand.idleAfter: %q is not a duration of at least 1s; use h, m and s, as in 15m", path, policy.IdleAfter)
	}
	return d, nil
}

// parsePercent returns a fraction. It insists on the sign, as 0.1 alone could be a tenth or a thousandth.
func parsePercent(text string, least, most float64) (float64, error) {
	number, signed := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := percent >= least && percent <= most; err != nil || !signed || !inRange {
		return 0, fmt.Errorf("%q is not a percentage from %v%% to %v%%; give a number and the %% sign", text, least, most)
	}
	return percent / 100, nil
}

func (d demandSizer) size(in Inputs) (Target, time.Time, error) {
	counted := requests{History: in.History, standby: d.standby}
	forecast := Forecast{StartTime: counted.latest.StartTime, MissRate: d.missRate}
	var review time.Time
	if last, idleAfter := d.silence(counted); in.Now.Before(last.Add(idleAfter)) {
		d.forecast(&forecast, counted)
		review = Earliest(in.Now.Add(reviewEvery), last.Add(idleAfter))
	} else {
		forecast.Idle = true
	}
	inUse, most := int64(counted.latest.InUse), int64(d.policy.MaxReplicas)
	wanted := inUse + int64(forecast.Spare)
	replicas := min(max(wanted, int64(d.policy.MinReplicas)), most)
	forecast.AtMaximum = inUse+int64(forecast.Needed) >= most
	return Target{Replicas: toReplicas(replicas), Limited: replicas != wanted, Max: d.policy.MaxReplicas, Demand: &forecast}, review, nil
}

// silence returns the time of the last demand, and how long after it the Fleet is idle.
func (d demandSizer) silence(r requests) (last time.Time, idleAfter time.Duration) {
	last = r.lastWanted
	if d.standby > 0 && r.lastSecondChoice.After(last) {
		last = r.lastSecondChoice
	}
	if d.idleAfter > 0 || last.IsZero() {
		return last, d.idleAfter
	}
	if r.countBefore(last, memory-longestIdleAfter) < fewestForGap {
		return last, usualIdleAfter
	}
	gap := float64(gapWindow) / max(r.countBefore(last, gapWindow), 1)
	return last, min(max(time.Duration(unlikelyGap*gap), usualIdleAfter), longestIdleAfter)
}

func (d demandSizer) forecast(f *Forecast, counted requests) {
	startTime := cmp.Or(f.StartTime, AssumedStartTime)
	steady := steadyEstimate(counted, startTime)
	f.Rate, f.SteadyRate, f.Waiting = steady.rate, steady.rate, counted.stillWaiting()
	// A crowd that waits takes the usual spare servers first, so it starts no more than one each.
	f.Needed = max(f.Waiting, steady.spare(d.missRate), 1)
	if sudden := suddenEstimate(counted, steady, startTime); sudden.load > steady.load {
		// Requests that keep coming need the backlog cleared as well.
		f.Rate, f.RiseFor = sudden.rate, sudden.window
		f.Needed = max(f.Needed, toReplicas(int64(f.Waiting)+int64(sudden.spare(d.missRate))))
	}
	f.Spare = max(f.Needed, counted.stillKept(), counted.stillInherited())
}

// FollowsDemand reports whether a policy holds a Demand policy, applied or not, and whether any of them has a standby share.
func FollowsDemand(policy *autoscalingv1.Policy) (follows, standby bool) {
	entries := []autoscalingv1.ChainEntry{{TimedPolicy: policy.TimedPolicy}}
	if policy.Type == autoscalingv1.PolicyChain {
		entries = policy.Chain
	}
	for i := range entries {
		basic := &entries[i].BasicPolicy
		if schedule := entries[i].Schedule; basic.Type == autoscalingv1.PolicySchedule && schedule != nil {
			basic = &schedule.Policy
		}
		if basic.Type == autoscalingv1.PolicyDemand && basic.Demand != nil {
			share, _ := parsePercent(basic.Demand.Standby, 0, 100)
			follows, standby = true, standby || share > 0
		}
	}
	return follows, standby
}

// RateOf reads a status's rate, in requests a second. One that no controller can have written reads as 0.
func RateOf(status *autoscalingv1.DemandStatus) float64 {
	perMinute, err := strconv.ParseFloat(status.PerMinute, 64)
	if usable := perMinute >= 0 && perMinute <= math.MaxInt32; err != nil || !usable {
		return 0
	}
	return perMinute / 60
}
