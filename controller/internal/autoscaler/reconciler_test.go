package autoscaler

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/internal/sizing"
)

func buffer(size int) string {
	return fmt.Sprintf(`type: Buffer, buffer: {bufferSize: %d, maxReplicas: 10}`, size)
}

func TestABufferFollowsItsFleet(t *testing.T) {
	t.Parallel()
	h := start(t)
	scaler := h.scaler("a", "game", buffer(2))
	status, ready := h.awaitReason(scaler, reasonFleetNotFound)
	require.False(t, status.AbleToScale)
	require.Equal(t, metav1.ConditionFalse, ready.Status)

	fleet := h.fleet("game")
	h.awaitReplicas(fleet, 2)
	began := time.Now()
	h.setStatus(fleet, `replicas: 9, allocatedReplicas: 9`)
	h.awaitReplicas(fleet, 10)
	t.Logf("reacted in %v", time.Since(began))
	status = h.awaitStatus(scaler, func(s autoscalingv1.FleetAutoscalerStatus) bool { return s.ScalingLimited })
	require.NotNil(t, status.LastScaleTime)
	status.LastScaleTime, status.Conditions = nil, nil
	require.Equal(t, autoscalingv1.FleetAutoscalerStatus{
		CurrentReplicas: 9, DesiredReplicas: 10, AbleToScale: true, ScalingLimited: true, LastAppliedPolicy: "Buffer", MaxReplicas: 10,
		ObservedGeneration: 1,
	}, status)

	h.patch(fleet, `spec: {replicas: null}`)
	h.awaitReplicas(fleet, 10)
	h.patch(scaler, `spec: {policy: {buffer: {maxReplicas: 20}}}`)
	h.awaitReplicas(fleet, 11)

	require.NoError(t, h.client.Delete(t.Context(), fleet))
	status, _ = h.awaitReason(scaler, reasonFleetNotFound)
	require.Zero(t, status.DesiredReplicas)
	require.Empty(t, status.LastAppliedPolicy)
}

func TestACounterPolicyShrinksInScaleDownOrder(t *testing.T) {
	t.Parallel()
	h := start(t)
	fleet := h.fleet("game")
	// Packed gives up the lone server on "quiet" first, and with it ten free rooms. By name, a and b would both go.
	for name, status := range map[string]string{
		"a": `state: Ready, nodeName: busy, counters: {rooms: {count: 8, capacity: 10}}`,
		"b": `state: Ready, nodeName: busy, counters: {rooms: {count: 8, capacity: 10}}`,
		"c": `state: Ready, nodeName: quiet, counters: {rooms: {count: 0, capacity: 10}}`,
		"d": `state: Shutdown, counters: {rooms: {count: 0, capacity: 10}}`,
	} {
		require.NoError(t, h.client.Create(t.Context(), parse[agonesv1.GameServer](t,
			`{metadata: {name: `+name+`, labels: {agones.dev/fleet: game}}, spec: `+serverSpec+`, status: {`+status+`}}`)))
	}
	scaler := h.scaler("a", "game", `type: Counter, counter: {key: rooms, bufferSize: 3, maxCapacity: 100}`)
	h.setStatus(fleet, `replicas: 3`)
	h.awaitReplicas(fleet, 2)

	h.patch(scaler, `spec: {policy: {counter: {key: seats}}}`)
	_, ready := h.awaitReason(scaler, sizing.ReasonInvalidPolicy)
	require.Contains(t, ready.Message, `no counter named "seats"`)
}

