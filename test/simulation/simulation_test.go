// Package simulation checks the promises on the real gateway, federation, pool and client, with the network, the API
// servers and the clock simulated. A run is a series of episodes, each in a new world that its seed lays out.
package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/test/internal/promises"
)

var (
	firstSeed   = flag.Uint64("seed", 1, "decides the first episode's layout, faults and callers' choices; later episodes count on from it")
	episodes    = flag.Int("episodes", 1, "how many worlds to run")
	allocations = flag.Int("allocations", 1000, "run each until it has had every fault, and this many requests were given a server")
	callers     = flag.Int("callers", 16, "how many matchmakers ask at once, each about twice a second")
	watchers    = flag.Int("watchers", 2, "how many follow the matches")
	showLogs    = flag.Bool("logs", false, "show the allocators' logs, and each round of faults")
	kinds       []promises.Kind
)

// shownFindings is for each episode. The totals count them all.
const shownFindings = 10

func TestMain(m *testing.M) {
	flag.Func("kinds", "the kinds of caller to draw from, with commas between; KIND=N draws one N times as often", parseKinds)
	debug.SetGCPercent(400)
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // one pauses until a time taken outside the bubble, which is decades away
	m.Run()
}

func parseKinds(list string) error {
	known := []promises.Kind{
		promises.Unkeyed, promises.Keyed, promises.Confirming, promises.Joining, promises.Releasing, promises.Exact, promises.GameConfirmed,
		promises.Acknowledging,
	}
	for name := range strings.SplitSeq(list, ",") {
		word, weight, _ := strings.Cut(strings.TrimSpace(name), "=")
		times, err := strconv.ParseUint(cmp.Or(weight, "1"), 10, 8)
		if err != nil || !slices.Contains(known, promises.Kind(word)) {
			return fmt.Errorf("%q is not KIND or KIND=N, with N up to 255; the kinds are %q", name, known)
		}
		kinds = append(kinds, slices.Repeat([]promises.Kind{promises.Kind(word)}, int(times))...)
	}
	return nil
}

// troubles leaves out two of the controller's, since its stand-in can only be up or down.
func (l layout) troubles() []promises.Trouble {
	all := append(promises.Troubles(), promises.LagWatches, promises.DelayWrites, promises.LoseWriteAnswers,
		promises.RestartAPIServer, promises.RefusePeer)
	if l.replicas > 1 {
		all = append(all, promises.PartReplicas)
	}
	return slices.DeleteFunc(all, func(t promises.Trouble) bool { return t == promises.FreezeController || t == promises.StopController })
}

func TestPromisesHoldThroughFaults(t *testing.T) {
	var mu sync.Mutex
	var total promises.Report
	var simulated time.Duration
	began := time.Now()
	t.Cleanup(func() {
		t.Logf("%d episodes from seed %d simulated %v in %v:\n%v",
			*episodes, *firstSeed, simulated.Round(time.Second), time.Since(began).Round(time.Second), total)
	})
	for i := range *episodes {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			layout := drawLayout(seed, *callers)
			options := promises.Options{
				Seed: seed, Callers: *callers, Kinds: kinds, Allocations: *allocations, Watchers: *watchers,
				Troubles: layout.troubles(), Faults: len(layout.troubles()),
			}
			runEpisode(t, layout, options, func(t *testing.T, report promises.Report, took time.Duration) {
				for _, finding := range report.Findings[:min(len(report.Findings), shownFindings)] {
					t.Error(finding)
				}
				mu.Lock()
				defer mu.Unlock()
				total.Add(report)
				simulated += took
				t.Logf("So far, in %v simulated:\n%v", simulated.Round(time.Second), total) // a run that is cut short still has its figures
			})
		})
	}
}

// runEpisode gives judge what was found and how much time passed in the bubble, even if the world failed to recover.
func runEpisode(t *testing.T, l layout, options promises.Options, judge func(*testing.T, promises.Report, time.Duration)) {
	synctest.Test(t, func(t *testing.T) {
		log, began := slog.New(slog.DiscardHandler), time.Now()
		if *showLogs {
			log = slog.New(slog.NewTextHandler(t.Output(), nil))
			options.Logf = func(format string, args ...any) { log.Info(fmt.Sprintf(format, args...)) }
		}
		options.Namespace, options.TakeBackGrace, options.ClockAhead = gameNamespace, takeBackGrace, l.clockAhead
		options.Pause = 600 * time.Millisecond
		report, err := promises.Run(t.Context(), newWorld(t, l, rand.New(rand.NewPCG(options.Seed, worldDraws)), log), options)
		assert.NoError(t, err)
		if judge(t, report, time.Since(began)); t.Failed() {
			t.Logf("the world was %+v", l)
		}
	})
}
