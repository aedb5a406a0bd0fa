package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/test/internal/memapi"
	"github.com/billet-project/billet/test/internal/promises"
)

const (
	nodeCount = 5
	// reconcileEvery is also how long a game takes to start, and how stale the controller's view is when it writes.
	reconcileEvery = 200 * time.Millisecond
	// surge is how many servers of a Fleet are made, and how many retired, at a time.
	surge = 25
)

// fleets stands in for a region's controller, autoscalers, kubelets and sidecars.
type fleets struct {
	api *memapi.Server
	// buffers is how many Ready servers each Fleet keeps.
	buffers map[string]int

	// cache has a lock of its own, since the API server fills it during a write.
	cache serverCache

	mu    sync.Mutex
	draws *rand.Rand
	made  int
	nodes []string
	// revision is that of the template.
	revision       int
	controllerDown bool
	silentNodes    []string
	// lost holds why each of these servers' games ended, until the controller has recorded it.
	lost map[string]string
	// retiring are Ready servers that the controller chose at its last pass. Claims race with it.
	retiring []*agonesv1.GameServer
}

// serverCache holds the latest version of each GameServer, which must not be changed.
type serverCache struct {
	mu  sync.Mutex
	all map[string]*agonesv1.GameServer
	// idle are those that are not Allocated.
	idle map[string]*agonesv1.GameServer
	tell func(server *agonesv1.GameServer, gone bool)
}

func (c *serverCache) see(change memapi.Change) {
	server := fromJSON[agonesv1.GameServer](change.JSON)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all[server.Name], c.idle[server.Name] = server, server
	if change.Deleted || server.Status.State == agonesv1.StateAllocated {
		delete(c.idle, server.Name)
	}
	if change.Deleted {
		delete(c.all, server.Name)
	}
	c.tell(server, change.Deleted)
}

// follow tells of every server there is, and then of every change.
func (c *serverCache) follow(tell func(server *agonesv1.GameServer, gone bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tell = tell
	for _, server := range c.all {
		tell(server, false)
	}
}

func (c *serverCache) get(name string) *agonesv1.GameServer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all[name]
}

func (c *serverCache) list(from map[string]*agonesv1.GameServer) []*agonesv1.GameServer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(from))
}

func newFleets(api *memapi.Server, buffer int, draws *rand.Rand) *fleets {
	f := &fleets{
		api: api, draws: draws, lost: map[string]string{},
		buffers: map[string]int{promises.Fleet: buffer, promises.ConfirmFleet: 1 + buffer/4},
		cache: serverCache{
			all: map[string]*agonesv1.GameServer{}, idle: map[string]*agonesv1.GameServer{}, tell: func(*agonesv1.GameServer, bool) {},
		},
	}
	api.Observe(memapi.GameServers, f.cache.see)
	for range nodeCount {
		f.addNode()
	}
	return f
}

func (f *fleets) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// reconcile is one pass of the games that are starting, and of the controller.
func (f *fleets) reconcile() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.api.Frozen() {
		return
	}
	idle := f.cache.list(f.cache.idle)
	for _, server := range idle {
		if server.Status.State == agonesv1.StateScheduled && f.lost[server.Name] == "" {
			f.setState(server, agonesv1.StateReady, "")
		}
	}
	if f.controllerDown {
		return
	}
	for _, server := range f.retiring {
		f.setState(server, agonesv1.StateShutdown, "ScaledDown")
	}
	for name, reason := range f.lost {
		if server := f.cache.get(name); server != nil && !server.Status.State.Final() {
			f.setState(server, agonesv1.StateUnhealthy, reason)
		} else {
			delete(f.lost, name)
		}
	}
	f.retiring = nil
	byFleet := map[string][]*agonesv1.GameServer{}
	for _, server := range idle {
		if server.Status.State.Final() {
			f.removePod(server.Name)
			must(f.api.Delete(memapi.GameServers, gameNamespace, server.Name))
		} else {
			byFleet[server.Labels[agonesv1.FleetLabel]] = append(byFleet[server.Labels[agonesv1.FleetLabel]], server)
		}
	}
	for fleet, buffer := range f.buffers {
		f.scale(fleet, buffer, byFleet[fleet])
	}
}

// scale keeps a Fleet's unclaimed servers of the current template between one and three times its buffer, and retires the older ones.
func (f *fleets) scale(fleet string, buffer int, unclaimed []*agonesv1.GameServer) {
	set, current, retired := f.set(fleet), 0, 0
	for _, server := range unclaimed {
		if server.Labels[agonesv1.GameServerSetLabel] == set && current < 3*buffer {
			current++
		} else if retired++; retired <= surge {
			f.retiring = append(f.retiring, server)
		}
	}
	for range min(buffer-current, surge) {
		f.addServer(fleet)
	}
}

func (f *fleets) set(fleet string) string {
	if fleet == promises.Fleet {
		return fmt.Sprintf("%s-r%d", fleet, f.revision)
	}
	return fleet
}

