package sidecar

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// With the defaults, checks come every 5 s from the first probe, and the third miss in a row fails the game.
func TestWhenAGameIsFoundUnhealthy(t *testing.T) {
	for name, tc := range map[string]struct {
		firstProbe int
		pings      []int
		want       int
	}{
		"never pings":            {firstProbe: 1, want: 16},
		"checked from the probe": {firstProbe: 60, want: 70},
		"stops pinging":          {firstProbe: 1, pings: []int{4, 8, 12}, want: 31},
		"a ping forgives misses": {firstProbe: 1, pings: []int{13, 28}, want: 46},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, began := newHealth(), time.Now()
				time.AfterFunc(time.Duration(tc.firstProbe)*time.Second, func() { close(h.probed) })
				for _, second := range tc.pings {
					time.AfterFunc(time.Duration(second)*time.Second, h.ping)
				}
				var failure string
				h.enforce(context.Background(), agonesv1.Health{}, func(message string) { failure = message })
				assert.Equal(t, time.Duration(tc.want)*time.Second, time.Since(began))
				assert.Contains(t, failure, "spec.health.periodSeconds")
			})
		})
	}
}

func TestAGameIsNotJudgedUnlessCheckedAndProbed(t *testing.T) {
	for name, disabled := range map[string]bool{"disabled": true, "never probed": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHealth()
				if disabled {
					close(h.probed)
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				h.enforce(ctx, agonesv1.Health{Disabled: disabled}, func(message string) { t.Error(message) })
			})
		})
	}
}
