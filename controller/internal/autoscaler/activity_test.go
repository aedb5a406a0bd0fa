package autoscaler

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// lives moves the servers of one Fleet through their states.
type lives struct {
	activities
	now     time.Time
	servers []*agonesv1.GameServer
}

func newLives() *lives {
	return &lives{activities: activities{byFleet: map[types.NamespacedName]activity{}, starting: map[types.UID]startup{}}}
}

func (l *lives) create() int {
	server := &agonesv1.GameServer{}
	server.UID, server.Labels = types.UID(strconv.Itoa(len(l.servers))), map[string]string{agonesv1.FleetLabel: "arena"}
	l.servers = append(l.servers, server)
	l.created(server, l.now)
	l.observe(nil, server, l.now)
	return len(l.servers) - 1
}

func (l *lives) move(i int, after time.Duration, state agonesv1.State, reason string) {
	next := l.servers[i].DeepCopy()
	l.now, next.Status.State, next.Status.Reason = l.now.Add(after), state, reason
	l.observe(l.servers[i], next, l.now)
	l.servers[i] = next
}

func (l *lives) fleet() activity { return l.of(types.NamespacedName{Name: "arena"}) }

func TestAServerCountsOnceForEachMatchAndIsTimedOnce(t *testing.T) {
	l := newLives()
	server := l.create()
	l.move(server, time.Second, agonesv1.StateStarting, "Unschedulable")
	l.move(server, time.Minute, agonesv1.StateReady, "")
	for _, state := range []agonesv1.State{"Reserved", "Allocated", "Allocated", "RequestReady", "Ready", "Allocated"} {
		l.move(server, time.Hour, state, "")
	}
	took := time.Minute + time.Second + reaction
	assert.Equal(t, activity{inUse: 1, taken: 2, starts: 1, startTime: took, nodeWait: took}, l.fleet())
	l.observe(l.servers[server], nil, l.now)
	assert.Zero(t, l.fleet().inUse)
	assert.Empty(t, l.starting)
}

func TestALineForFullNodesDoesNotLengthenTheStartTime(t *testing.T) {
	l := newLives()
	for range 50 {
		l.move(l.create(), 0, agonesv1.StateStarting, "Unschedulable")
	}
	for server := range 50 {
		l.move(server, 10*time.Second, agonesv1.StateReady, "")
	}
	assert.Equal(t, 10*time.Second+reaction, l.fleet().startTime)
}

func TestAnEarlierControllersStartTimeFades(t *testing.T) {
	assert.Equal(t, 200*time.Second, activity{}.startTimeAfter(200*time.Second))
	assert.Equal(t, 191*time.Second, activity{starts: 1, startTime: 20 * time.Second}.startTimeAfter(200*time.Second))
	assert.Equal(t, 20*time.Second, activity{starts: startsAveraged, startTime: 20 * time.Second}.startTimeAfter(200*time.Second))
	assert.Equal(t, 20*time.Second, activity{starts: 1, startTime: 20 * time.Second}.startTimeAfter(0))
}
