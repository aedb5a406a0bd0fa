package controller_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// awaitLeader waits until the lease is held by another than previous.
func (w *world) awaitLeader(previous string) (holder string) {
	w.Helper()
	w.await("a new leader", func() error {
		var lease coordinationv1.Lease
		if err := w.api.Get(w.Context(), client.ObjectKey{Name: "billet-controller"}, &lease); err != nil {
			return err
		}
		if holder = *lease.Spec.HolderIdentity; holder == "" || holder == previous {
			return errors.New("there is none")
		}
		return nil
	})
	return holder
}

// standby starts a replica and waits until it has seen the leader.
func (w *world) standby() *replica {
	seen := strings.Count(w.log.String(), "standing by")
	r := w.start()
	w.await("a standby", func() error { return expect(strings.Count(w.log.String(), "standing by") > seen, true) })
	return r
}

func TestStandbyTakesOverFromCleanStopWithoutWaitingForTheLease(t *testing.T) {
	w := newWorld(t)
	w.options.LeaseDuration = time.Hour
	w.nodes(node.Options{})
	first := w.start()
	holder := w.awaitLeader("")
	second := w.standby()
	w.createFleet(3, game(node.SimulatedGame))
	w.awaitSettled(3, 0)
	assert.NoError(t, second.Ready(), "a standby must not hold up a Deployment's rollout")

	first.stop()
	w.awaitLeader(holder)
	w.scale(5)
	w.awaitSettled(5, 0)
	assert.Len(t, w.history.births(), 5, "only one acted at a time")
}

