package controller_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// gate holds the creations of one resource whose bodies mention "large", and lets one through for each value sent on pass.
type gate struct {
	resource string
	pass     chan struct{}
	// arrived counts them, and abandoned those that the controller gave up. ahead is how many arrived before the first other creation.
	arrived, abandoned, ahead atomic.Int64
}

func (g *gate) hold(request *http.Request) error {
	if g == nil || request.Method != http.MethodPost || path.Base(request.URL.Path) != g.resource {
		return nil
	}
	body, err := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	if err != nil || !bytes.Contains(body, []byte("large")) {
		g.ahead.CompareAndSwap(0, g.arrived.Load())
		return err
	}
	g.arrived.Add(1)
	select {
	case <-g.pass:
		return nil
	case <-request.Context().Done():
		g.abandoned.Add(1)
		return request.Context().Err()
	}
}

func (w *world) startBehindGate(resource string) (*gate, *replica) {
	w.wire.gate = &gate{resource: resource, pass: make(chan struct{})}
	return w.wire.gate, w.start()
}

func (w *world) createNamedFleet(name string, replicas int) {
	w.create(`{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: %s}, spec: {replicas: %d, template: {spec: %s}}}`,
		name, replicas, game(node.SimulatedGame))
}

func (w *world) awaitReplicas(fleet string, replicas int32) {
	w.Helper()
	w.await("the servers of "+fleet, func() error { return expect(get[agonesv1.Fleet](w, fleet).Status.Replicas, replicas) })
}

func TestOneServerDoesNotWaitForAnotherFleetsPods(t *testing.T) {
	w := newWorld(t)
	pods, _ := w.startBehindGate("pods")
	w.createNamedFleet("large", 60)
	w.awaitReplicas("large", 60)
	w.createNamedFleet("small", 1)
	w.awaitReplicas("small", 1)

	// Each Pod that is let through frees one worker, whose next Pod shows whose turn it was.
	var passed int
	for ; pods.ahead.Load() == 0; passed++ {
		arrived := pods.arrived.Load()
		pods.pass <- struct{}{}
		w.await("the next Pod", func() error { return expect(pods.arrived.Load() > arrived || pods.ahead.Load() > 0, true) })
	}
	require.LessOrEqual(t, passed, 3, "so many of the other Fleet's Pods were made first")
}

func TestOneServerDoesNotWaitForOtherSetsRounds(t *testing.T) {
	w := newWorld(t)
	servers, _ := w.startBehindGate("gameservers")
	const large = 6
	for i := range large {
		w.createNamedFleet(fmt.Sprint("large", i), 1000)
	}
	w.await("each set to begin", func() error { return expect(servers.arrived.Load() >= large, true) })
	w.createNamedFleet("small", 1)
	w.awaitReplicas("small", 1)
	w.patch(&agonesv1.Fleet{}, "small", `spec: {replicas: 0}`)
	w.awaitReplicas("small", 0)
	require.Zero(t, servers.abandoned.Load(), "it had to wait for a round to end")
}

func TestASetLeavesRoomInTheSchedulersQueueUnlessThatStandsStill(t *testing.T) {
	w := newWorld(t)
	const backlog, patience = 64, 3 * time.Second
	pods, first := w.startBehindGate("pods")
	w.createNamedFleet("large", backlog+1)
	w.awaitReplicas("large", backlog+1)
	first.stop()

	// The next controller finds every server there, and this world has no scheduler.
	close(pods.pass)
	start := time.Now()
	w.start()
	w.await("every Pod", func() error { return expect(w.wire.count("POST pods") > backlog, true) })
	require.GreaterOrEqual(t, time.Since(start), patience)
}

// awaitMoment returns the first moment from the given one on that matches, and its place in the history.
func (w *world) awaitMoment(what string, from int, matches func(moment) bool) (found moment, at int) {
	w.Helper()
	w.await(what, func() error {
		moments := w.history.all()[from:]
		if at = slices.IndexFunc(moments, matches); at < 0 {
			return errors.New("it has not happened")
		}
		found = moments[at]
		return nil
	})
	return found, from + at
}

func readyIn(fleet string) func(moment) bool {
	return func(m moment) bool {
		return strings.HasPrefix(m.name, fleet+"-") && m.status.State == agonesv1.StateReady
	}
}

// smallBehindLarge asks for a one-server Fleet once every server of a large scale-up exists. It returns how long
// that server took to be Ready, how many of the others were not Ready when it was asked for, and how many of those got ahead.
func (w *world) smallBehindLarge(size int) (took time.Duration, pending, ahead int) {
	w.scale(size)
	w.await("the large Fleet's servers to exist", func() error { return expect(len(w.history.births()), size) })
	from, start := len(w.history.all()), time.Now()
	w.createNamedFleet("small", 1)
	ready, at := w.awaitMoment("the small Fleet to be Ready", from, readyIn("small"))
	readyBefore := func(end int) int {
		names := map[string]bool{}
		for _, m := range w.history.all()[:end] {
			if readyIn("game")(m) {
				names[m.name] = true
			}
		}
		return len(names)
	}
	return ready.at.Sub(start), size - readyBefore(from), readyBefore(at) - readyBefore(from)
}

func BenchmarkSmallFleetBehind1000(b *testing.B) {
	const size = 1000
	for b.Loop() {
		w := newWorld(b)
		w.nodes(node.Options{Nodes: 10})
		w.start()
		w.createFleet(0, game(node.SimulatedGame))
		w.awaitSettled(0, 0)
		start := time.Now()
		took, pending, ahead := w.smallBehindLarge(size)
		w.await(fmt.Sprint(size, " Ready"), func() error { return expect(w.fleet().Status.ReadyReplicas, size) })
		report(b, took, "ms")
		b.ReportMetric(float64(time.Since(start).Milliseconds()), "large-ms")
		b.ReportMetric(float64(pending), "pending")
		b.ReportMetric(float64(ahead), "ahead")
	}
}
