package autoscaler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

func TestAControllerThatStartsGoesOnFromTheStatus(t *testing.T) {
	for name, tc := range map[string]struct {
		status      string
		inUse, want int32
	}{
		"idle":                             {`desiredReplicas: 2, demand: {perMinute: "0", spare: 0}`, 2, 2},
		"spare servers are replaced":       {`desiredReplicas: 30, demand: {perMinute: "1", spare: 20}`, 15, 35},
		"a crowd keeps its servers":        {`desiredReplicas: 500, demand: {perMinute: "0", spare: 500, waiting: 500}`, 0, 500},
		"and gets no more if since served": {`desiredReplicas: 500, demand: {perMinute: "0", spare: 500, waiting: 500}`, 400, 500},
		"a few waiters among the spare":    {`desiredReplicas: 9, demand: {perMinute: "0.5", spare: 9, waiting: 3}`, 0, 9},
		"a new autoscaler":                 {``, 4, 12},
		"a rate that nobody wrote":         {`desiredReplicas: 5, demand: {perMinute: "NaN", spare: 5}`, 0, 5},
	} {
		scaler := parse[autoscalingv1.FleetAutoscaler](t,
			`{spec: {policy: {type: Demand, demand: {maxReplicas: 2000}}}, status: {`+tc.status+`}}`)
		fleet, now := parse[agonesv1.Fleet](t, `spec: {replicas: 12}`), time.Now()
		known := histories{byScaler: map[types.NamespacedName]*history{}}
		past := known.observe(scaler, fleet, activity{inUse: tc.inUse}, now)
		got, err := sizing.Parse(&scaler.Spec.Policy, nil, now).Decide(sizing.Inputs{Now: now, History: past})
		require.NoError(t, err, name)
		assert.Equal(t, tc.want, got.Replicas, name)
	}
}
