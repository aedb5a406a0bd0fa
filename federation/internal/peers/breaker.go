package peers

import (
	"sync"
	"time"
)

const (
	faultsToSetAside = 3
	// stall is how long calls may all go unanswered before new ones go elsewhere.
	stall = 1500 * time.Millisecond
	// A shorter timeout says more about the caller's deadline than about the cluster.
	tellingTimeout = 400 * time.Millisecond
	damningTimeout = 900 * time.Millisecond

	firstPeriod   = time.Second
	longestPeriod = 30 * time.Second
)

// Result is what a call says about the cluster's health.
type Result uint8

// The results.
const (
	// Worked means that the cluster stored a claim.
	Worked Result = iota
	// Answered means full or refused. Such answers come from memory, so they show little.
	Answered
	Faulted
	TimedOut
	// Dropped means that the caller left, or the connection failed, which the connection itself judges.
	Dropped
)

// Breaker sets a cluster aside when its calls fail, for growing periods. The zero value is ready to use.
type Breaker struct {
	mu       sync.Mutex
	inFlight int
	// waitingSince is the last sign of progress while calls are in flight.
	waitingSince time.Time
	lastWorked   time.Time
	faults       int
	cause        string

	aside   bool
	probing bool
	// onTrial lets one call through at a time, and one fault sets the cluster aside again.
	onTrial bool
	until   time.Time
	period  time.Duration
}

// Begin notes that a call was sent.
func (b *Breaker) Begin(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.inFlight++; b.inFlight == 1 {
		b.waitingSince = now
	}
}

// End notes a call's result, and reports whether it set the cluster aside.
func (b *Breaker) End(began, now time.Time, result Result, cause string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	switch took := now.Sub(began); {
	case result == Worked:
		b.waitingSince, b.lastWorked, b.faults, b.aside, b.onTrial = now, now, 0, false, false
		b.period /= 2 // periods grow only while successes are few
		return false
	case result == Answered:
		b.waitingSince, b.onTrial = now, false
		return false
	case result == Dropped, b.aside, b.lastWorked.After(began), result == TimedOut && took < tellingTimeout:
		return false
	case b.onTrial, result == TimedOut && took >= damningTimeout:
		b.faults = faultsToSetAside
	default:
		b.faults++
	}
	if b.cause = cause; b.faults < faultsToSetAside {
		return false
	}
	b.setAside(now)
	return true
}

func (b *Breaker) setAside(now time.Time) {
	b.period = min(max(2*b.period, firstPeriod), longestPeriod)
	b.aside, b.onTrial, b.until = true, false, now.Add(b.period)
}

// Avoid reports whether new calls should go elsewhere, and why.
func (b *Breaker) Avoid(now time.Time) (cause string, avoid bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.aside, b.onTrial && b.inFlight > 0:
		return b.cause, true
	case b.inFlight > 0 && now.Sub(b.waitingSince) > stall:
		return "its calls are going unanswered", true
	}
	return "", false
}

// Failed reports whether the cluster is set aside for its faults, and is not merely slow.
func (b *Breaker) Failed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.aside || b.onTrial
}

// ProbeDue reports, once for each period, that the period is over. Probed must follow.
func (b *Breaker) ProbeDue(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.aside && !b.probing && !now.Before(b.until)
	b.probing = b.probing || due
	return due
}

// Probed puts the cluster on trial, or sets it aside for longer.
func (b *Breaker) Probed(now time.Time, passed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch b.probing = false; {
	case !b.aside:
	case passed:
		b.aside, b.onTrial = false, true
	default:
		b.setAside(now)
	}
}
