// Package rollout tests releases across three regions, with every part and every game in a process of its own.
package rollout

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/release"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// TestReleases shares one federation between tests that each have a Fleet of their own.
func TestReleases(t *testing.T) {
	w := world{sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Allocators: 2, ControllerArgs: []string{"--lease-duration=6s"}},
		sandbox.RegionOptions{Name: "us"}, sandbox.RegionOptions{Name: "asia"},
	)}
	together := func(name string, tests map[string]func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			for name, test := range tests {
				t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
			}
		})
	}
	together("undisturbed", map[string]func(*testing.T){
		"a good release":                  w.goodRelease,
		"a release that crashes":          w.crashingRelease,
		"a release that is never Ready":   w.neverReadyRelease,
		"a newer release and going back":  w.newerRelease,
		"a busy Fleet":                    w.busyFleet,
		"stock and unnamed clusters":      w.silentClusters,
		"no FleetRollout, three versions": w.lastGoodGrows,
		"no FleetRollout, from zero":      w.lastGoodGrowsFromZero,
	})
	together("with faults", map[string]func(*testing.T){
		"killed mid-step":  w.killedMidStep,
		"a cut-off region": w.cutOffRegion,
	})
}

type world struct{ *sandbox.Federation }

// build is a version of the game, and what its environment makes it do.
type build struct{ version, env string }

func good(version string) build     { return build{version: version} }
func crashing(version string) build { return build{version, `{name: CRASH_ON_PLAY, value: "true"}`} }
func stuck(version string) build    { return build{version, `{name: LOAD_TIME, value: 1h}`} }

// fleet is one Fleet in one region, with the FleetRollout of the same name if it has a spec.
type fleet struct {
	t        *testing.T
	region   *sandbox.Region
	name     string
	replicas int
	spec     string
	// autoscaled leaves replicas out of the manifest.
	autoscaled bool
	// entries are the region's own replicas.
	entries  []billetv1.AllocatorClient
	requests int
	// applies goes in an annotation, as a sync's revision does, so that the same manifest is written again.
	applies int

	mu sync.Mutex
	// servers are the present ones, and created counts all that there have been, by version.
	servers     map[string]*agonesv1.GameServer
	created     map[string]int
	fewestReady int
}

// install starts v1 in each of the regions, which needs no wave's consent.
func (w world) install(t *testing.T, name string, replicas int, spec string, regions ...string) (fleets []*fleet) {
	for _, region := range regions {
		f := &fleet{
			t: t, region: w.Region(region), name: name, replicas: replicas, spec: spec,
			servers: map[string]*agonesv1.GameServer{}, created: map[string]int{},
		}
		for _, allocator := range f.region.Allocators {
			f.entries = append(f.entries, billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, allocator.Addr)))
		}
		f.follow()
		f.apply(good("v1"))
		fleets = append(fleets, f)
	}
	for _, f := range fleets {
		f.awaitReady("v1", replicas)
		if spec != "" {
			f.await("v1", rolloutv1.Complete)
		}
		f.locked(func() { f.fewestReady = replicas })
	}
	return fleets
}

func (f *fleet) apply(b build) {
	f.applies++
	metadata := fmt.Sprintf(`{namespace: default, name: %s, annotations: {example.com/sync: "%d"}}`, f.name, f.applies)
	if f.spec != "" {
		require.NoError(f.t, f.region.Apply(f.t.Context(), fmt.Appendf(nil,
			`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: %s, spec: {fleetName: %s, %s}}`, metadata, f.name, f.spec)))
	}
	replicas := fmt.Sprintf("replicas: %d,", f.replicas)
	if f.autoscaled {
		replicas = ""
	}
	require.NoError(f.t, f.region.Apply(f.t.Context(), fmt.Appendf(nil, `{apiVersion: agones.dev/v1, kind: Fleet, metadata: %s,
		spec: {%s template: {metadata: {labels: {%s: %s}}, spec: {ports: [{name: default, containerPort: 7654}],
		template: {spec: {containers: [{name: game, image: %s, env: [%s]}]}}}}}}`,
		metadata, replicas, release.VersionLabel, b.version, sandbox.GameImage, b.env)))
}

func applyAll(b build, fleets ...*fleet) {
	for _, f := range fleets {
		f.apply(b)
	}
}

// follow watches the Fleet's servers, so that none comes and goes unseen.
func (f *fleet) follow() {
	changes, err := f.region.Client.Watch(f.t.Context(), &agonesv1.GameServerList{},
		client.InNamespace(sandbox.Namespace), client.MatchingLabels{agonesv1.FleetLabel: f.name})
	require.NoError(f.t, err)
	var following sync.WaitGroup
	f.t.Cleanup(following.Wait)
	following.Go(func() {
		for change := range changes.ResultChan() {
			if server, ok := change.Object.(*agonesv1.GameServer); ok {
				f.locked(func() { f.note(change.Type, server) })
			}
		}
		assert.Error(f.t, f.t.Context().Err(), "the watch ended before the test")
	})
}

