package gameserverset

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
)

type step struct {
	state  agonesv1.State
	reason string
}

// live takes a new server through steps, all at the given age.
func live(b *backoff, born time.Time, age time.Duration, steps ...step) {
	server := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(born)}}
	server.Status.State = agonesv1.StateScheduled
	for _, s := range steps {
		next := server.DeepCopy()
		next.Status.State, next.Status.Reason = s.state, s.reason
		b.observe(serverindex.Change{Old: server, New: next}, born.Add(age))
		server = next
	}
}

var (
	becomesReady = step{state: agonesv1.StateReady}
	crashes      = step{agonesv1.StateUnhealthy, ending.GameExited}
)

// pauses runs rounds of servers that all live the same life, and returns the seconds waited before each.
func pauses(b *backoff, now *time.Time, age time.Duration, steps ...step) (seconds [8]int) {
	for i := range seconds {
		count, wait := b.allow(500, *now)
		if count == 0 {
			*now = now.Add(wait)
			count, _ = b.allow(500, *now)
		}
		seconds[i] = int(wait.Seconds())
		for range count {
			live(b, *now, age, steps...)
		}
	}
	return seconds
}

func TestWhatSlowsCreation(t *testing.T) {
	slowing := [8]int{0, 0, 0, 1, 2, 4, 8, 10}
	for name, tc := range map[string]struct {
		age   time.Duration
		steps []step
		want  [8]int
	}{
		"a crash before Ready":        {0, []step{crashes}, slowing},
		"a refused Pod":               {0, []step{{agonesv1.StateError, "PodRefused"}}, slowing},
		"SDK Shutdown before Ready":   {0, []step{{state: agonesv1.StateShutdown}}, slowing},
		"a crash just after Ready":    {0, []step{becomesReady, crashes}, slowing},
		"a crash long after Ready":    {time.Minute, []step{becomesReady, crashes}, [8]int{}},
		"a crash in a match":          {0, []step{becomesReady, {state: agonesv1.StateAllocated}, crashes}, [8]int{}},
		"an eviction after Ready":     {0, []step{becomesReady, {agonesv1.StateUnhealthy, "Evicted"}}, [8]int{}},
		"a scale-down while starting": {0, []step{{agonesv1.StateShutdown, reasonScaledDown}}, [8]int{}},
	} {
		now := time.Unix(0, 0)
		assert.Equal(t, tc.want, pauses(&backoff{maxDelay: 10 * time.Second}, &now, tc.age, tc.steps...), name)
	}
}

func TestRecovery(t *testing.T) {
	b, now := &backoff{maxDelay: time.Minute}, time.Unix(0, 0)
	pauses(b, &now, 0, crashes)
	now = now.Add(time.Minute)
	count, _ := b.allow(500, now)
	assert.Equal(t, trialRound, count)
	live(b, now, 0, becomesReady)
	count, _ = b.allow(500, now)
	assert.Equal(t, fullRound, count, "one success lifts it")

	pauses(b, &now, 0, becomesReady, crashes)
	assert.Equal(t, probation, b.rest(now), "Ready is not enough for a game that crashed after it")
	assert.Zero(t, b.rest(now.Add(probation)))
	count, _ = b.allow(500, now.Add(probation))
	assert.Equal(t, fullRound, count)
}
