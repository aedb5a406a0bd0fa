package apiclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

const serverJSON = `{"metadata":{"namespace":"games","name":"a","resourceVersion":"8"}}`

var serverName = Name{Namespace: "games", Name: "a"}

func patchServer(ctx context.Context, c *Client) error {
	patch := &Patch{}
	patch.Meta.Version = 7
	_, err := c.Patch(ctx, serverName, patch)
	return err
}

var calls = map[string]func(context.Context, *Client) error{
	"patch": patchServer,
	"event": func(ctx context.Context, c *Client) error {
		return c.Record(ctx, Event{Server: serverName}, time.Now())
	},
	"get": func(ctx context.Context, c *Client) error {
		_, err := c.Get(ctx, serverName)
		return err
	},
	"list": func(ctx context.Context, c *Client) error {
		_, err := c.Now(ctx, GameServers, "games")
		return err
	},
}

// serve returns a client of a server that answers with handler, and the count of its requests.
func serve(t *testing.T, handler http.HandlerFunc) (*Client, *atomic.Int64) {
	requests := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	return client, requests
}

func TestAFailureWithRetryAfterIsNotResent(t *testing.T) {
	for name, call := range calls {
		for _, code := range []int{429, 500, 503, 504} {
			t.Run(fmt.Sprint(name, "/", code), func(t *testing.T) {
				client, requests := serve(t, func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Retry-After", "0")
					w.Header().Set("Content-Type", plainJSON)
					w.WriteHeader(code)
					fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"etcd is away"}`, code)
				})
				err := call(t.Context(), client)
				assert.EqualValues(t, 1, requests.Load())
				require.EqualError(t, err, fmt.Sprintf("the API server answered %d %s: etcd is away", code, http.StatusText(code)))
				assert.Equal(t, code, Code(err))
				assert.Equal(t, code == http.StatusTooManyRequests, Refused(err))
			})
		}
	}
}

func TestAWriteWhoseConnectionBreaksIsNotResent(t *testing.T) {
	var broken atomic.Bool
	client, requests := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if broken.Load() {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, serverJSON)
	})
	require.NoError(t, patchServer(t.Context(), client)) // net/http resends only on a connection that it has used before
	broken.Store(true)
	err := patchServer(t.Context(), client)
	require.Error(t, err)
	assert.False(t, Refused(err))
	assert.EqualValues(t, 2, requests.Load())
}

func TestAFailedWriteKeepsItsHTTPStatusWhateverTheBodySays(t *testing.T) {
	for body, message := range map[string]string{
		"no healthy upstream\n": "no healthy upstream",
		`{"apiVersion":"v1","kind":"Status","status":"Failure","code":403,"message":"no"}`: "no",
	} {
		client, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", plainJSON)
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprint(w, body)
		})
		err := patchServer(t.Context(), client)
		require.EqualError(t, err, "the API server answered 503 Service Unavailable: "+message)
		assert.False(t, Refused(err))
	}
}

func TestAnImpossibleNameIsNotFound(t *testing.T) {
	client, requests := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, serverJSON) })
	_, err := client.Get(t.Context(), Name{Namespace: "games", Name: "games/a"})
	assert.Equal(t, http.StatusNotFound, Code(err))
	assert.Zero(t, requests.Load())
}

// inMemory answers every request with a GameServer and a warning.
type inMemory struct{}

func (inMemory) RoundTrip(*http.Request) (*http.Response, error) {
	header := http.Header{"Warning": {`299 - "deprecated"`}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(serverJSON))}, nil
}

type failOnWarning struct{ t *testing.T }

func (f failOnWarning) HandleWarningHeader(_ int, _, text string) {
	f.t.Errorf("a warning was reported: %s", text)
}

func TestOnlyTheConfigsTransportIsUsed(t *testing.T) {
	for name, config := range map[string]*rest.Config{
		"Transport":     {Transport: inMemory{}},
		"WrapTransport": {WrapTransport: func(http.RoundTripper) http.RoundTripper { return inMemory{} }},
	} {
		t.Run(name, func(t *testing.T) {
			config.RateLimiter, config.WarningHandler = flowcontrol.NewFakeNeverRateLimiter(), failOnWarning{t}
			client, err := New(config)
			require.NoError(t, err)
			require.Nil(t, client.rest.GetRateLimiter())
			for name, call := range calls {
				assert.NoError(t, call(t.Context(), client), name)
			}
		})
	}
}

// BenchmarkPatch measures what a write costs in this process, with no network.
func BenchmarkPatch(b *testing.B) {
	client, err := New(&rest.Config{Transport: inMemory{}})
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		if err := patchServer(b.Context(), client); err != nil {
			b.Fatal(err)
		}
	}
}
