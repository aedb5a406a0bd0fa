package controller_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/controller"
)

// role is all that the controller may do in these tests, so they prove it enough.
const role = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: billet-controller}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [agones.dev], resources: [gameserversets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [agones.dev], resources: [fleets], verbs: [get, list, watch, patch]}
- {apiGroups: [agones.dev], resources: [fleets/status, gameserversets/status], verbs: [patch]}
- {apiGroups: [agones.dev], resources: [fleets/finalizers, gameserversets/finalizers, gameservers/finalizers], verbs: [update]}
- {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [get, list, watch]}
- {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers/status], verbs: [update]}
- {apiGroups: [billet.dev], resources: [fleetrollouts], verbs: [get, list, watch]}
- {apiGroups: [billet.dev], resources: [fleetrollouts/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: billet-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: billet-controller}
subjects: [{kind: User, name: billet-controller}]
`

// replica is a controller running in this process.
type replica struct {
	*controller.Controller
	// stop ends it cleanly, and waits.
	stop func()
	dead atomic.Bool
}

// crash ends a replica with no last word to the API server.
func (r *replica) crash() {
	r.dead.Store(true)
	r.stop()
}

// start runs a controller with the world's options until the test ends.
func (w *world) start() *replica {
	r := &replica{}
	config := rest.CopyConfig(w.cluster.Config)
	config.Impersonate.UserName = "billet-controller"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if r.dead.Load() {
				return nil, errors.New("the process has crashed")
			}
			return w.wire.carry(next, request)
		})
	})
	options := w.options
	options.Logger = slog.New(slog.NewTextHandler(&w.log, nil))
	var err error
	r.Controller, err = controller.New(config, options)
	require.NoError(w, err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w, r.Run(ctx)) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	w.Cleanup(r.stop)
	return r
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// wire lies between a world's controllers and the API server. It counts their writes, and can spoil things.
type wire struct {
	// lag delays every watch.
	lag atomic.Int64
	// loseReplies is how many of the next creations succeed without the controller hearing so.
	loseReplies atomic.Int64
	watches     atomic.Int64
	leaseReads  atomic.Int64
	// gate, if set before a controller starts, holds some of its creations.
	gate *gate
	// beforeWrite, if set, sees each write before the API server does.
	beforeWrite atomic.Pointer[func(*http.Request)]

	mu     sync.Mutex
	writes map[string]int
}

// count returns how often a write was made, such as "PUT gameservers" or "PATCH fleets/status", or met a "conflict gameservers".
func (w *wire) count(what ...string) (sum int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range what {
		sum += w.writes[key]
	}
	return sum
}

func (w *wire) carry(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	if err := w.gate.hold(request); err != nil {
		return nil, err
	}
	if see := w.beforeWrite.Load(); see != nil && request.Method != http.MethodGet {
		(*see)(request)
	}
	response, err := next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if request.URL.Query().Get("watch") == "true" {
		w.watches.Add(1)
		response.Body = w.delayed(request.Context(), response.Body)
	}
	_, path, namespaced := strings.Cut(request.URL.Path, "/namespaces/")
	if request.Method == http.MethodGet && strings.HasSuffix(path, "/leases/billet-controller") {
		w.leaseReads.Add(1)
	}
	if request.Method == http.MethodGet || !namespaced {
		return response, nil
	}
	parts := strings.Split(path, "/") // namespace, resource, name, subresource
	resource := parts[1]
	if len(parts) > 3 {
		resource += "/" + parts[3]
	}
	w.mu.Lock()
	w.writes[request.Method+" "+resource]++
	if response.StatusCode == http.StatusConflict {
		w.writes["conflict "+resource]++
	}
	w.mu.Unlock()
	if request.Method == http.MethodPost && resource != "leases" && resource != "events" && w.loseReplies.Add(-1) >= 0 {
		return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
	}
	return response, nil
}

func (w *wire) delayed(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1<<14)
	reader, writer := io.Pipe()
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 32<<10); ; {
			n, err := body.Read(buffer)
			chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(time.Duration(w.lag.Load()))}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		defer writer.Close()
		for c := range chunks {
			select {
			case <-time.After(time.Until(c.due)):
			case <-ctx.Done():
			}
			if _, err := writer.Write(c.data); err != nil {
				_ = body.Close() // the watcher has left
			}
		}
	}()
	return reader
}

// logBuffer keeps a controller's log, to show if the test fails.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
