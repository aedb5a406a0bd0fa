package crds_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	bufferBlock = `type: Buffer, buffer: {bufferSize: 2, maxReplicas: 10}`
	goodBuffer  = `{` + bufferBlock + `}`
)

func withPolicy(policy string) string { return `spec: {policy: ` + policy + `}` }

func schedule(fields string) string {
	return `type: Schedule, schedule: {policy: ` + goodBuffer + `, ` + fields + `}`
}

func TestBadAutoscalerPoliciesAreRefusedAtAnyDepth(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for policy, field := range map[string]string{
		`type: Magic`:   "type",
		`type: Buffer`:  "buffer",
		`type: Counter`: "counter",
		`type: List`:    "list",
		`type: Webhook`: "webhook",
		`type: Wasm`:    "wasm",

		`type: Wasm, wasm: {function: scale}`:                                      "wasm",
		`type: Wasm, wasm: {hash: abc, from: {url: {url: "http://127.0.0.1"}}}`:    "wasm.hash",
		`type: Buffer, buffer: {bufferSize: 1}`:                                    "buffer.maxReplicas",
		`type: Buffer, buffer: {bufferSize: 0, maxReplicas: 5}`:                    "buffer.bufferSize",
		`type: Buffer, buffer: {bufferSize: 6, maxReplicas: 5}`:                    "buffer.bufferSize",
		`type: Buffer, buffer: {bufferSize: 1, minReplicas: 6, maxReplicas: 5}`:    "buffer.minReplicas",
		`type: Buffer, buffer: {bufferSize: 3, minReplicas: 2, maxReplicas: 5}`:    "buffer.minReplicas",
		`type: Buffer, buffer: {bufferSize: 10%, maxReplicas: 5}`:                  "buffer.minReplicas",
		`type: Buffer, buffer: {bufferSize: 100%, minReplicas: 1, maxReplicas: 5}`: "buffer.bufferSize",
		`type: Buffer, buffer: {bufferSize: "3", minReplicas: 1, maxReplicas: 5}`:  "buffer.bufferSize",

		`type: Counter, counter: {bufferSize: 1, maxCapacity: 5}`:                         "counter.key",
		`type: Counter, counter: {key: a, bufferSize: 6, maxCapacity: 5}`:                 "counter.bufferSize",
		`type: Counter, counter: {key: a, bufferSize: 1, minCapacity: 6, maxCapacity: 5}`: "counter.minCapacity",
		`type: List, list: {key: a, bufferSize: 3, minCapacity: 2, maxCapacity: 5}`:       "list.minCapacity",
		`type: List, list: {key: a, bufferSize: 10%, maxCapacity: 5}`:                     "list.minCapacity",

		`type: Demand`:             "demand",
		`type: Demand, demand: {}`: "demand.maxReplicas",
		`type: Demand, demand: {minReplicas: 6, maxReplicas: 5}`:  "demand.minReplicas",
		`type: Demand, demand: {maxReplicas: 5, missRate: "0.1"}`: "demand.missRate",
		`type: Demand, demand: {maxReplicas: 5, missRate: 0%}`:    "demand.missRate",
		`type: Demand, demand: {maxReplicas: 5, missRate: 51%}`:   "demand.missRate",
		`type: Demand, demand: {maxReplicas: 5, idleAfter: "15"}`: "demand.idleAfter",
		`type: Demand, demand: {maxReplicas: 5, idleAfter: 0s}`:   "demand.idleAfter",
		`type: Demand, demand: {maxReplicas: 5, standby: 101%}`:   "demand.standby",

		`type: Webhook, webhook: {}`: "webhook.url",
		`type: Webhook, webhook: {url: "http://a.example", service: {name: a, namespace: b}}`: "webhook.url",
		`type: Webhook, webhook: {url: "a.example/scale"}`:                                    "webhook.url",
		`type: Webhook, webhook: {url: "https://a.example", caBundle: "not base64"}`:          "webhook.caBundle",
		`type: Webhook, webhook: {service: {name: a}}`:                                        "webhook.service.namespace",
		`type: Webhook, webhook: {service: {name: a/b, namespace: c}}`:                        "webhook.service.name",
	} {
		t.Run(policy, func(t *testing.T) {
			requireRefused(t, api.tryCreate(t, autoscaler, withPolicy("{"+policy+"}")), "spec.policy."+field)
			nested := `{type: Chain, chain: [{type: Schedule, schedule: {policy: {` + policy + `}}}]}`
			requireRefused(t, api.tryCreate(t, autoscaler, withPolicy(nested)), "spec.policy.chain[0].schedule.policy."+field)
		})
	}
}