func TestAWebhookIsAskedOverTLSWhenDemandChanges(t *testing.T) {
	t.Parallel()
	h := start(t)
	requests := make(chan string, 100)
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		var review struct{ Request question }
		assert.NoError(t, err)
		assert.NoError(t, json.Unmarshal(body, &review))
		assert.NotEmpty(t, review.Request.UID)
		assert.Equal(t, "POST application/json", r.Method+" "+r.Header.Get("Content-Type"))
		requests <- strings.Replace(string(body), string(review.Request.UID), "", 1)
		fmt.Fprintf(w, `{"response": {"scale": true, "replicas": %d}}`, review.Request.Status.AllocatedReplicas+100)
	}))
	t.Cleanup(hook.Close)
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))

	fleet := h.fleet("game")
	scaler := h.scaler("a", "game", fmt.Sprintf(`type: Webhook, webhook: {url: %q, caBundle: %q}`, hook.URL, ca))
	h.awaitReplicas(fleet, 100)
	require.JSONEq(t, `{"response": null, "request": {"uid": "", "name": "game", "namespace": "`+h.namespace+`", "labels": {"mode": "duel"},
		"status": {"replicas": 0, "readyReplicas": 0, "reservedReplicas": 0, "allocatedReplicas": 0, "allocations": 0}}}`, <-requests)

	h.setStatus(fleet, `replicas: 100, readyReplicas: 100`)
	h.awaitStatus(scaler, func(s autoscalingv1.FleetAutoscalerStatus) bool { return s.CurrentReplicas == 100 })
	began := time.Now()
	for allocated := range 31 {
		h.setStatus(fleet, fmt.Sprint("allocatedReplicas: ", allocated))
	}
	h.awaitReplicas(fleet, 130)
	require.LessOrEqual(t, len(requests), 1+int(time.Since(began)/webhookRest))

	h.patch(scaler, `spec: {policy: {webhook: {caBundle: null}}}`)
	_, ready := h.awaitReason(scaler, sizing.ReasonWebhookFailed)
	require.Contains(t, ready.Message, "certificate")
	h.awaitReplicas(fleet, 130)
}

