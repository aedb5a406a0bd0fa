package sidecar_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/billet-project/billet/sidecar"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// desk is a sidecar in local mode, called over REST.
type desk struct {
	t    *testing.T
	addr string
}

func openDesk(t *testing.T, options sidecar.Options) (desk, error) {
	options.GRPCAddr, options.HTTPAddr = "127.0.0.1:0", "127.0.0.1:0"
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	running, err := sidecar.Start(t.Context(), options)
	if err != nil {
		return desk{}, err
	}
	t.Cleanup(func() { assert.NoError(t, running.Wait()) })
	return desk{t, running.HTTPAddr()}, nil
}

func newDesk(t *testing.T, options sidecar.Options) desk {
	d, err := openDesk(t, options)
	require.NoError(t, err)
	return d
}

func (d desk) open(route string, body io.Reader) *http.Response {
	method, path, _ := strings.Cut(route, " ")
	ctx, cancel := context.WithTimeout(d.t.Context(), time.Minute)
	d.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, "http://"+d.addr+path, body)
	require.NoError(d.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d sends
	response, err := http.DefaultClient.Do(request)
	require.NoError(d.t, err)
	return response
}

func (d desk) call(route, body string) (int, string) {
	response := d.open(route, strings.NewReader(body))
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	require.NoError(d.t, err)
	return response.StatusCode, string(reply)
}

func (d desk) server() string {
	_, reply := d.call("GET /gameserver", "")
	return reply
}

func TestTheSampleServerInJSON(t *testing.T) {
	server := newDesk(t, sidecar.Options{}).server()
	assert.Regexp(t, `^{"object_meta":{"name":"local","namespace":"default","uid":"1234",`+
		`"resource_version":"v1","generation":"1","creation_timestamp":"[1-9]\d+",`, server)
	assert.Contains(t, server, `"deletion_timestamp":"0","annotations":{"annotation":"true"},"labels":{"islocal":"true"}},`+
		`"spec":{"health":{"disabled":false,"period_seconds":3,"failure_threshold":5,"initial_delay_seconds":10}},`+
		`"status":{"state":"Ready","address":"127.0.0.1","ports":[{"name":"default","port":7777}],"players":null,`+
		`"counters":{"rooms":{"count":"1","capacity":"10"}},`+
		`"lists":{"players":{"capacity":"100","values":["test0","test1","test2"]}},"addresses":[]}}`)
}

