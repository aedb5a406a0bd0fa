package cluster_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// inFleet gives a server what a Fleet's would have.
func inFleet(s *agonesv1.GameServer) {
	s.OwnerReferences = []metav1.OwnerReference{{APIVersion: "agones.dev/v1", Kind: "GameServerSet", Name: "duel-abcde", UID: "1"}}
	s.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
	s.Finalizers = []string{agonesv1.Finalizer}
	s.Labels[agonesv1.GameServerSetLabel] = "duel-abcde"
	s.Spec.Template.Raw = []byte(`{"spec":{"containers":[{"name":"game","image":"example.com/studio/game:1.2.3",
		"resources":{"requests":{"cpu":"500m","memory":"512Mi"},"limits":{"cpu":"500m","memory":"512Mi"}}}]}}`)
}

// spread does n jobs from several callers.
func spread(callers, n int, job func(int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				job(i - 1)
			}
		})
	}
	all.Wait()
}

// BenchmarkWrite sets claims beside the bare update that is their floor. Run it with -benchtime 500x.
func BenchmarkWrite(b *testing.B) {
	for _, callers := range []int{1, 64} {
		prepare := func(b *testing.B) (*fixture, *replica) {
			f := fixtureIn(b, sandboxtest.Cluster(b))
			spread(16, b.N, func(i int) {
				f.add(strconv.Itoa(i), inFleet, room(1<<40))
				f.patch(strconv.Itoa(i), `{"metadata":{"managedFields":[{}]}}`)
			})
			return f, f.start()
		}
		claims := func(b *testing.B, r *replica, n int, options ...option) {
			b.ResetTimer()
			spread(callers, n, func(i int) {
				assert.Equal(b, billetv1.Outcome_ALLOCATED, r.claim(append(options, key(strconv.Itoa(i)))...).GetOutcome())
			})
			b.ReportMetric(float64(n)/b.Elapsed().Seconds(), "claims/s")
			b.ReportMetric(float64(r.writes.Load())/float64(n), "writes/claim")
		}
		b.Run(fmt.Sprintf("callers=%d/bare-update", callers), func(b *testing.B) {
			f, r := prepare(b)
			r.stop()
			bodies := make([]string, b.N)
			spread(16, b.N, func(i int) {
				text, err := f.servers(f.client.RESTClient().Get()).Name(strconv.Itoa(i)).DoRaw(b.Context())
				assert.NoError(b, err)
				bodies[i] = strings.Replace(string(text), `"Ready"`, `"Allocated"`, 1)
			})
			b.ResetTimer()
			spread(callers, b.N, func(i int) {
				f.do(f.servers(f.client.RESTClient().Put()).Name(strconv.Itoa(i)).SetHeader("Content-Type", "application/json").Body([]byte(bodies[i])))
			})
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "claims/s")
		})
		b.Run(fmt.Sprintf("callers=%d/claim", callers), func(b *testing.B) {
			_, r := prepare(b)
			claims(b, r, b.N)
		})
		b.Run(fmt.Sprintf("callers=%d/keyed-join", callers), func(b *testing.B) {
			f := fixtureIn(b, sandboxtest.Cluster(b))
			f.add("shared", inFleet, room(1<<40))
			claims(b, f.start(), b.N*(1+callers/8), joining)
		})
	}
}

// listOf stands in for an API server that holds many servers, half of them claimed with a key.
func listOf(servers int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
			return
		}
		out := bufio.NewWriter(w)
		defer out.Flush()
		fmt.Fprint(out, `{"metadata":{"resourceVersion":"2"},"items":[{}`)
		defer fmt.Fprint(out, `]}`)
		for i := range servers {
			name, node := fmt.Sprintf("duel-abcde-%05d", i), fmt.Sprintf("node-%d.example.com", i/100)
			switch resource := path.Base(r.URL.Path); {
			case resource == "nodes" && i%100 == 0:
				fmt.Fprintf(out, `,{"metadata":{"name":%q,"resourceVersion":"1"},"status":{"conditions":[{"type":"Ready","status":"True"}]}}`, node)
			case resource == "pods":
				fmt.Fprintf(out, `,{"metadata":{"namespace":"games","name":%q,"resourceVersion":"1"}}`, name)
			case resource == "gameservers":
				at, id := time.Now().Format(time.RFC3339Nano), claim.ID(digest(name))
				annotations := map[string]string{agonesv1.LastAllocatedAnnotation: at}
				claim.Record{Entries: []claim.Entry{{Attempt: id, Sender: "eu", Key: id, Request: id}}}.Write(annotations)
				fmt.Fprintf(out, `,{"metadata":{"namespace":"games","name":%q,"resourceVersion":"1",
					"labels":{"agones.dev/fleet":"duel","agones.dev/gameserverset":"duel-abcde","version":"1.2.3","match":"%d"},
					"annotations":{"agones.dev/last-allocated":%q,"billet.dev/claim":%q}},
					"status":{"state":%q,"nodeName":%q,"counters":{"players":{"count":1,"capacity":10}}}}`,
					name, i, at, annotations[claim.Annotation], []string{"Ready", "Allocated"}[i%2], node)
			}
		}
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkMemory reports the live heap of a synced pool with one selector in use.
func BenchmarkMemory(b *testing.B) {
	for _, servers := range []int{3400, 50_000} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			api := httptest.NewServer(listOf(servers))
			defer api.Close()
			for b.Loop() {
				before := liveHeap()
				pool, err := cluster.New(cluster.Options{Config: &rest.Config{Host: api.URL}, Logger: slog.New(slog.DiscardHandler)})
				require.NoError(b, err)
				ctx, stop := context.WithCancel(b.Context())
				ended := async(func() error { return pool.Run(ctx) })
				<-pool.Synced()
				r := &replica{Pool: pool, f: &fixture{TB: b, namespace: "games"}}
				require.Equal(b, servers, r.offered())
				b.ReportMetric((liveHeap()-before)/1e6, "live-MB")
				stop()
				require.NoError(b, <-ended)
			}
		})
	}
}