// setState writes by compare-and-swap, and leaves a conflict to the next pass.
func (f *fleets) setState(server *agonesv1.GameServer, state agonesv1.State, reason string) {
	_, err := f.api.Patch(memapi.GameServers, gameNamespace, server.Name,
		fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"state":%q,"reason":%q}}`, server.ResourceVersion, state, reason))
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		must(0, err)
	}
}

func (f *fleets) addServer(fleet string) {
	f.made++
	counters := map[string]agonesv1.Counter{promises.GuestCounter: {Capacity: 3}}
	server := agonesv1.GameServer{
		ObjectMeta: metav1.ObjectMeta{
			Name:            fmt.Sprintf("%s-%d", f.set(fleet), f.made),
			Labels:          map[string]string{agonesv1.FleetLabel: fleet, agonesv1.GameServerSetLabel: f.set(fleet)},
			OwnerReferences: []metav1.OwnerReference{{Kind: "GameServerSet", Name: f.set(fleet)}},
		},
		Spec: agonesv1.GameServerSpec{Counters: counters, Template: runtime.RawExtension{Raw: []byte("{}")}},
		Status: agonesv1.GameServerStatus{
			State: agonesv1.StateScheduled, NodeName: f.nodes[f.draws.IntN(len(f.nodes))], Counters: counters,
		},
	}
	if fleet == promises.ConfirmFleet {
		server.Annotations = map[string]string{"billet.dev/confirm-within": promises.TemplateWindow.String()}
	}
	must(f.api.Create(memapi.GameServers, gameNamespace, toJSON(server)))
	must(f.api.Create(memapi.Pods, gameNamespace, toJSON(corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: server.Name, Labels: map[string]string{agonesv1.RoleLabel: agonesv1.RoleGameServer},
			Annotations: map[string]string{agonesv1.ContainerAnnotation: "game"},
		},
		Spec:   corev1.PodSpec{NodeName: server.Status.NodeName},
		Status: gameStatus(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}),
	})))
}

func gameStatus(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Name: "game", State: state}}}
}

func (f *fleets) removePod(name string) {
	if _, err := f.api.Delete(memapi.Pods, gameNamespace, name); !apierrors.IsNotFound(err) {
		must(0, err)
	}
}

// endGame has a Pod show that its game is over, as the trouble would. The controller notices later.
func (f *fleets) endGame(name string, trouble promises.Trouble) {
	if _, err := f.api.Get(memapi.Pods, gameNamespace, name); err != nil {
		return
	}
	switch trouble {
	case promises.CrashGame:
		exited := gameStatus(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}})
		must(f.api.Patch(memapi.Pods, gameNamespace, name, toJSON(map[string]corev1.PodStatus{"status": exited})))
		f.lost[name] = "GameExited"
	case promises.EvictPod:
		must(f.api.Patch(memapi.Pods, gameNamespace, name, []byte(`{"status":{"phase":"Failed","reason":"Evicted"}}`)))
		f.lost[name] = "PodEvicted"
	default:
		f.removePod(name)
		f.lost[name] = "PodDeleted"
	}
}

func (f *fleets) addNode() {
	f.made++
	name := "node-" + strconv.Itoa(f.made)
	f.nodes = append(f.nodes, name)
	must(f.api.Create(memapi.Nodes, "", toJSON(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	f.setNodeReady(name, corev1.ConditionTrue)
}

func (f *fleets) setNodeReady(name string, status corev1.ConditionStatus) {
	if slices.Contains(f.nodes, name) {
		must(f.api.Patch(memapi.Nodes, "", name, fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status)))
	}
}

func (f *fleets) silenceNode(name string) {
	f.silentNodes = append(f.silentNodes, name)
	f.setNodeReady(name, corev1.ConditionUnknown)
}

// replaceNode leaves the old Node's Pods looking well, as Kubernetes does for a time.
func (f *fleets) replaceNode(name string) {
	if !slices.Contains(f.nodes, name) {
		return
	}
	must(f.api.Delete(memapi.Nodes, "", name))
	f.nodes = slices.DeleteFunc(f.nodes, func(node string) bool { return node == name })
	f.addNode()
	for _, server := range f.cache.list(f.cache.all) {
		if server.Status.NodeName == name {
			f.lost[server.Name] = "NodeDeleted"
		}
	}
}

func (f *fleets) heal() {
	for _, name := range f.silentNodes {
		f.setNodeReady(name, corev1.ConditionTrue)
	}
	f.silentNodes, f.controllerDown = nil, false
}

// must is for steps that only a mistake in the simulation itself can fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func toJSON[T any](value T) []byte {
	return must(json.Marshal(value, jsonv1.OmitEmptyWithLegacySemantics(true)))
}

func fromJSON[T any](text []byte) *T {
	value := new(T)
	return must(value, json.Unmarshal(text, value))
}