// holdLease plays a holder whose clock is off by skew. Each call of renew writes the lease once.
func (w *world) holdLease(name string, seconds int, skew time.Duration) (renew func()) {
	now := func() string { return time.Now().Add(skew).UTC().Format(metav1.RFC3339Micro) }
	w.create(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s},
	  spec: {holderIdentity: other, leaseDurationSeconds: %d, renewTime: %q}}`, name, seconds, now())
	return func() { w.patch(&coordinationv1.Lease{}, name, `spec: {renewTime: %q}`, now()) }
}

func TestALeaderWithASlowClockKeepsItsLeaseThroughAPause(t *testing.T) {
	w := newWorld(t)
	w.options.LeaseDuration = 3 * time.Second
	w.holdLease("billet-controller", 3600, -2*time.Hour)
	w.standby()
	looks := w.wire.leaseReads.Load()
	w.await("many more looks", func() error { return expect(w.wire.leaseReads.Load() > looks+10, true) })
	assert.Equal(t, "other", w.awaitLeader(""))
	assert.Zero(t, w.wire.count("PUT leases"))
}

func TestANewcomerWaitsOutOneLeaseWhateverTheDeadLeadersClockSaid(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			w := newWorld(t)
			w.holdLease("billet-controller", int(w.options.LeaseDuration.Seconds()), skew)
			w.holdLease("agones-controller-lock", 15, -24*time.Hour) // left over from a migration
			began := time.Now()
			w.start()
			w.await("it to lead", func() error { return expect(strings.Contains(w.log.String(), "msg=leading"), true) })
			t.Log("took over after", time.Since(began))
			assert.GreaterOrEqual(t, time.Since(began), w.options.LeaseDuration)
		})
	}
}

func TestRefusesToActBesideAnAgonesWithASlowClock(t *testing.T) {
	w := newWorld(t)
	renew := w.holdLease("agones-controller-lock", 3600, -2*time.Hour)
	replica := w.start()
	w.await("a refusal", func() error {
		renew()
		err := replica.Ready()
		return expect(err != nil && strings.Contains(err.Error(), "other holds the lease"), true)
	})
	assert.NotContains(t, w.log.String(), "msg=leading")
}

func TestLeaderThatLostTouchStopsAndComesBack(t *testing.T) {
	w := newWorld(t)
	w.options.LeaseDuration = 3 * time.Second
	leader := w.start()
	w.awaitLeader("")
	leader.dead.Store(true)
	w.await("it to stop", func() error { return expect(strings.Contains(w.log.String(), "stopped leading"), true) })
	leader.dead.Store(false)
	w.createFleet(0, game(node.SimulatedGame))
	w.awaitSettled(0, 0)
}

func TestStopsWhileItsCachesAreStillFilling(t *testing.T) {
	w := newWorld(t)
	w.wire.lag.Store(int64(time.Hour))
	leader := w.start()
	w.await("a watch", func() error { return expect(w.wire.watches.Load() > 0, true) })
	leader.stop()
	assert.Empty(t, *get[coordinationv1.Lease](w, "billet-controller").Spec.HolderIdentity)
}

func TestRefusesToActBesideAgones(t *testing.T) {
	w := newWorld(t)
	lease := w.create(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: agones-controller-lock},
	  spec: {holderIdentity: agones-controller-0, leaseDurationSeconds: 3600, renewTime: %q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
	w.createFleet(0, game(node.SimulatedGame))
	replica := w.start()
	awaitRefusal := func() {
		w.await("a refusal", func() error {
			err := replica.Ready()
			return expect(err != nil && strings.Contains(err.Error(), "agones-controller-0 holds the lease"), true)
		})
	}
	awaitRefusal()
	assert.Empty(t, w.sets())
	assert.Zero(t, w.wire.count("POST leases"))

	w.patch(lease, lease.GetName(), `spec: {holderIdentity: ""}`)
	w.awaitSettled(0, 0)
	require.NoError(t, replica.Ready())

	w.patch(lease, lease.GetName(), `spec: {holderIdentity: agones-controller-0}`)
	awaitRefusal()
	assert.Contains(t, w.log.String(), "stopped leading")
}

// process runs `billet controller` in the world.
func (w *world) process(billet string, args ...string) *proc.Process {
	dir := w.TempDir()
	config, log := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "log")
	require.NoError(w, kubeconfig.Write(config, w.cluster.Config, w.namespace))
	process, err := proc.Start(proc.Spec{
		Path: billet, Log: log,
		Args: append([]string{"controller", "--kubeconfig", config, "--namespaces", w.namespace, "--health-port=0"}, args...),
	})
	require.NoError(w, err)
	w.Cleanup(func() {
		process.Kill()
		text, _ := os.ReadFile(log) // only shown on failure
		_, _ = w.log.Write(text)
	})
	return process
}

func TestStandbyProcessTakesOverFromKilledLeader(t *testing.T) {
	w := newWorld(t)
	billet := sandboxtest.Build(t, "cmd/billet")
	w.nodes(node.Options{})
	first := w.process(billet, "--lease-duration=5s")
	w.awaitLeader("")
	w.createFleet(2, game(node.SimulatedGame))
	w.awaitSettled(2, 0)

	health, err := ports.Reserve(1)
	require.NoError(t, err)
	t.Cleanup(health.Release)
	second := w.process(billet, "--health-port", strconv.Itoa(health.Min),
		"--min-port=7100", "--max-port=7100", "--sidecar-image=sidecar:2", "--sidecar-memory-limit=64Mi", "--sidecar-pull-policy=always")
	w.await("the standby to be ready", func() error { _, err := fetch(health.Min, "/ready"); return err })
	first.Kill()
	w.scale(3)
	w.awaitSettled(3, 0)

	pod := w.pod(w.history.births()[2].name)
	sidecar := pod.Spec.InitContainers[0]
	assert.EqualValues(t, 7100, pod.Spec.Containers[0].Ports[0].HostPort)
	assert.Equal(t, "sidecar:2 Always 64Mi", sidecar.Image+" "+string(sidecar.ImagePullPolicy)+" "+sidecar.Resources.Limits.Memory().String())
	w.requireMetrics(health.Min)
	assert.Zero(t, second.Stop(time.Minute))
}
