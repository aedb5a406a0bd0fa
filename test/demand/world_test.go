// Package demand tests that Fleets follow the requests of every region, with every part in a process of its own.
package demand

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// world has callers enter at eu. They prefer us, which has two replicas.
type world struct {
	*sandbox.Federation
	us, eu *sandbox.Region
	entry  billetv1.AllocatorClient
}

func newWorld(t testing.TB) world {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "us", Priority: 1, Allocators: 2, Nodes: 12, HostPorts: 300},
		sandbox.RegionOptions{Name: "eu", Priority: 2},
	)
	w := world{Federation: federation, us: federation.Region("us"), eu: federation.Region("eu")}
	w.entry = billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, w.eu.Endpoint.Addr()))
	return w
}

// fleet is one Fleet in one region, with the autoscaler of the same name.
type fleet struct {
	t      testing.TB
	region *sandbox.Region
	name   string
}

const (
	realGame = `{name: game, image: ` + sandbox.GameImage + `, env: [{name: LOAD_TIME, value: %q}]}`
	// noProcess is for tests that need many servers, and none that plays.
	noProcess = `{name: game, image: ` + node.SimulatedGame + `}`
	// neverReady keeps requests waiting.
	neverReady = `{name: game, image: ` + node.SimulatedIdle + `}`
)

func loading(d time.Duration) string { return fmt.Sprintf(realGame, d) }

func fixedFleet(t testing.TB, region *sandbox.Region, name, container string, replicas int) fleet {
	require.NoError(t, region.Apply(t.Context(), fmt.Appendf(nil, `{apiVersion: agones.dev/v1, kind: Fleet,
		metadata: {namespace: default, name: %s},
		spec: {replicas: %d, template: {spec: {ports: [{name: default, containerPort: 7654}], template: {spec: {containers: [%s]}}}}}}`,
		name, replicas, container)))
	f := fleet{t, region, name}
	f.await("its servers", func(s state) bool { return int(s.Status.ReadyReplicas) == replicas })
	return f
}

func demandFleet(t testing.TB, region *sandbox.Region, name, container, settings string) fleet {
	f := fixedFleet(t, region, name, container, 0)
	require.NoError(t, region.Apply(t.Context(), autoscalerManifest(name, settings)))
	f.await("its autoscaler", func(s state) bool { return s.scaler.Demand != nil })
	return f
}

func autoscalerManifest(name, settings string) []byte {
	return fmt.Appendf(nil, `{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {namespace: default, name: %s},
		spec: {fleetName: %[1]s, policy: {type: Demand, demand: {%s}}}}`, name, settings)
}

type state struct {
	agonesv1.Fleet
	scaler autoscalingv1.FleetAutoscalerStatus
}

func (s state) replicas() int32 { return ptr.Deref(s.Spec.Replicas, 0) }

func (s state) demand() autoscalingv1.DemandStatus {
	return ptr.Deref(s.scaler.Demand, autoscalingv1.DemandStatus{})
}

func (s state) ready() metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(s.scaler.Conditions, "Ready"), metav1.Condition{})
}

func (f fleet) read() (s state) {
	key := client.ObjectKey{Namespace: sandbox.Namespace, Name: f.name}
	var scaler autoscalingv1.FleetAutoscaler
	require.NoError(f.t, f.region.Client.Get(f.t.Context(), key, &s.Fleet))
	require.NoError(f.t, client.IgnoreNotFound(f.region.Client.Get(f.t.Context(), key, &scaler)))
	s.scaler = scaler.Status
	return s
}

func (f fleet) await(what string, holds func(state) bool) (s state) {
	f.t.Helper()
	sandboxtest.Eventually(f.t, f.region.Name+"/"+f.name+": "+what, func() error {
		if s = f.read(); !holds(s) {
			return fmt.Errorf("it has %d replicas, %+v; its autoscaler has %+v and says: %s",
				s.replicas(), s.Status.Totals, s.scaler.Requests, s.ready().Message)
		}
		return nil
	})
	return s
}

// metric sums one of the Fleet's series over the region's replicas.
func (f fleet) metric(name string) (sum int) {
	series := regexp.MustCompile(`(?m)^billet_fleet_requests_` + name + `\{.*fleet_name="` + f.name + `".*\} (\d+)$`)
	for _, allocator := range f.region.Allocators {
		text, err := allocator.Metrics(f.t.Context())
		require.NoError(f.t, err)
		if found := series.FindStringSubmatch(text); found != nil {
			count, _ := strconv.Atoi(found[1])
			sum += count
		}
	}
	return sum
}

// wanting asks for the Fleets in order.
func wanting(fleets ...string) *billetv1.AllocateRequest {
	request := &billetv1.AllocateRequest{Allocation: sandbox.Request()}
	request.Allocation.GameServerSelectors = nil
	for _, name := range fleets {
		request.Allocation.GameServerSelectors = append(request.Allocation.GameServerSelectors,
			&allocation.GameServerSelector{MatchLabels: map[string]string{agonesv1.FleetLabel: name}})
	}
	return request
}

func waitingFor(fleets ...string) *billetv1.AllocateRequest {
	request := wanting(fleets...)
	request.Key, request.Wait = rand.Text(), durationpb.New(2*time.Minute)
	return request
}

// hold makes requests in the background, until the test ends or the result is called.
func hold(t testing.TB, entry billetv1.AllocatorClient, requests ...*billetv1.AllocateRequest) (cancel func()) {
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for _, request := range requests {
		callers.Go(func() { _, _ = entry.Allocate(ctx, request) })
	}
	cancel = func() {
		stop()
		callers.Wait()
	}
	t.Cleanup(cancel)
	return cancel
}
