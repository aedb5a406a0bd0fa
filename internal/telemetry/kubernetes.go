package telemetry

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	clientmetrics "k8s.io/client-go/tools/metrics"
	controllermetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/billet-project/billet/internal/labelset"
)

const instrumentation = "billet/telemetry"

// clientMetrics takes client-go's reports of its requests.
type clientMetrics struct {
	requests metric.Int64Counter
	seconds  metric.Float64Histogram
}

func measureKubernetesClient() error {
	meter := otel.Meter(instrumentation)
	requests, requestsErr := meter.Int64Counter("agones_k8s_client_http_request_total",
		metric.WithDescription("Requests to the API server."))
	seconds, secondsErr := meter.Float64Histogram("agones_k8s_client_http_request_duration_seconds",
		metric.WithDescription("How long requests to the API server took."),
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3))
	// clientmetrics.Register works only once, and controller-runtime has used that up.
	recorder := clientMetrics{requests: requests, seconds: seconds}
	clientmetrics.RequestResult, clientmetrics.RequestLatency = recorder, recorder
	return errors.Join(requestsErr, secondsErr, prometheus.Register(workQueues{}))
}

var requestLabels, latencyLabels = labelset.Pair("status_code", "verb"), labelset.Pair("endpoint", "verb")

func (m clientMetrics) Increment(ctx context.Context, code, verb, _ string) {
	m.requests.Add(ctx, 1, requestLabels(code, verb))
}

func (m clientMetrics) Observe(ctx context.Context, verb string, template url.URL, took time.Duration) {
	m.seconds.Record(ctx, took.Seconds(), latencyLabels(endpointOf(template.Path), verb))
}

// endpointOf takes out the namespace, which client-go's template leaves in some paths.
func endpointOf(path string) string {
	before, rest, namespaced := strings.Cut(path, "/namespaces/")
	if _, after, more := strings.Cut(rest, "/"); namespaced && more {
		return before + "/namespaces/{namespace}/" + after
	}
	return path
}

// workQueues shows controller-runtime's queue metrics under the names that Agones's dashboards query.
type workQueues struct{}

var workQueueNames = map[string]string{
	"workqueue_depth":                  "agones_k8s_client_workqueue_depth",
	"workqueue_adds_total":             "agones_k8s_client_workqueue_items_total",
	"workqueue_retries_total":          "agones_k8s_client_workqueue_retries_total",
	"workqueue_queue_duration_seconds": "agones_k8s_client_workqueue_latency_seconds",
	"workqueue_work_duration_seconds":  "agones_k8s_client_workqueue_work_duration_seconds",
}

// Describe sends nothing, since the queues are not known in advance.
func (workQueues) Describe(chan<- *prometheus.Desc) {}

func (workQueues) Collect(out chan<- prometheus.Metric) {
	families, err := controllermetrics.Registry.Gather()
	if err != nil {
		otel.Handle(err)
	}
	for _, family := range families {
		name, wanted := workQueueNames[family.GetName()]
		if !wanted {
			continue
		}
		desc := prometheus.NewDesc(name, family.GetHelp(), []string{"queue_name"}, nil)
		depths := map[string]float64{} // one series for each priority
		for _, series := range family.GetMetric() {
			switch queue := queueOf(series); family.GetType() {
			case dto.MetricType_GAUGE:
				depths[queue] += series.GetGauge().GetValue()
			case dto.MetricType_COUNTER:
				out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, series.GetCounter().GetValue(), queue)
			default:
				histogram, buckets := series.GetHistogram(), map[float64]uint64{}
				for _, bucket := range histogram.GetBucket() {
					buckets[bucket.GetUpperBound()] = bucket.GetCumulativeCount()
				}
				out <- prometheus.MustNewConstHistogram(desc, histogram.GetSampleCount(), histogram.GetSampleSum(), buckets, queue)
			}
		}
		for queue, depth := range depths {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, depth, queue)
		}
	}
}

func queueOf(series *dto.Metric) string {
	for _, label := range series.GetLabel() {
		if label.GetName() == "name" {
			return label.GetValue()
		}
	}
	return ""
}
