package strictjson_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/strictjson"
)

func TestTheResourcesWordsAreReadOnEveryRoute(t *testing.T) {
	const a, selectors = `{"matchLabels":{"a":"1"}}`, `{"gameServerSelectors":[{"matchLabels":{"a":"1"}}]}`
	for given, clean := range map[string]string{
		`{"selectors":[` + a + `]}`:                                   selectors,
		`{"Selectors":` + a + `}`:                                     selectors,
		`{"selectors":[{"match_labels":{"a":1}}]}`:                    selectors,
		`{"selectors":[` + a + `],"gameServerSelectors":[` + a + `]}`: selectors,
		`{"selectors":[` + a + `],"gameServerSelectors":[]}`:          selectors,
		`{"gameServerSelectors":null,"selectors":[` + a + `]}`:        selectors,
		`{"selectors":[{"matchLabels":{"a":"1","a":1},"lists":[]}]}`:  selectors,
		`{"preferred":[` + a + `],"required":[]}`: `{"preferredGameServerSelectors":[` + a + `],` +
			`"requiredGameServerSelector":{}}`,
		`{"multiClusterSetting":{"enabled":1},"priorities":[{"order":"DESC"}]}`: `{"multiClusterSetting":{"enabled":true},` +
			`"priorities":[{"order":"Descending"}]}`,
		`{"counters":{"p":{"action":{"value":"Increment"},"amount":{"value":"5.0"},"capacity":{"value":0}},"q":null}}`: `{"counters":` +
			`{"p":{"action":"Increment","amount":5,"capacity":0}}}`,
		`{"lists":{"ids":{"addValues":[7,true],"deleteValues":"x"}}}`: `{"lists":{"ids":{"addValues":["7","true"],"deleteValues":["x"]}}}`,
	} {
		requireReadsAs(t, clean, given, &allocation.AllocationRequest{})
		requireReadsAs(t, `{"allocation":`+clean+`}`, `{"allocation":`+given+`}`, &billetv1.AllocateRequest{})
	}
	requireReadsAs(t, `{"key":"4711","serverName":"a","cluster":"eu"}`, `{"idempotency_key":4711,"gameServerName":"a","clusterName":"eu"}`,
		&billetv1.KeyRequest{})
}

func TestPolicySelectorTakesExpressions(t *testing.T) {
	const a, b = `{"key":"a","operator":"Exists"}`, `{"key":"b","operator":"Exists"}`
	request := func(enabled bool, selector, expressions string) string {
		return `{"allocation":{"multiClusterSetting":{"enabled":` + strconv.FormatBool(enabled) + `,"policySelector":{` + selector + `}}},` +
			`"policyExpressions":[` + expressions + `]}`
	}
	const nested = `"matchExpressions":[` + a + `]`
	for given, clean := range map[string]string{
		request(true, nested, ""): request(true, "", a), request(true, nested, a): request(true, "", a),
		request(true, nested, b): request(true, "", b+","+a), request(false, nested, ""): request(false, "", ""),
	} {
		requireReadsAs(t, clean, given, &billetv1.AllocateRequest{})
	}
}

func TestLatenciesAreRoundedUp(t *testing.T) {
	for given, want := range map[string]string{
		`23.4`: "24", `23`: "23", `23.0`: "23", `0.2`: "1", `0`: "0", `-0`: "0", `2.34e1`: "24", `23.400000095367432`: "24",
		`23.000000000000004`: "23", `23.001`: "24", `"23.4"`: "24", `"23.000"`: "23", `" 23.4 ms"`: "24", `"0.0234s"`: "24", `"010"`: "10",
	} {
		const form = `{"players":[{"latencyMs":{"eu":N}}],"latencyCaps":[{"maxMs":N}],"latencyToleranceMs":N}`
		requireReadsAs(t, strings.ReplaceAll(form, "N", want), strings.ReplaceAll(form, "N", given), &billetv1.AllocateRequest{})
	}
	requireReadsAs(t, `{"players":[{"latencyMs":{"eu":1}}]}`, `{"players":[{"latencyMs":{"eu":1,"us":null}}]}`, &billetv1.AllocateRequest{})
}

func TestDurationsAsEachLanguageWritesThem(t *testing.T) {
	for _, given := range []string{
		`"90s"`, `"1.5m"`, `"1m 30s"`, `"90 seconds"`, `"1 min 30 sec"`, `"90000ms"`, `"PT1M30S"`, `"00:01:30"`, `"0:01:30.000"`,
		`{"seconds":"90","nanos":0}`,
	} {
		requireReadsAs(t, `{"wait":"90s"}`, `{"wait":`+given+`}`, &billetv1.AllocateRequest{})
	}
	requireReadsAs(t, `{"wait":"0s"}`, `{"wait":0.0,"confirmWithin":""}`, &billetv1.AllocateRequest{})
}