// Each step builds on those before it.
func TestREST(t *testing.T) {
	const rooms, players = " /v1beta1/counters/rooms", " /v1beta1/lists/players"
	d := newDesk(t, sidecar.Options{})
	for _, step := range []struct {
		route, body string
		code        int
		reply       string
	}{
		{"POST /allocate", "", 200, `{}`},
		{"GET /gameserver", "", 200, `"state":"Allocated"`},
		{"POST /shutdown", "{}", 200, `{}`},
		{"GET /gameserver", "", 200, `"state":"Shutdown"`},
		{"POST /reserve", `{"seconds":"600","later":1}`, 200, `{}`},
		{"GET /gameserver", "", 200, `"state":"Reserved"`},
		{"POST /ready", "null", 200, `{}`},
		{"GET /gameserver", "", 200, `"state":"Ready"`},
		{"PUT /metadata/label", "\ufeff{\"Key\":\"map\",\r\n\"VALUE\":\"dust\"}", 200, `{}`},
		{"PUT /metadata/label", strings.Join(strings.Split(`{"key":"map","value":"dust"}`, ""), "\x00") + "\x00", 200, `{}`}, // UTF-16
		{"PUT /metadata/annotation", `{"key":"motd","value":"<é>"}`, 200, `{}`},
		{"GET /gameserver", "", 200, `"annotations":{"agones.dev/sdk-motd":"<é>","annotation":"true"},` +
			`"labels":{"agones.dev/sdk-map":"dust","islocal":"true"}`},

		{"POST /reserve", `{"seconds":"soon"}`, 400, `seconds`},
		{"POST /reserve", `{"seconds":1,"Seconds":2}`, 400, `two spellings`},
		{"POST /reserve", `seconds=5`, 400, `{"code":3,"message":"the body must be one JSON object`},
		{"POST /ready", strings.Repeat(" ", 1<<20+1), 400, `over the limit`},
		{"POST /health", `ping`, 400, `such as {}`},
		{"GET /nowhere", "", 404, `"code":5`},
		{"GET /ready", "", 501, `"code":12`},

		{"GET" + rooms, "", 200, `{"name":"rooms","count":"1","capacity":"10"}`},
		{"PATCH" + rooms, `{"name":"other","count_diff":2}`, 200, `{"name":"rooms","count":"3",`},
		{"PATCH" + rooms, `{"capacity":"20","count":15,"countDiff":"-1"}`, 200, `"count":"14","capacity":"20"`},
		{"PATCH" + rooms, `{"capacity":30,"countDiff":17}`, 500, `{"code":2,"message":"out of range`},
		{"PATCH" + rooms, `{"count":21,"countDiff":-5}`, 500, `out of range`},
		{"PATCH" + rooms, `{"countDiff":"9223372036854775807"}`, 500, `out of range`},
		{"PATCH" + rooms, `{"capacity":-1}`, 500, `out of range`},
		{"PATCH" + rooms, `{}`, 200, `"count":"14","capacity":"20"`},
		{"PATCH" + rooms, `{"capacity":5}`, 200, `"count":"5","capacity":"5"`},
		{"GET /v1beta1/counters/doors", "", 500, `counter not found`},

		{"POST" + players + ":addValue", `{"value":"test1"}`, 500, `already exists`},
		{"POST" + players + ":removeValue", `{"value":"test1"}`, 200, `{"name":"players","capacity":"100","values":["test0","test2"]}`},
		{"POST" + players + ":removeValue", `{"value":"test1"}`, 500, `not found`},
		{"PATCH" + players, `{"values":["new","test2","new","test0"]}`, 200, `"capacity":"100","values":["test0","test2","new"]`},
		{"PATCH" + players + "?updateMask=capacity", `{"capacity":2,"values":[]}`, 200, `"capacity":"2","values":["test0","test2"]`},
		{"POST" + players + ":addValue", `{"value":"test0"}`, 500, `out of range`},
		{"PATCH" + players, `{"capacity":1001}`, 500, `out of range`},
		{"PATCH" + players, `{"valus":[]}`, 500, `invalid argument`},
		{"PATCH" + players, `{}`, 500, `invalid argument`},
		{"PATCH" + players + "?update_mask=values", `{}`, 200, `"capacity":"2","values":[]`},
		{"POST" + players + ":addValue", `{"value":"` + strings.Repeat("v", 600<<10) + `"}`, 500, `use shorter values`},
		{"PATCH /v1beta1/lists/teams", `{"capacity":1}`, 500, `list not found`},
		{"GET" + players, "", 200, `"values":[]`},
	} {
		code, reply := d.call(step.route, step.body)
		assert.Equal(t, step.code, code, "%s %.60s", step.route, step.body)
		assert.Contains(t, reply, step.reply, "%s %.60s", step.route, step.body)
	}
}

func TestEachObjectInAHealthStreamIsAPingAsItComes(t *testing.T) {
	var pings atomic.Int32
	d := newDesk(t, sidecar.Options{OnCall: func(string) { pings.Add(1) }})
	code, _ := d.call("POST /health", "")
	require.Equal(t, http.StatusOK, code)
	require.Positive(t, pings.Load())

	body, stream := io.Pipe()
	go func() {
		defer stream.Close()
		for range 3 {
			before := pings.Load()
			_, err := io.WriteString(stream, "{}")
			assert.NoError(t, err)
			assert.Eventually(t, func() bool { return pings.Load() > before }, time.Minute, time.Millisecond)
		}
	}()
	response := d.open("POST /health", body)
	defer response.Body.Close()
	assert.Equal(t, http.StatusOK, response.StatusCode)
}

func TestTheHTTPWatchSendsALineForEachVersion(t *testing.T) {
	d := newDesk(t, sidecar.Options{})
	response := d.open("GET /watch/gameserver", nil)
	defer response.Body.Close()
	d.call("POST /reserve", `{"Seconds":1}`)
	lines := bufio.NewScanner(response.Body)
	for _, state := range []string{"Ready", "Reserved", "Ready"} {
		require.True(t, lines.Scan())
		assert.Regexp(t, `^{"result":{"object_meta":.*"state":"`+state+`".*}}$`, lines.Text())
	}
}

func TestTheWebSocketWatchTakesAnyOriginAndLargeUpdates(t *testing.T) {
	d := newDesk(t, sidecar.Options{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	options := &websocket.DialOptions{HTTPHeader: http.Header{"Origin": {"game://engine"}}}
	//nolint:bodyclose // the socket owns the body
	socket, _, err := websocket.Dial(ctx, "ws://"+d.addr+"/watch/gameserver", options)
	require.NoError(t, err)
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	expect := func() {
		kind, message, err := socket.Read(ctx)
		require.NoError(t, err)
		assert.Equal(t, websocket.MessageText, kind)
		assert.Equal(t, `{"result":`+d.server()+`}`, string(message))
	}
	expect()
	require.NoError(t, socket.Write(ctx, websocket.MessageText, []byte("keepalive")))
	d.call("PUT /metadata/annotation", `{"key":"big","value":"`+strings.Repeat("v", 100<<10)+`"}`)
	expect()
}