func TestAWebhookThatDeclinesCausesNoWrite(t *testing.T) {
	t.Parallel()
	h := start(t)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"response": {"scale": false}}`)
	}))
	t.Cleanup(hook.Close)
	fleet := h.fleet("game")
	h.setStatus(fleet, `replicas: 5`)
	status, _ := h.awaitReason(h.scaler("a", "game", fmt.Sprintf(`type: Webhook, webhook: {url: %q}`, hook.URL)), reasonScaling)
	require.Nil(t, status.LastScaleTime)
	require.NoError(t, h.client.Get(t.Context(), client.ObjectKeyFromObject(fleet), fleet))
	require.Nil(t, fleet.Spec.Replicas)
}

func TestSilentWebhooksStallNobody(t *testing.T) {
	t.Parallel()
	h := start(t)
	var waiting atomic.Int32
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		waiting.Add(1)
		<-r.Context().Done()
		waiting.Add(-1)
	}))
	t.Cleanup(hook.Close)
	awaitCalls := func(want int32) {
		sandboxtest.Eventually(t, fmt.Sprint(want, " open calls"), func() error {
			if n := waiting.Load(); n != want {
				return fmt.Errorf("there are %d", n)
			}
			return nil
		})
	}
	for i := range workers + 1 {
		name := fmt.Sprint("silent-", i)
		h.fleet(name)
		h.scaler(name, name, fmt.Sprintf(`type: Webhook, webhook: {url: %q}`, hook.URL))
	}
	awaitCalls(workers + 1)

	h.scaler("other", "other", buffer(3))
	h.awaitReplicas(h.fleet("other"), 3)
	require.NoError(t, h.client.DeleteAllOf(t.Context(), &autoscalingv1.FleetAutoscaler{}))
	awaitCalls(0)
}

func TestAChainFallsBackAndRecoversOnItsInterval(t *testing.T) {
	t.Parallel()
	h := start(t)
	var healthy atomic.Bool
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !healthy.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, `{"response": {"scale": true, "replicas": 7}}`)
	}))
	t.Cleanup(hook.Close)
	fleet := h.fleet("game")
	scaler := h.scaler("a", "game", fmt.Sprintf(`type: Chain, chain: [{id: hook, type: Webhook, webhook: {url: %q}}, {id: usual, %s},
		{id: unreached, type: Schedule, schedule: {activePeriod: {startCron: "5-1 * * * *"}, policy: {%[2]s}}}]`, hook.URL, buffer(2)))
	h.patch(scaler, `spec: {sync: {fixedInterval: {seconds: 1}}}`)

	status, ready := h.awaitReason(scaler, reasonScaling)
	require.Equal(t, "Chain:usual:Buffer", status.LastAppliedPolicy)
	require.Contains(t, ready.Message, "status 502")
	valid := meta.FindStatusCondition(status.Conditions, conditionValid)
	require.Equal(t, metav1.ConditionFalse, valid.Status)
	require.Contains(t, valid.Message, "spec.policy.chain[2].schedule.activePeriod.startCron")
	h.awaitReplicas(fleet, 2)

	healthy.Store(true)
	h.awaitReplicas(fleet, 7)
}

func TestTheElderOfTwoScalesWhileItsScheduleIsActive(t *testing.T) {
	t.Parallel()
	h := start(t)
	fleet := h.fleet("game")
	elder := h.scaler("a", "game", `type: Schedule, schedule: {between: {start: "2999-01-01T00:00:00Z"}, policy: {`+buffer(5)+`}}`)
	younger := h.scaler("b", "game", buffer(2))
	status, _ := h.awaitReason(elder, sizing.ReasonScheduleInactive)
	require.True(t, status.AbleToScale)
	h.awaitReplicas(fleet, 2)

	h.patch(elder, fmt.Sprintf(`spec: {policy: {schedule: {between: {start: %q}}}}`, time.Now().Add(2*time.Second).Format(time.RFC3339)))
	h.awaitReason(younger, reasonFleetTaken)
	h.awaitReplicas(fleet, 5)

	require.NoError(t, h.client.Delete(t.Context(), elder))
	h.awaitReplicas(fleet, 2)
}

func TestMetricsLastAsLongAsTheAutoscaler(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	h := start(t)
	awaitSeries := func(want map[string]int64) {
		sandboxtest.Eventually(t, "the series", func() error {
			var collected metricdata.ResourceMetrics
			err := reader.Collect(t.Context(), &collected)
			got := map[string]int64{}
			for _, scope := range collected.ScopeMetrics {
				for _, m := range scope.Metrics {
					series, _ := m.Data.(metricdata.Gauge[int64])
					for _, point := range series.DataPoints {
						got[m.Name+"{"+point.Attributes.Encoded(attribute.DefaultEncoder())+"}"] = point.Value
					}
				}
			}
			if err == nil && !assert.ObjectsAreEqual(want, got) {
				return fmt.Errorf("they are %v", got)
			}
			return err
		})
	}

	h.setStatus(h.fleet("game"), `replicas: 1`)
	scaler := h.scaler("a", "game", `type: Buffer, buffer: {bufferSize: 20%, minReplicas: 3, maxReplicas: 10}`)
	labels := "{fleet_name=game,name=a,namespace=" + h.namespace
	awaitSeries(map[string]int64{
		"agones_fleet_autoscalers_current_replicas_count" + labels + "}":      1,
		"agones_fleet_autoscalers_desired_replicas_count" + labels + "}":      3,
		"agones_fleet_autoscalers_able_to_scale" + labels + "}":               1,
		"agones_fleet_autoscalers_limited" + labels + "}":                     1,
		"agones_fleet_autoscalers_buffer_limits" + labels + ",type=min}":      3,
		"agones_fleet_autoscalers_buffer_limits" + labels + ",type=max}":      10,
		"agones_fleet_autoscalers_buffer_size" + labels + ",type=percentage}": 20,
	})
	require.NoError(t, h.client.Delete(t.Context(), scaler))
	awaitSeries(map[string]int64{})
}
