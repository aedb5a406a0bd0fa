package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGrowthFailsTheRun(t *testing.T) {
	for name, tc := range map[string]struct {
		trend trend
		flat  bool
	}{
		"warming up":       {trend{values: []float64{1, 90, 100, 100, 105}}, true},
		"a passing spike":  {trend{values: []float64{100, 100, 100, 900, 100}}, true},
		"a leak":           {trend{values: []float64{100, 110, 120, 130, 140}}, false},
		"within the slack": {trend{quantity: quantity{slack: 9}, values: []float64{0, 0, 0, 0, 8}}, true},
		"under a ceiling":  {trend{quantity: quantity{ceiling: 5}, values: []float64{1, 2, 3, 4, 5}}, true},
		"over a ceiling":   {trend{quantity: quantity{ceiling: 5}, values: []float64{6, 6, 6, 6, 6}}, false},
	} {
		_, err := judge([]*trend{&tc.trend})
		assert.Equal(t, tc.flat, err == nil, name)
	}
}
