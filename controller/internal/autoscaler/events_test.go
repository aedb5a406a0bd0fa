package autoscaler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestEventsAreThoseOfAgones(t *testing.T) {
	t.Parallel()
	h := start(t)
	h.fleet("a")
	h.fleet("b")
	const buffer = `type: Buffer, buffer: {bufferSize: 2, minReplicas: 5, maxReplicas: 9}`
	h.scaler("limited", "a", buffer)
	h.scaler("rival", "a", buffer)
	h.scaler("lost", "none", buffer)
	h.scaler("failing", "b", `type: Counter, counter: {key: missing, bufferSize: 1, maxCapacity: 9}`)
	sandboxtest.Eventually(t, "the Events", func() error {
		var list corev1.EventList
		require.NoError(t, h.client.List(t.Context(), &list))
		var all string
		for _, e := range list.Items {
			all += fmt.Sprintln(e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
		}
		for _, want := range []string{
			"limited Normal AutoScalingFleet Scaling fleet a from 0 to 5", "limited Warning ScalingLimited",
			"rival Warning AutoScalingFleetError", "lost Warning FailedGetFleet",
			"failing Warning FleetAutoscaler Error calculating desired fleet size on FleetAutoscaler",
		} {
			if !strings.Contains(all, want) {
				return fmt.Errorf("no %q in:\n%s", want, all)
			}
		}
		return nil
	})
}

func TestGaugesDescribeTheBufferInForce(t *testing.T) {
	const (
		seven     = `type: Buffer, buffer: {bufferSize: 1, maxReplicas: 7}`
		scheduled = `type: Schedule, schedule: {policy: {type: Buffer, buffer: {bufferSize: 1, maxReplicas: 8}}}`
		chain     = `type: Chain, chain: [{id: peak, ` + scheduled + `}, {` + seven + `}]`
	)
	for _, tc := range []struct {
		policy, applied string
		most            int32
	}{
		{seven, "", 7},
		{`type: Webhook, buffer: {bufferSize: 1, maxReplicas: 7}`, "Webhook", 0},
		{scheduled, "Schedule", 8},
		{scheduled, "", 0},
		{chain, "Chain:peak:Schedule", 8},
		{chain, "Chain:1:Buffer", 7},
		{chain, "", 0},
	} {
		scaler := parse[autoscalingv1.FleetAutoscaler](t, `{spec: {policy: {`+tc.policy+`}}, status: {lastAppliedPolicy: "`+tc.applied+`"}}`)
		var most int32
		if policy := inForce(scaler); policy.Type == autoscalingv1.PolicyBuffer {
			most = policy.Buffer.MaxReplicas
		}
		require.Equal(t, tc.most, most, tc)
	}
}
