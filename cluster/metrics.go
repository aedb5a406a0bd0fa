package cluster

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/labelset"
)

const instrumentationScope = "github.com/billet-project/billet/cluster"

// writeKind says what a write to a GameServer is for.
type writeKind string

const (
	writeClaim    writeKind = "claim"
	writeFence    writeKind = "fence"
	writeSeal     writeKind = "seal"
	writeTakeBack writeKind = "take_back"
	writeRelease  writeKind = "release"
	writeExpire   writeKind = "not_confirmed"
)

type metrics struct {
	meter  metric.Meter
	tracer trace.Tracer

	writes, takeBacks, duplicateKeys, eventsShed, rolledBack metric.Int64Counter
	servers, longAllocated, inDoubt, keys, aside             metric.Int64ObservableGauge
	tries                                                    metric.Int64Histogram
}

func newMetrics() (*metrics, error) {
	m := &metrics{meter: otel.Meter(instrumentationScope), tracer: otel.Tracer(instrumentationScope)}
	var errs []error
	counter := func(name, help string) metric.Int64Counter {
		instrument, err := m.meter.Int64Counter(name, metric.WithDescription(help))
		errs = append(errs, err)
		return instrument
	}
	gauge := func(name, help string) metric.Int64ObservableGauge {
		instrument, err := m.meter.Int64ObservableGauge(name, metric.WithDescription(help))
		errs = append(errs, err)
		return instrument
	}
	m.writes = counter("billet_pool_writes_total", "Conditional writes to GameServers, by kind and result: ok, conflict, refused or unknown.")
	m.takeBacks = counter("billet_pool_take_backs_total", "Attempts that this cluster was asked to take back, by result.")
	m.duplicateKeys = counter("billet_pool_duplicate_keys_total", "Times that a key was seen to hold a second server in this cluster.")
	m.eventsShed = counter("billet_pool_events_shed_total", "Kubernetes Events left unwritten to spare the API server.")
	m.rolledBack = counter("billet_pool_rolled_back_servers_total",
		"GameServers seen to go back to an older version, as when etcd is restored.")
	m.servers = gauge("billet_pool_servers",
		"Ready and Allocated servers, by whether they are offered. Those with a lost Node or Pod are not, nor those set aside.")
	m.longAllocated = gauge("billet_pool_long_allocated_servers", "Allocated servers whose last allocation was unusually long ago.")
	m.inDoubt = gauge("billet_pool_writes_in_doubt", "Claiming writes that the API server has yet to settle.")
	m.aside = gauge("billet_pool_set_aside_servers",
		"Servers that are not offered, because claims on them are denied or a restore undid theirs.")
	m.keys = gauge("billet_pool_keys", "Keys that hold a server in this cluster.")
	// A series that first appears at 1 would show no increase, and so raise no alert.
	m.duplicateKeys.Add(context.Background(), 0)
	m.eventsShed.Add(context.Background(), 0)
	m.rolledBack.Add(context.Background(), 0)
	var err error
	m.tries, err = m.meter.Int64Histogram("agones_gameserver_allocations_retry_total",
		metric.WithDescription("Servers tried for each successful allocation."), metric.WithExplicitBucketBoundaries(1, 2, 3, 4, 5))
	return m, errors.Join(append(errs, err)...)
}

var success = metric.WithAttributes(attribute.String("status", "Success"))

func (m *metrics) succeeded(tries int) { m.tries.Record(context.Background(), int64(tries), success) }

var writeLabels = labelset.Pair("kind", "result")

func (m *metrics) wrote(kind writeKind, err error) {
	result := "unknown"
	switch {
	case err == nil:
		result = "ok"
	case apiclient.Code(err) == http.StatusConflict && lostRace(err):
		result = "conflict"
	case apiclient.Refused(err):
		result = "refused"
	}
	m.writes.Add(context.Background(), 1, writeLabels(string(kind), result))
}

func (m *metrics) tookBack(results []takeBackResult) {
	for _, result := range results {
		m.takeBacks.Add(context.Background(), 1, metric.WithAttributes(attribute.String("result", strings.ToLower(result.String()))))
	}
}

func (m *metrics) observe(p *Pool) (metric.Registration, error) {
	return m.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		longAgo := time.Now().Add(-p.options.LongAllocated).UnixNano()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, n := range p.namespaces {
			m.observeNamespace(observer, n, longAgo)
		}
		return nil
	}, m.servers, m.longAllocated, m.inDoubt, m.keys, m.aside)
}

func (m *metrics) observeNamespace(observer metric.Observer, n *namespace, longAgo int64) {
	var all, offered struct{ ready, allocated int64 }
	var long, inDoubt, aside int64
	for _, s := range n.servers {
		switch {
		case s.candidate == nil:
		case !s.candidate.Allocated:
			all.ready++
		default:
			all.allocated++
			if s.lastAllocated != 0 && s.lastAllocated < longAgo {
				long++
			}
		}
	}
	for _, s := range n.usable {
		if s.Allocated {
			offered.allocated++
		} else {
			offered.ready++
		}
	}
	for _, q := range n.queues {
		if q.batch != nil && q.batch.inDoubt {
			inDoubt++
		}
	}
	for name := range n.aside {
		if n.isAside(name) {
			aside++
		}
	}
	namespace := attribute.String("namespace", n.name)
	servers := func(count int64, state string, offered bool) {
		labels := metric.WithAttributes(namespace, attribute.String("state", state), attribute.Bool("offered", offered))
		observer.ObserveInt64(m.servers, count, labels)
	}
	servers(offered.ready, "Ready", true)
	servers(all.ready-offered.ready, "Ready", false)
	servers(offered.allocated, "Allocated", true)
	servers(all.allocated-offered.allocated, "Allocated", false)
	observer.ObserveInt64(m.longAllocated, long, metric.WithAttributes(namespace))
	observer.ObserveInt64(m.inDoubt, inDoubt, metric.WithAttributes(namespace))
	observer.ObserveInt64(m.aside, aside, metric.WithAttributes(namespace))
	observer.ObserveInt64(m.keys, int64(len(n.keys)), metric.WithAttributes(namespace))
}
