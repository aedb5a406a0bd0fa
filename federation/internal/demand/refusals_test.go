package demand

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

func TestRefusalsAreToldSeldomAndForgotten(t *testing.T) {
	var refusals Refusals
	start := time.Now()
	assert.True(t, refusals.note("games", "arena", start))
	assert.False(t, refusals.note("games", "arena", start.Add(refusalGap/2)))
	assert.True(t, refusals.note("games", "arena", start.Add(refusalGap)))
	refusals.Hear("refused games/duel")
	refusals.Hear("something newer games/lobby")
	assert.Equal(t, map[string]bool{"arena": true, "duel": true}, refusals.Lately("games", start.Add(refusedFor)))
	assert.Empty(t, refusals.Lately("other", start))
	assert.Empty(t, refusals.Lately("games", time.Now().Add(2*refusedFor)))

	for i := range 2 * maxRefused {
		refusals.note("games", strconv.Itoa(i), start)
	}
	assert.Len(t, refusals.Lately("games", start), maxRefused)
}

func TestAFleetIsIdleWhenItIsMeantToHaveNoSpareServer(t *testing.T) {
	for _, tc := range []struct {
		fleet, scaler string
		want          bool
	}{
		{`{spec: {replicas: 0}, status: {allocatedReplicas: 2}}`, `{}`, true},
		{`{spec: {replicas: 2}, status: {allocatedReplicas: 2}}`, `{}`, false},
		{`{spec: {replicas: 2}}`, `{status: {ableToScale: true, demand: {spare: 0}}}`, true},
		{`{spec: {replicas: 2}}`, `{status: {ableToScale: true, demand: {spare: 0, waiting: 1}}}`, false},
		{`{spec: {replicas: 2}}`, `{status: {ableToScale: true, demand: {spare: 3}}}`, false},
		{`{spec: {replicas: 2}}`, `{status: {ableToScale: false, demand: {spare: 0}}}`, false},
	} {
		fleet := Fleet{fleetResource: parse[fleetResource](t, tc.fleet)}
		fleet.Autoscalers = append(fleet.Autoscalers, parse[autoscalingv1.FleetAutoscaler](t, tc.scaler))
		assert.Equal(t, tc.want, fleet.describe(time.Now()).GetIdle(), "%s %s", tc.fleet, tc.scaler)
	}
}