func TestBadSchedulesAndChainsAreRefused(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for policy, field := range map[string]string{
		`type: Schedule`:                                    "schedule",
		`type: Schedule, schedule: {}`:                      "schedule.policy",
		`type: Schedule, schedule: {policy: {type: Chain}}`: "schedule.policy.type",

		schedule(`between: {start: "2031-01-01T00:00:00Z", end: "2030-01-01T00:00:00Z"}`): "schedule.between.end",
		schedule(`between: {start: tomorrow}`):                                            "schedule.between.start",
		schedule(`between: {start: "2031-01-01t00:00:00z"}`):                              "schedule.between.start",
		schedule(`activePeriod: {timezone: Mars/Olympus}`):                                "schedule.activePeriod.timezone",
		schedule(`activePeriod: {timezone: "+02:00"}`):                                    "schedule.activePeriod.timezone",
		schedule(`activePeriod: {startCron: "0 0 * *"}`):                                  "schedule.activePeriod.startCron",
		schedule(`activePeriod: {startCron: "0 24 * * *"}`):                               "schedule.activePeriod.startCron",
		schedule(`activePeriod: {startCron: "TZ=UTC 0 0 * * *"}`):                         "schedule.activePeriod.startCron",
		schedule(`activePeriod: {duration: 1d}`):                                          "schedule.activePeriod.duration",

		`type: Chain, chain: []`:              "chain",
		`type: Chain, chain: [{type: Chain}]`: "chain[0].type",
		`type: Chain, chain: [{id: a, ` + bufferBlock + `}, {id: a, ` + bufferBlock + `}]`: "chain",
	} {
		t.Run(policy, func(t *testing.T) {
			requireRefused(t, api.tryCreate(t, autoscaler, withPolicy("{"+policy+"}")), "spec.policy."+field)
		})
	}
	requireRefused(t, api.tryCreate(t, autoscaler, withPolicy(goodBuffer), `spec: {fleetName: My_Fleet}`), "spec.fleetName")
	requireRefused(t, api.tryCreate(t, autoscaler, withPolicy(goodBuffer), `spec: {sync: {fixedInterval: {seconds: -1}}}`),
		"spec.sync.fixedInterval.seconds")
}

func TestGoodAutoscalersAreAccepted(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for _, policy := range []string{
		`type: Buffer, buffer: {bufferSize: 5, minReplicas: 5, maxReplicas: 5}`,
		`type: Demand, demand: {maxReplicas: 5}`,
		`type: Demand, demand: {minReplicas: 5, maxReplicas: 5, missRate: 0.001%, idleAfter: 1h30m, standby: 100%}`,
		`type: Demand, demand: {maxReplicas: 5, missRate: " 12.5 %", idleAfter: 1s, standby: 0%}`,
		`type: List, list: {key: a, bufferSize: 99%, minCapacity: 1, maxCapacity: 5000000000}`,
		`type: Webhook, webhook: {url: "https://a.example:8443/scale?x=1", caBundle: YQ==}`,
		schedule(`activePeriod: {timezone: America/Los_Angeles, startCron: "*/15 9-17,23 1,31 JAN-dec mon-5", duration: 1.5h30m}`),
		schedule(`activePeriod: {startCron: "@daily"}, between: {start: "2030-01-01T00:00:00-07:00", end: "2030-01-01T07:00:00Z"}`),
	} {
		require.NoError(t, api.tryCreate(t, autoscaler, withPolicy("{"+policy+"}")), policy)
	}
}