func TestSpellingWithTwoMeaningsIsRefused(t *testing.T) {
	for given, want := range map[string]string{
		`{"allocation":{"gameServerSelectors":[{}],"selectors":[{},{}]}}`: `allocation.selectors: is another name for gameServerSelectors, ` +
			`which is given with a different value; keep one`,
		`{"allocation":{"scheduling":"Packed","Scheduling":1}}`:  `allocation.scheduling: given twice, with different values`,
		`{"allocation":{"selectors":[{"counters":{"p":null}}]}}`: `counters["p"]: got null`,
		`{"allocation":{"selectors":[[]]}}`:                      `selectors[0]: got a list`,
		`{"allocation":{"counters":{"p":{"amount":[]}}}}`:        `amount: got a list`,
		`{"key":"a","idempotencyKey":"b"}`:                       `idempotencyKey: is another name for key`,
		`{"namespace":"games"}`:                                  `unknown field "namespace"; put it inside "allocation"`,
		`{"key":false}`:                                          `key: got false; it must be text, in double quotes, or left out`,
		`{"key":0}`:                                              `key: got 0; it must be text`,
		`{"key":-1}`:                                             `key: got -1; it must be text`,
		`{"key":9007199254740993}`:                               `key: got 9007199254740993; it must be text`,
		`{"allocation":{"counters":{"p":{"capacity":{}}}}}`:      `capacity: got an object; it must be a whole number`,
		`{"key":1e3}`:                                            `it must be text`,
		`{"regionOrder":"eu,us"}`:                                `regionOrder: got "eu,us"; it must be a list`,
		`{"regionOrder":""}`:                                     `it must be a list`,
		`{"players":[{"latencyMs":{"eu":"23,4"}}]}`:              `latencyMs["eu"]: "23,4" is not a number of milliseconds`,
		`{"players":[{"latencyMs":{"eu":"NaN"}}]}`:               `is not a number of milliseconds`,
		`{"players":[{"latencyMs":{"eu":true}}]}`:                `is not a number of milliseconds`,
		`{"players":[{"latencyMs":{"eu":-0.4}}]}`:                `is out of range`,
		`{"players":[{"latencyMs":{"eu":1e999}}]}`:               `is out of range`,
		`{"wait":1.5}`:                                           `with its unit`,
		`{"wait":"01:30"}`:                                       `with its unit`,
		`{"wait":"1 30s"}`:                                       `with its unit`,
		`{"wait":"P1M"}`:                                         `with its unit`,
		`{"wait":{"minutes":1}}`:                                 `wait: unknown field "minutes"`,
		`{"checkAllClusters":2}`:                                 `it must be true or false`,
	} {
		assert.ErrorContains(t, strictjson.Decode([]byte(given), "", &billetv1.AllocateRequest{}), want, given)
	}
}

// TestEveryFieldOfEveryRequestTakesEverySpelling walks the schema, so that a new field is covered too.
func TestEveryFieldOfEveryRequestTakesEverySpelling(t *testing.T) {
	for _, request := range []proto.Message{&billetv1.AllocateRequest{}, &billetv1.KeyRequest{}, &billetv1.StatusRequest{}} {
		for _, spellings := range spellingsOf(request.ProtoReflect().Descriptor()) {
			for _, given := range spellings {
				require.True(t, json.Valid([]byte(given)), given)
				requireReadsAs(t, spellings[0], given, request)
			}
		}
	}
}

// spellingsOf returns, for each field within a message, objects that set it alike. The first is protobuf's own spelling.
func spellingsOf(message protoreflect.MessageDescriptor) (all [][]string) {
	for i := range message.Fields().Len() {
		of := message.Fields().Get(i)
		item, opening, closing := of, "", ""
		if of.IsMap() {
			item, opening, closing = of.MapValue(), `{"k":`, "}"
		} else if of.IsList() {
			opening, closing = "[", "]"
		}
		for _, values := range valuesOf(item) {
			var objects []string
			for _, name := range []string{of.JSONName(), string(of.Name()), strings.ToUpper(of.JSONName())} {
				for _, value := range values {
					objects = append(objects, `{"`+name+`":`+opening+value+closing+`}`)
				}
			}
			all = append(all, objects)
		}
		all = append(all, []string{`{}`, `{"` + of.JSONName() + `":null}`})
	}
	return all
}

func valuesOf(of protoreflect.FieldDescriptor) [][]string {
	switch {
	case of.Enum() != nil:
		name := strconv.Quote(string(of.Enum().Values().ByNumber(1).Name()))
		return [][]string{{name, strings.ToLower(name), strings.ToUpper(name), `1`, `"1"`, `1.0`}}
	case of.Kind() == protoreflect.StringKind:
		return [][]string{{`"5"`, `5`}}
	case of.Kind() == protoreflect.BoolKind:
		return [][]string{{`true`, `"True"`, `1`}}
	case of.Message() == nil:
		return [][]string{{`5`, `"5"`, `5.0`, `"5.0"`, `0.5e1`}}
	case of.Message().Name() == "Duration":
		return [][]string{{`"60s"`, `"1m"`, `"PT1M"`}}
	case of.Message().FullName().Parent() == "google.protobuf":
		return valuesOf(of.Message().Fields().Get(0))
	}
	return spellingsOf(of.Message())
}
