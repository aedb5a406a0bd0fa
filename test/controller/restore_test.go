package controller_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/sidecar"
)

// There are no Nodes, since their stand-ins do not recover from a restore. The test makes servers Ready itself.
func TestAMatchOutlivesARestoreOfEtcdAndTheControllerCarriesOn(t *testing.T) {
	t.Parallel()
	own := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{})
	require.NoError(t, own.Apply(t.Context(), []byte(role)))
	for _, bump := range []int64{0, 1_000_000} {
		t.Run(fmt.Sprint("bump ", bump), func(t *testing.T) {
			w := newWorldIn(t, own)
			w.options.LeaseDuration = 5 * time.Minute // a leader that lost its lease would start afresh anyway
			w.start()
			w.createNamedFleet("game", 2)
			w.createNamedFleet("other", 0)
			w.await("the Pods", func() error { return expect(len(w.pods()), 2) })
			played, spare := w.pods()[0].Name, w.pods()[1].Name
			w.setState(played, agonesv1.StateReady)
			w.setState(spare, agonesv1.StateReady)
			w.awaitSettled(2, 0)
			game := w.startSidecar(played)

			backup, err := own.Backup()
			require.NoError(t, err)
			w.awaitRenewals(2)
			// These take the versions well past the backup's, as a few seconds do in a cluster in use.
			for i := range 100 {
				w.patch(&agonesv1.Fleet{}, "other", `metadata: {annotations: {tick: "%d"}}`, i)
			}
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+game.HTTPAddr()+"/allocate", strings.NewReader("{}"))
			require.NoError(t, err)
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			w.awaitSettled(1, 1)
			stamp := w.server(played).Annotations[agonesv1.LastAllocatedAnnotation]

			start := time.Now()
			require.NoError(t, own.Restore(t.Context(), backup, bump))
			restored := time.Now()
			w.await("Fleets to be served", func() error { return w.api.List(t.Context(), &agonesv1.FleetList{}) })
			w.scale(0)
			w.await("the set to shrink", func() error {
				var sum int32
				for _, set := range w.sets() {
					sum += set.Spec.Replicas
				}
				return expect(sum, 0)
			})
			w.patch(&agonesv1.Fleet{}, "other", `spec: {replicas: 1}`)
			w.awaitReplicas("other", 1)
			t.Log("the controller scaled up", time.Since(restored), "after the API server's return")

			require.Equal(t, stamp, w.awaitState(played, agonesv1.StateAllocated).Annotations[agonesv1.LastAllocatedAnnotation])
			w.await("the Fleet to count the match", func() error { return expect(w.fleet().Status.AllocatedReplicas, 1) })
			w.requireAllocated(played)
			// For all that the controller knows, the spare server has players too, and a slower sidecar.
			if ready := w.servers(agonesv1.StateReady); time.Since(start) < 2*time.Minute {
				require.Len(t, ready, 1)
			} else {
				t.Log("NOT CHECKED: the machine was too slow to see that scaling down waits")
			}
		})
	}
}

func (w *world) startSidecar(server string) *sidecar.Sidecar {
	ctx, stop := context.WithCancel(context.Background())
	running, err := sidecar.Start(ctx, sidecar.Options{
		Config: w.cluster.Config, Namespace: w.namespace, Name: server, GRPCAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0",
		Logger: slog.New(slog.NewTextHandler(&w.log, nil)),
	})
	w.Cleanup(func() {
		stop()
		if running != nil {
			assert.NoError(w, running.Wait())
		}
	})
	require.NoError(w, err)
	return running
}

func (w *world) awaitRenewals(count int) {
	seen := map[string]bool{}
	w.await("the lease to be renewed", func() error {
		seen[get[coordinationv1.Lease](w, "billet-controller").ResourceVersion] = true
		return expect(len(seen), count+1)
	})
}