func (f *fleet) note(change watch.EventType, server *agonesv1.GameServer) {
	f.servers[server.Name] = server
	switch change {
	case watch.Added:
		f.created[server.Labels[release.VersionLabel]]++
	case watch.Deleted:
		delete(f.servers, server.Name)
	}
	f.fewestReady = min(f.fewestReady, f.count("", agonesv1.StateReady))
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// count needs the lock. An empty version stands for all.
func (f *fleet) count(version string, state agonesv1.State) (count int) {
	for _, server := range f.servers {
		if server.Status.State == state && server.DeletionTimestamp == nil && (version == "" || server.Labels[release.VersionLabel] == version) {
			count++
		}
	}
	return count
}

func (f *fleet) everCreated(version string) (count int) {
	f.locked(func() { count = f.created[version] })
	return count
}

func (f *fleet) awaitServers(what string, holds func() bool) {
	f.t.Helper()
	sandboxtest.Eventually(f.t, f.region.Name+": "+what, func() (err error) {
		f.locked(func() {
			if !holds() {
				states := map[string]int{}
				for _, server := range f.servers {
					states[server.Labels[release.VersionLabel]+" "+string(server.Status.State)]++
				}
				err = fmt.Errorf("it has %v", states)
			}
		})
		return err
	})
}

func (f *fleet) awaitReady(version string, least int) {
	f.t.Helper()
	f.awaitServers(fmt.Sprint(least, " Ready servers ", version), func() bool { return f.count(version, agonesv1.StateReady) >= least })
}

// awaitOnly waits until one version has every server that is not in a match.
func (f *fleet) awaitOnly(version string) {
	f.t.Helper()
	f.awaitServers("only "+version+" to be idle", func() bool {
		ready, allocated := f.count(version, agonesv1.StateReady), f.count("", agonesv1.StateAllocated)
		return ready > 0 && ready+allocated >= f.replicas && ready+allocated == len(f.servers)
	})
}

func (f *fleet) rollout() *rolloutv1.FleetRollout {
	rollout := &rolloutv1.FleetRollout{}
	require.NoError(f.t, f.region.Client.Get(f.t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: f.name}, rollout))
	return rollout
}

type status = rolloutv1.FleetRolloutStatus

func (f *fleet) awaitStatus(what string, holds func(status) bool) (s status) {
	f.t.Helper()
	sandboxtest.Eventually(f.t, f.region.Name+": "+what, func() error {
		if s = f.rollout().Status; !holds(s) {
			return fmt.Errorf("it has %+v, and hears %+v", s.Progress, s.Federation)
		}
		return nil
	})
	return s
}

func (f *fleet) await(version string, phase rolloutv1.Phase) status {
	f.t.Helper()
	return f.awaitStatus(version+" to be "+string(phase), func(s status) bool { return s.Release == version && s.Phase == phase })
}

func (f *fleet) command(action rolloutv1.Action) {
	patch := fmt.Appendf(nil, `{"status":{"command":{"action":%q}}}`, action)
	require.NoError(f.t, f.region.Client.Status().Patch(f.t.Context(), f.rollout(), client.RawPatch(types.MergePatchType, patch)))
}

// match is a server that a matchmaker was given.
type match struct {
	*allocation.AllocationResponse
	t       *testing.T
	version string
}

func (m match) say(text string) {
	m.t.Helper()
	require.NoError(m.t, sandbox.Say(m.AllocationResponse, text))
}

// request is Packed, and has latencies that prefer the Fleet's region. Two in three have a key.
func (f *fleet) request() *billetv1.AllocateRequest {
	request := &billetv1.AllocateRequest{
		Allocation: sandbox.Request(), Players: []*billetv1.Player{{LatencyMs: map[string]uint32{"eu": 150, "us": 150, "asia": 150}}},
	}
	request.Players[0].LatencyMs[f.region.Name] = 20
	request.Allocation.GameServerSelectors[0].MatchLabels[agonesv1.FleetLabel] = f.name
	if f.requests++; f.requests%3 != 0 {
		request.Key = rand.Text()
	}
	return request
}

// send asks the region's replicas in turn. The request must be served in the region.
func (f *fleet) send(request *billetv1.AllocateRequest) match {
	f.t.Helper()
	reply, err := f.entries[f.requests%len(f.entries)].Allocate(f.t.Context(), request)
	require.NoError(f.t, err)
	require.Equal(f.t, f.region.Name, reply.GetCluster(), "%v", reply.GetAttempts())
	return match{reply.GetServer(), f.t, reply.GetServer().GetMetadata().GetLabels()[release.VersionLabel]}
}

// start begins a match once the Fleet has replaced the servers of the last ones, since a slow machine would otherwise starve it.
func (f *fleet) start() match {
	f.t.Helper()
	f.awaitServers("the Fleet to be whole", func() bool {
		return f.count("", agonesv1.StateReady)+f.count("", agonesv1.StateAllocated) >= f.replicas
	})
	m := f.send(f.request())
	f.awaitServers("the match to show", func() bool { return f.stateOf(m) == agonesv1.StateAllocated })
	return m
}

func (f *fleet) stateOf(m match) agonesv1.State {
	if server := f.servers[m.GetGameServerName()]; server != nil {
		return server.Status.State
	}
	return ""
}

// play runs one match to its end, which is clean unless the build crashes, and returns its version.
func (f *fleet) play() string {
	f.t.Helper()
	m := f.start()
	m.say("EXIT")
	f.awaitServers("the match to end", func() bool { return f.stateOf(m) != agonesv1.StateAllocated })
	return m.version
}

// playUntilComplete calls play for as long as the release is under way.
func (f *fleet) playUntilComplete(play func()) {
	f.t.Helper()
	require.NoError(f.t, sandbox.Await(f.t.Context(), f.region.Name+" to complete the release", func(context.Context) error {
		if s := f.rollout().Status; s.Phase != rolloutv1.Complete {
			play()
			return fmt.Errorf("it has %+v", s.Progress)
		}
		return nil
	}))
}

// selecting is a request for one version, which waits for it.
func (f *fleet) selecting(version string) *billetv1.AllocateRequest {
	request := waiting(f.request())
	request.Allocation.MultiClusterSetting, request.Players = nil, nil
	request.Allocation.GameServerSelectors[0].MatchLabels[release.VersionLabel] = version
	return request
}
