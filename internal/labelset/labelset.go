// Package labelset keeps metrics' label sets, which cost more to build, sort and hash than a measurement does to record.
package labelset

import (
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// maxKept bounds the sets that one function keeps. Any others are built on each use.
const maxKept = 1024

// Cached returns a function that gives a key's labels, building them only the first time. It is safe for concurrent use.
func Cached[K comparable](build func(K) []attribute.KeyValue) func(K) metric.MeasurementOption {
	var mu sync.Mutex
	kept := map[K]metric.MeasurementOption{}
	return func(key K) metric.MeasurementOption {
		mu.Lock()
		defer mu.Unlock()
		labels, ok := kept[key]
		if !ok {
			labels = metric.WithAttributeSet(attribute.NewSet(build(key)...))
			if len(kept) < maxKept {
				kept[key] = labels
			}
		}
		return labels
	}
}

// Pair is Cached for two labels whose values are text.
func Pair(first, second attribute.Key) func(string, string) metric.MeasurementOption {
	of := Cached(func(values [2]string) []attribute.KeyValue {
		return []attribute.KeyValue{first.String(values[0]), second.String(values[1])}
	})
	return func(a, b string) metric.MeasurementOption { return of([2]string{a, b}) }
}
