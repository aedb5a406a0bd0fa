package crds_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const rollout = `{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: x}, spec: {fleetName: x}}`

func TestBadRolloutsAreRefused(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for spec, field := range map[string]string{
		`fleetName: null`:                      "fleetName",
		`fleetName: Arena`:                     "fleetName",
		`waves: [asia, eu]`:                    "waves[0]",
		`waves: [[asia], []]`:                  "waves[1]",
		`waves: [[asia, asia]]`:                "waves[0][1]",
		`waves: [[asia], [eu, asia]]`:          "waves",
		`waves: [[asia], ["eu, us"]]`:          "waves[1]",
		`waves: [["asia "]]`:                   "waves[0]",
		`steps: [{share: 5, matches: 1}]`:      "steps[0].share",
		`steps: [{share: "0.05", matches: 1}]`: "steps[0].share",
		`steps: [{share: 0%, matches: 1}]`:     "steps[0].share",
		`steps: [{share: 101%, matches: 1}]`:   "steps[0].share",
		`steps: [{share: 5%}]`:                 "steps[0].matches",
		`steps: [{share: 5%, matches: 0}]`:     "steps[0].matches",
		`maxFailureRate: "0.05"`:               "maxFailureRate",
		`maxFailureRate: 100%`:                 "maxFailureRate",
		`healthyAfter: "10"`:                   "healthyAfter",
		`healthyAfter: 0s`:                     "healthyAfter",
		`healthyAfter: 10M`:                    "healthyAfter",
		`readyWithin: 1d`:                      "readyWithin",
		`readyWithin: 200h`:                    "readyWithin",
		`urgentRelease: "1.2 "`:                "urgentRelease",

		`steps: [{share: 50%, matches: 1}, {share: 5%, matches: 1}]`: "steps",
	} {
		requireRefused(t, api.tryCreate(t, rollout, "spec: {"+spec+"}"), "spec."+field)
	}
	requireRefused(t, api.tryPatch(t, api.create(t, rollout), `spec: {fleetName: other}`), "spec.fleetName")
}

func TestGoodRolloutsAreAccepted(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	var largest []string
	for wave := range 10 {
		var names []string
		for cluster := range 50 {
			names = append(names, fmt.Sprintf("%s-%d-%d", strings.Repeat("c", 200), wave, cluster))
		}
		largest = append(largest, "["+strings.Join(names, ", ")+"]")
	}
	for _, spec := range []string{
		`waves: [[asia], [eu, us]], steps: [{share: 5%, matches: 20}, {share: 50%, matches: 100}], maxFailureRate: 5%, healthyAfter: 10m`,
		`steps: [{share: " 0.5 % ", matches: 1}, {share: 10%, matches: 1}, {share: 100%, matches: 1}], maxFailureRate: 0%`,
		`healthyAfter: " 1h30m ", readyWithin: 1.5s, urgentRelease: 1.4.3-hotfix_2`,
		`waves: [` + strings.Join(largest, ", ") + `]`,
	} {
		require.NoError(t, api.tryCreate(t, rollout, "spec: {"+spec+"}"))
	}

	assert.Len(t, api.create(t, rollout).Object["spec"].(map[string]any)["steps"], 2, "steps that are left out")
	assert.Empty(t, api.create(t, rollout, `{metadata: {name: none}, spec: {steps: []}}`).Object["spec"].(map[string]any)["steps"])
}
