package labelset

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

func setOf(labels metric.MeasurementOption) attribute.Set {
	return metric.NewAddConfig([]metric.AddOption{labels}).Attributes()
}

func TestOnlySetsPastTheBoundAreBuiltAgain(t *testing.T) {
	built := 0
	of := Cached(func(number int) []attribute.KeyValue {
		built++
		return []attribute.KeyValue{attribute.Int("number", number)}
	})
	const extra = 5
	for range 2 {
		for number := range maxKept + extra {
			assert.Equal(t, attribute.NewSet(attribute.Int("number", number)), setOf(of(number)))
		}
	}
	assert.Equal(t, maxKept+2*extra, built)
}

func TestAPairKeepsItsValuesApart(t *testing.T) {
	of := Pair("verb", "code")
	assert.Equal(t, attribute.NewSet(attribute.String("verb", "a"), attribute.String("code", "b")), setOf(of("a", "b")))
	assert.Equal(t, attribute.NewSet(attribute.String("verb", "b"), attribute.String("code", "a")), setOf(of("b", "a")))
}
