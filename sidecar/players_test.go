package sidecar_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/billet-project/billet/sidecar"
)

// Each step builds on those before it.
func TestPlayersOverREST(t *testing.T) {
	const connect, disconnect, capacity = "POST /alpha/player/connect", "POST /alpha/player/disconnect", " /alpha/player/capacity"
	d := newDesk(t, sidecar.Options{})
	for _, step := range []struct {
		route, body string
		code        int
		reply       string
	}{
		{"GET" + capacity, "", 200, `{"count":"0"}`},
		{"GET /alpha/player/connected", "", 200, `{"list":[]}`},
		{connect, `{"playerID":"ann"}`, 500, `{"code":2,"message":"out of range: players are already at capacity (0)`},
		{"PUT" + capacity, `{"count":-1}`, 500, `must be 0 or more`},
		{"PUT" + capacity, `{"count":"2"}`, 200, `{}`},
		{connect, `{"playerID":"ann"}`, 200, `{"bool":true}`},
		{connect, `{"id":"bo"}`, 500, `playerID is empty`},
		{connect, `{"playerID":"` + strings.Repeat("x", 256<<10) + `"}`, 500, `use shorter IDs`},
		{connect, "\ufeff" + `{"player_id":"steam:bo b"}` + "\r\n", 200, `{"bool":true}`},
		{connect, `{"playerID":"ann"}`, 200, `{"bool":false}`},
		{connect, `{"playerID":"cy"}`, 500, `already at capacity (2)`},
		{"GET /alpha/player/connected/steam:bo%20b", "", 200, `{"bool":true}`},
		{"GET /alpha/player/connected/cy", "", 200, `{"bool":false}`},
		{"PUT" + capacity, `{"count":1}`, 200, `{}`},
		{"GET /alpha/player/count", "", 200, `{"count":"2"}`},
		{"GET /gameserver", "", 200, `"players":{"count":"2","capacity":"1","ids":["ann","steam:bo b"]}`},
		{disconnect, `{"playerID":"ann"}`, 200, `{"bool":true}`},
		{disconnect, `{"playerID":"ann"}`, 200, `{"bool":false}`},
		{"GET /alpha/player/connected", "", 200, `{"list":["steam:bo b"]}`},
	} {
		code, reply := d.call(step.route, step.body)
		assert.Equal(t, step.code, code, "%s %.60s", step.route, step.body)
		assert.Contains(t, reply, step.reply, "%s %.60s", step.route, step.body)
	}
}
