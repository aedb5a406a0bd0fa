package peers

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script drives a Breaker on a clock of its own.
type script struct {
	Breaker
	now time.Time
}

func newScript() *script { return &script{now: time.Unix(1_000_000, 0)} }

func (s *script) call(took time.Duration, result Result) {
	began := s.now
	s.Begin(began)
	s.now = s.now.Add(took)
	s.End(began, s.now, result, "boom")
}

func (s *script) avoided() bool {
	_, avoid := s.Avoid(s.now)
	return avoid
}

// period waits until a probe is due, and says how long that took.
func (s *script) period() time.Duration {
	began := s.now
	for !s.ProbeDue(s.now) {
		s.now = s.now.Add(100 * time.Millisecond)
	}
	return s.now.Sub(began)
}

func TestBreakerNeedsEvidence(t *testing.T) {
	const ms = time.Millisecond
	type call struct {
		took   time.Duration
		result Result
	}
	fault, full := call{ms, Faulted}, call{ms, Answered}
	for name, tc := range map[string]struct {
		calls []call
		aside bool
	}{
		"two faults":                      {[]call{fault, fault}, false},
		"three faults":                    {[]call{fault, fault, fault}, true},
		"a success clears the count":      {[]call{fault, fault, {ms, Worked}, fault, fault}, false},
		"full is not ill health":          {[]call{full, full, full, full}, false},
		"full is not good health either":  {[]call{fault, full, fault, full, fault}, true},
		"one long silence":                {[]call{{time.Second, TimedOut}}, true},
		"three middling timeouts":         {[]call{{500 * ms, TimedOut}, {500 * ms, TimedOut}, {500 * ms, TimedOut}}, true},
		"impatient callers prove nothing": {[]call{{50 * ms, TimedOut}, {50 * ms, TimedOut}, {50 * ms, TimedOut}, {50 * ms, TimedOut}}, false},
		"nor do callers who leave":        {[]call{{time.Second, Dropped}, {time.Second, Dropped}, {time.Second, Dropped}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript()
			for _, c := range tc.calls {
				s.call(c.took, c.result)
			}
			assert.Equal(t, tc.aside, s.avoided())
		})
	}
}

func TestATimeoutAmongSuccessesIsNoFault(t *testing.T) {
	s := newScript()
	began := s.now
	s.Begin(began)
	s.call(time.Second, Worked)
	assert.False(t, s.End(began, s.now.Add(time.Second), TimedOut, "slow"))
}

func TestAStallDivertsNewCallsUntilAnyAnswer(t *testing.T) {
	s := newScript()
	began := s.now
	s.Begin(began)
	s.now = s.now.Add(stall)
	require.False(t, s.avoided())
	s.now = s.now.Add(time.Millisecond)
	require.True(t, s.avoided())
	s.End(began, s.now, Worked, "")
	assert.False(t, s.avoided())
}

func TestPeriodsGrowAreCappedAndForgiven(t *testing.T) {
	s := newScript()
	s.call(time.Second, TimedOut)
	for _, seconds := range []int{1, 2, 4, 8, 16, 30} {
		require.Equal(t, time.Duration(seconds)*time.Second, s.period())
		require.False(t, s.ProbeDue(s.now), "one probe at a time")
		s.Probed(s.now, false)
	}
	require.Equal(t, longestPeriod, s.period())

	s.Probed(s.now, true)
	require.False(t, s.avoided())
	s.Begin(s.now)
	require.True(t, s.avoided(), "a trial takes one call at a time")
	require.True(t, s.End(s.now, s.now, Faulted, "boom"), "and one fault ends it")

	s.period()
	s.Probed(s.now, true)
	s.call(time.Millisecond, Worked)
	s.call(time.Second, TimedOut)
	require.Equal(t, longestPeriod, s.period(), "one success is not enough")

	s.Probed(s.now, true)
	for range 6 {
		s.call(time.Millisecond, Worked)
	}
	s.call(time.Second, TimedOut)
	assert.Equal(t, firstPeriod, s.period())
}
