package autoscaler

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	sandboxtest.Main(m)
}

const serverSpec = `{counters: {rooms: {capacity: 10}}, template: {spec: {containers: [{name: game, image: billet-udp-game}]}}}`

// harness is a namespace where only the autoscaler runs. The test plays the Fleet's controller.
type harness struct {
	*testing.T
	client    client.Client
	namespace string
}

func start(t *testing.T) harness {
	t.Helper()
	cluster := sandboxtest.Cluster(t)
	namespace := sandboxtest.Namespace(t, cluster)
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	require.NoError(t, agonesv1.AddToScheme(scheme))
	require.NoError(t, autoscalingv1.AddToScheme(scheme))
	mgr, err := ctrl.NewManager(cluster.Config, ctrl.Options{
		Scheme:     scheme,
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	require.NoError(t, Setup(mgr))

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { err = mgr.Start(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		require.NoError(t, err)
	})
	live, dialErr := client.New(cluster.Config, client.Options{Scheme: scheme})
	require.NoError(t, dialErr)
	return harness{t, client.NewNamespacedClient(live, namespace), namespace}
}

func (h harness) fleet(name string) *agonesv1.Fleet {
	h.Helper()
	fleet := parse[agonesv1.Fleet](h.T, `{metadata: {name: `+name+`, labels: {mode: duel}}, spec: {template: {spec: `+serverSpec+`}}}`)
	require.NoError(h, h.client.Create(h.Context(), fleet))
	return fleet
}

// scaler's interval is so long that only a reaction can pass a test.
func (h harness) scaler(name, fleet, policy string) *autoscalingv1.FleetAutoscaler {
	h.Helper()
	scaler := parse[autoscalingv1.FleetAutoscaler](h.T,
		`{metadata: {name: `+name+`}, spec: {fleetName: `+fleet+`, sync: {fixedInterval: {seconds: 3600}}, policy: {`+policy+`}}}`)
	require.NoError(h, h.client.Create(h.Context(), scaler))
	return scaler
}

func (h harness) merge(text string) client.Patch {
	h.Helper()
	patch, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(h, err)
	return client.RawPatch(types.MergePatchType, patch)
}

func (h harness) patch(object client.Object, text string) {
	h.Helper()
	require.NoError(h, h.client.Patch(h.Context(), object, h.merge(text)))
}

func (h harness) setStatus(fleet *agonesv1.Fleet, status string) {
	h.Helper()
	require.NoError(h, h.client.Status().Patch(h.Context(), fleet, h.merge("status: {"+status+"}")))
}

func (h harness) awaitReplicas(fleet *agonesv1.Fleet, want int32) {
	h.Helper()
	sandboxtest.Eventually(h, fmt.Sprint(want, " replicas"), func() error {
		var now agonesv1.Fleet
		if err := h.client.Get(h.Context(), client.ObjectKeyFromObject(fleet), &now); err != nil {
			return err
		}
		if now.Spec.Replicas == nil {
			return fmt.Errorf("%s has no replicas", now.Name)
		} else if *now.Spec.Replicas != want {
			return fmt.Errorf("%s has %d", now.Name, *now.Spec.Replicas)
		}
		return nil
	})
}

func (h harness) awaitStatus(
	scaler *autoscalingv1.FleetAutoscaler, holds func(autoscalingv1.FleetAutoscalerStatus) bool,
) autoscalingv1.FleetAutoscalerStatus {
	h.Helper()
	var now autoscalingv1.FleetAutoscaler
	sandboxtest.Eventually(h, "the autoscaler's status", func() error {
		now = autoscalingv1.FleetAutoscaler{}
		if err := h.client.Get(h.Context(), client.ObjectKeyFromObject(scaler), &now); err != nil || holds(now.Status) {
			return err
		}
		return fmt.Errorf("it is %+v", now.Status)
	})
	return now.Status
}

func (h harness) awaitReason(
	scaler *autoscalingv1.FleetAutoscaler, reason string,
) (autoscalingv1.FleetAutoscalerStatus, *metav1.Condition) {
	h.Helper()
	var ready *metav1.Condition
	status := h.awaitStatus(scaler, func(status autoscalingv1.FleetAutoscalerStatus) bool {
		ready = meta.FindStatusCondition(status.Conditions, conditionReady)
		return ready != nil && ready.Reason == reason
	})
	return status, ready
}

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), value))
	return value
}
