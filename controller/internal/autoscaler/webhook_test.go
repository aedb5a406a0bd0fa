package autoscaler

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

func TestWebhookURL(t *testing.T) {
	for webhook, want := range map[string]string{
		`url: "https://a.example/scale"`:                                          "https://a.example/scale",
		`service: {name: a, namespace: b, path: scale}`:                           "http://a.b.svc:8000/scale",
		`service: {name: a}`:                                                      "http://a.default.svc:8000/",
		`{service: {name: a, namespace: b, path: /s, port: 443}, caBundle: YQ==}`: "https://a.b.svc:443/s",
	} {
		require.Equal(t, want, webhookURL(parse[autoscalingv1.Webhook](t, webhook)))
	}
}

func TestReadAnswer(t *testing.T) {
	for reply, want := range map[string]sizing.Answer{
		`{"request": {"uid": "a"}, "response": {"uid": "b", "scale": true, "replicas": 0}}`: {Scale: true, Replicas: new(int32(0))},
		"\ufeff" + `{"Response": {"Scale": true, "Replicas": 3}}` + "\r\n":                  {Scale: true, Replicas: new(int32(3))},
		`{"response": {"scale": true}}`:                                                     {Scale: true, Replicas: new(int32(0))},
		`{"response": {}}`:                                                                  {},
	} {
		got, err := readAnswer(strings.NewReader(reply))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for reply, want := range map[string]string{
		`<html>`:             "not the expected JSON",
		`{"response": null}`: `no "response"`,
		`{"response": {"scale": true, "replicas": -1}}`:         "response.replicas",
		`{"response": {"scale": true, "replicas": 3000000000}}`: "response.replicas",
		strings.Repeat(" ", maxReplyBytes+1):                    "over 4 MiB",
	} {
		_, err := readAnswer(strings.NewReader(reply))
		require.ErrorContains(t, err, want)
	}
}

func TestOnlyDemandBringsACallForward(t *testing.T) {
	usageWith := func(status string) usage { return usageOf(parse[agonesv1.Fleet](t, "status: {"+status+"}")) }
	state := callState{usage: usageWith(`lists: {players: {}}`), ended: time.Unix(0, 0)}
	wait := func(status string) time.Duration { return state.due(usageWith(status), time.Minute).Sub(state.ended) }

	require.Equal(t, time.Minute, wait(`replicas: 9, readyReplicas: 9, lists: {players: {capacity: 90}}`))
	require.Equal(t, webhookRest, wait(`allocatedReplicas: 1, lists: {players: {}}`))
	require.Equal(t, webhookRest, wait(`lists: {players: {allocatedCount: 1}}`))
	require.Equal(t, webhookRest, wait(`lists: {players: {}}, players: {count: 1}`))
	state.err = errors.New("down")
	require.Equal(t, time.Minute, wait(`allocatedReplicas: 1`), "a failing webhook is left in peace")
}
