package observability_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// scaledFleet gives the metrics of counters, lists, autoscalers and releases something to report.
const scaledFleet = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: default, name: lobby}
spec:
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      counters: {rooms: {capacity: 4}}
      players: {initialCapacity: 6}
      lists: {players: {capacity: 10}}
      template:
        spec:
          containers: [{name: game, image: "` + node.SimulatedGame + `"}]
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {namespace: default, name: lobby}
spec:
  fleetName: lobby
  policy: {type: Buffer, buffer: {bufferSize: 1, maxReplicas: 2}}
---
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: default, name: ranked}
spec:
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          containers: [{name: game, image: "` + node.SimulatedGame + `"}]
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {namespace: default, name: ranked}
spec:
  fleetName: ranked
  policy: {type: Demand, demand: {minReplicas: 1, maxReplicas: 2}}
---
apiVersion: billet.dev/v1
kind: FleetRollout
metadata: {namespace: default, name: ranked}
spec: {fleetName: ranked}
`

// shape is what a dashboard relies on. Buckets are checked only where Agones's are known.
type shape struct {
	kind    dto.MetricType
	labels  string
	buckets []float64
}

const (
	gauge, counter, histogram = dto.MetricType_GAUGE, dto.MetricType_COUNTER, dto.MetricType_HISTOGRAM

	ofServers     = "fleet_name namespace type"
	ofAutoscalers = "fleet_name name namespace"
)

var (
	durations = []float64{0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3}
	doublings = []float64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}
	perNode   = []float64{
		0.00001, 1.00001, 2.00001, 3.00001, 4.00001, 5.00001, 6.00001, 7.00001, 8.00001, 9.00001, 10.00001, 11.00001, 12.00001, 13.00001,
		14.00001,
		15.00001, 16.00001, 32.00001, 40.00001, 50.00001, 60.00001, 70.00001, 80.00001, 90.00001, 100.00001, 110.00001, 120.00001,
	}
)

// These are all of Agones's metrics, without their prefix.
var (
	agonesController = map[string]shape{
		"gameservers_count":                          {gauge, ofServers, nil},
		"gameservers_total":                          {counter, ofServers, nil},
		"gameserver_state_duration":                  {histogram, ofServers, doublings},
		"gameserver_creation_duration":               {histogram, "fleet_name name namespace type", durations},
		"fleets_replicas_count":                      {gauge, "name namespace type", nil},
		"fleet_rollout_percent":                      {gauge, "name namespace type", nil},
		"fleet_counters":                             {gauge, "counter name namespace type", nil},
		"fleet_lists":                                {gauge, "list name namespace type", nil},
		"fleet_autoscalers_current_replicas_count":   {gauge, ofAutoscalers, nil},
		"fleet_autoscalers_desired_replicas_count":   {gauge, ofAutoscalers, nil},
		"fleet_autoscalers_able_to_scale":            {gauge, ofAutoscalers, nil},
		"fleet_autoscalers_limited":                  {gauge, ofAutoscalers, nil},
		"fleet_autoscalers_buffer_limits":            {gauge, ofAutoscalers + " type", nil},
		"fleet_autoscalers_buffer_size":              {gauge, ofAutoscalers + " type", nil},
		"gameserver_player_connected_total":          {gauge, "fleet_name name namespace", nil},
		"gameserver_player_capacity_total":           {gauge, "fleet_name name namespace", nil},
		"nodes_count":                                {gauge, "empty", nil},
		"gameservers_node_count":                     {histogram, "", perNode},
		"k8s_client_workqueue_depth":                 {gauge, "queue_name", nil},
		"k8s_client_workqueue_items_total":           {counter, "queue_name", nil},
		"k8s_client_workqueue_retries_total":         {counter, "queue_name", nil},
		"k8s_client_workqueue_latency_seconds":       {histogram, "queue_name", nil},
		"k8s_client_workqueue_work_duration_seconds": {histogram, "queue_name", nil},
	}
	agonesAllocator = map[string]shape{
		"gameserver_allocations_duration_seconds": {histogram, "cluster_name fleet_name is_multicluster scheduling_strategy status", durations},
		"gameserver_allocations_retry_total":      {histogram, "status", []float64{1, 2, 3, 4, 5}},
		"grpc_io_server_completed_rpcs":           {counter, "grpc_server_method grpc_server_status", nil},
		"grpc_io_server_server_latency":           {histogram, "grpc_server_method", nil},
	}
	agonesBoth = map[string]shape{
		"healthcheck_status":                       {gauge, "check", nil},
		"k8s_client_http_request_total":            {counter, "status_code verb", nil},
		"k8s_client_http_request_duration_seconds": {histogram, "endpoint verb", nil},
	}
)

type scrape map[string]*dto.MetricFamily

// awaitScrape waits until the services' metrics, taken together, pass the check.
func awaitScrape(t *testing.T, check func(scrape) error, services ...*sandbox.Service) {
	sandboxtest.Eventually(t, "the metrics", func() error {
		all := scrape{}
		for _, service := range services {
			text, err := service.Metrics(t.Context())
			if err != nil {
				return err
			}
			parser := expfmt.NewTextParser(model.LegacyValidation)
			families, err := parser.TextToMetricFamilies(strings.NewReader(text))
			require.NoError(t, err)
			for name, family := range families {
				family.Metric = append(family.Metric, all[name].GetMetric()...)
				all[name] = family
			}
		}
		return check(all)
	})
}

func labelsOf(series *dto.Metric) (names []string) {
	for _, label := range series.GetLabel() {
		names = append(names, label.GetName())
	}
	return slices.Sorted(slices.Values(names))
}

func (s scrape) has(name string, want shape) error {
	family := s[name]
	if family == nil {
		return fmt.Errorf("%s is missing", name)
	}
	for _, series := range family.GetMetric() {
		got := shape{kind: family.GetType(), labels: strings.Join(labelsOf(series), " ")}
		for _, bucket := range series.GetHistogram().GetBucket() {
			if want.buckets != nil && !math.IsInf(bucket.GetUpperBound(), 1) {
				got.buckets = append(got.buckets, bucket.GetUpperBound())
			}
		}
		if got.kind != want.kind || got.labels != want.labels || !slices.Equal(got.buckets, want.buckets) {
			return fmt.Errorf("%s is %v, not %v", name, got, want)
		}
	}
	return nil
}

func (w *world) agonesMetricsAreServed(t *testing.T) {
	serves := func(own map[string]shape) func(scrape) error {
		return func(s scrape) error {
			err := s.has("go_goroutines", shape{kind: gauge})
			for _, list := range []map[string]shape{own, agonesBoth} {
				for name, want := range list {
					err = errors.Join(err, s.has("agones_"+name, want))
				}
			}
			return err
		}
	}
	awaitScrape(t, serves(agonesController), w.entry.Controller)
	awaitScrape(t, serves(agonesAllocator), w.remote.Allocators...)
	awaitScrape(t, func(s scrape) error {
		free := s["agones_gameserver_player_capacity_total"].GetMetric()
		if len(free) == 0 || free[0].GetGauge().GetValue() != 6 {
			return fmt.Errorf("the free player slots are %v", free)
		}
		return nil
	}, w.entry.Controller)

	awaitScrape(t, func(s scrape) error {
		var successes, claims float64
		for _, series := range s["agones_gameserver_allocations_retry_total"].GetMetric() {
			successes += float64(series.GetHistogram().GetSampleCount())
		}
		servers, err := w.remote.Servers(t.Context())
		for _, server := range servers {
			if server.Status.State == "Allocated" {
				claims++
			}
		}
		if err == nil && successes != claims {
			return fmt.Errorf("%v allocations are counted as %v", claims, successes)
		}
		return err
	}, w.remote.Allocators...)
}

func (w *world) manualListsMetrics(t *testing.T) {
	manual, err := os.ReadFile("../../docs/observability.md")
	require.NoError(t, err)
	listed := regexp.MustCompile(`\bbillet_[a-z_]+`).FindAllString(string(manual), -1)
	listed = slices.Compact(slices.Sorted(slices.Values(listed)))
	awaitScrape(t, func(s scrape) error {
		live := slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return !strings.HasPrefix(name, "billet_") })
		if !slices.Equal(listed, live) {
			return fmt.Errorf("the manual lists\n%v\nbut these are served:\n%v", listed, live)
		}
		return nil
	}, w.entry.Allocators[0], w.entry.Controller)
}

func (w *world) crashIsCounted(t *testing.T) {
	request := &billetv1.AllocateRequest{Allocation: sandbox.Request(), Wait: durationpb.New(time.Minute)}
	request.Allocation.MultiClusterSetting = nil
	request.Allocation.GameServerSelectors[0].MatchLabels["agones.dev/fleet"] = "lobby"
	got, err := w.dial(t, w.entry.Allocators[0]).Allocate(t.Context(), request)
	require.NoError(t, err)
	require.NoError(t, w.entry.Nodes.EndContainer(t.Context(), sandbox.Namespace, got.GetServer().GetGameServerName(), "game", 1))
	counted := regexp.MustCompile(`(?m)^billet_fleet_matches_total\{fleet_name="lobby",namespace="default",outcome="crashed"\} 1$`)
	sandboxtest.Eventually(t, "the crash to be counted", func() error {
		text, err := w.entry.Controller.Metrics(t.Context())
		if err == nil && !counted.MatchString(text) {
			err = fmt.Errorf("there are %q", regexp.MustCompile(`(?m)^billet_fleet_matches_total.*`).FindAllString(text, -1))
		}
		return err
	})
}
