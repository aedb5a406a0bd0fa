package demand

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// These measure what docs/sizing.md states. Run each once, on an idle machine:
//
//	go test -run '^$' -bench . -benchtime 1x -timeout 30m ./test/demand

const loadTime = 8 * time.Second

// BenchmarkFromZero times a request from another region, which waits for a Fleet of zero.
func BenchmarkFromZero(b *testing.B) {
	w := newWorld(b)
	f := demandFleet(b, w.us, "zero", loading(loadTime), `maxReplicas: 10`)
	w.awaitHeard(b, f)
	began := time.Now()
	var served time.Duration
	var caller sync.WaitGroup
	caller.Go(func() {
		_, err := w.entry.Allocate(b.Context(), waitingFor("zero"))
		served = time.Since(began)
		assert.NoError(b, err)
	})
	for f.read().Status.Replicas == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	b.ReportMetric(time.Since(began).Seconds(), "s-to-create")
	caller.Wait()
	b.ReportMetric(served.Seconds(), "s-to-serve")
	measured := f.await("a start time", func(s state) bool { return s.demand().StartTime != nil })
	b.ReportMetric(measured.demand().StartTime.Seconds(), "s-start-time")
}

// awaitHeard gives the entry point time to hear of a new Fleet, which nothing shows without causing demand.
func (w world) awaitHeard(b *testing.B, f fleet) {
	b.Helper()
	f.await("its autoscaler", func(s state) bool { return s.scaler.AbleToScale })
	time.Sleep(time.Second)
}

// BenchmarkCrowd has a thousand requests wait for a Fleet of zero, and counts the servers that they start.
func BenchmarkCrowd(b *testing.B) {
	const size = 1000
	w := newWorld(b)
	f := demandFleet(b, w.us, "crowd", noProcess, `maxReplicas: 5000`)
	w.awaitHeard(b, f)
	var requests []*billetv1.AllocateRequest
	for range size {
		requests = append(requests, waitingFor("crowd"))
	}
	hold(b, w.entry, requests...)
	var most int32
	for s, began := f.read(), time.Now(); s.Status.AllocatedReplicas < size; s = f.read() {
		require.Less(b, time.Since(began), 3*time.Minute, "%d were served", s.Status.AllocatedReplicas)
		most = max(most, s.replicas())
		time.Sleep(50 * time.Millisecond)
	}
	b.ReportMetric(float64(most), "servers")
}

// BenchmarkTenfold plays matches that want us, with real games: a steady rate from a Fleet of zero, and then ten times that.
// eu takes what spills. The same matches then go through `billet simulate`.
func BenchmarkTenfold(b *testing.B) {
	const (
		before, after = 90 * time.Second, 90 * time.Second
		rate, length  = 0.3, 10 * time.Second
		settings      = `maxReplicas: 250`
	)
	w := newWorld(b)
	f := demandFleet(b, w.us, "arena", loading(loadTime), settings)
	fixedFleet(b, w.eu, "arena", noProcess, 60)
	w.awaitHeard(b, f)
	var starts []time.Duration
	draws := rand.New(rand.NewPCG(1, 1))
	for at := time.Duration(0); at < before+after; {
		starts = append(starts, at)
		gap := draws.ExpFloat64() / rate
		if at >= before {
			gap /= 10
		}
		at += time.Duration(gap * float64(time.Second))
	}

	missed, spareSeconds := w.play(b, f, starts, length)
	startTime := f.read().demand().StartTime.Duration
	var jump, lastCold, lastOfJump time.Duration
	var late, lateMissed, all int
	for i, at := range starts {
		if jump == 0 && at >= before {
			jump = at
		}
		if jump > 0 && at >= jump+2*startTime {
			late++
		}
		if !missed[i] {
			continue
		}
		if all++; jump == 0 {
			lastCold = at
		} else if lastOfJump = at - jump; at >= jump+2*startTime {
			lateMissed++
		}
	}
	simulated := simulate(b, settings, starts, length, startTime)
	b.Logf("start time %s; last spill %s after the first request, and %s after the jump; from two start times on, %d of %d spilled",
		startTime, lastCold.Round(100*time.Millisecond), lastOfJump.Round(100*time.Millisecond), lateMissed, late)
	b.Logf("of %d matches, live: %d missed, %.0f spare seconds; simulated: %d missed, %.0f spare seconds",
		len(starts), all, spareSeconds, simulated.Missed, 3600*simulated.SpareHours)
}

// play returns which matches the Fleet missed, and its spare servers summed over the time until the last began.
func (w world) play(b *testing.B, f fleet, starts []time.Duration, length time.Duration) (missed []bool, spareSeconds float64) {
	missed = make([]bool, len(starts))
	began := time.Now()
	var matches sync.WaitGroup
	defer matches.Wait()
	for i, at := range starts {
		matches.Go(func() {
			time.Sleep(time.Until(began.Add(at)))
			reply, _ := w.entry.Allocate(b.Context(), wanting(f.name))
			if missed[i] = reply.GetCluster() != f.region.Name; !missed[i] {
				time.Sleep(length)
				assert.NoError(b, sandbox.Say(reply.GetServer(), "EXIT"))
			}
		})
	}
	for last := began; last.Sub(began) < starts[len(starts)-1]; {
		time.Sleep(250 * time.Millisecond)
		status, now := f.read().Status, time.Now()
		spareSeconds += float64(status.Replicas-status.AllocatedReplicas) * now.Sub(last).Seconds()
		last = now
	}
	return missed, spareSeconds
}

type simulation struct {
	Missed     int     `json:"missed"`
	SpareHours float64 `json:"spareHours"`
}

func simulate(b *testing.B, settings string, starts []time.Duration, length, startTime time.Duration) (result simulation) {
	var csv strings.Builder
	csv.WriteString("start,seconds\n")
	for _, at := range starts {
		fmt.Fprintf(&csv, "%s,%.0f\n", time.Unix(2e9, 0).UTC().Add(at).Format(time.RFC3339Nano), length.Seconds())
	}
	policy, matches := filepath.Join(b.TempDir(), "autoscaler.yaml"), filepath.Join(b.TempDir(), "matches.csv")
	require.NoError(b, os.WriteFile(policy, autoscalerManifest("arena", settings), 0o600))
	require.NoError(b, os.WriteFile(matches, []byte(csv.String()), 0o600))
	output, err := exec.CommandContext(b.Context(), sandboxtest.Build(b, "cmd/billet"),
		"simulate", "-f", policy, "--matches", matches, "--start-time", startTime.String(), "-o", "json").Output()
	require.NoError(b, err)
	require.NoError(b, json.Unmarshal(output, &result))
	return result
}
