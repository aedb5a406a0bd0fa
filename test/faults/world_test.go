package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/promises"
)

const takeBackGrace = 3 * time.Second

// The skew is longer than any timeout.
var clockAhead = map[string]time.Duration{"asia": 90 * time.Second}

// The autoscaler makes scale-down race with the claims, too.
const manifest = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: %[1]s}
spec:
  template:
    metadata: {annotations: {%[2]s}}
    spec:
      ports: [{name: default, containerPort: 7654}]
      counters: {%[3]s: {count: 0, capacity: 3}}
      template: {spec: {containers: [{name: game, image: %[4]s}]}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: %[1]s}
spec:
  fleetName: %[1]s
  policy: {type: Buffer, buffer: {bufferSize: %[5]d, minReplicas: %[6]d, maxReplicas: 2000}}
`

func fleetManifest(name, annotations string, buffer, least int) []byte {
	return fmt.Appendf(nil, manifest, name, annotations, promises.GuestCounter, node.SimulatedGame, buffer, least)
}

// world is three regions of two replicas each, as real processes on real API servers.
type world struct {
	apiServers
	federation *sandbox.Federation
	traces     *collector
	replicas   []promises.Replica
	entries    map[promises.Replica]billetv1.AllocatorClient
	// paths lead from callers to single replicas, by region.
	paths map[string][]*link.Link

	// cures undo the faults that the sandbox does not heal itself, and stopping waits for graceful stops.
	cures    []func(context.Context) error
	stopping errgroup.Group
	rollouts int
}

func startWorld(t *testing.T) *world {
	w := &world{
		apiServers: apiServers{t: t, regions: map[string]kube.WithWatch{}, namespace: sandbox.Namespace}, traces: startCollector(t),
		entries: map[promises.Replica]billetv1.AllocatorClient{}, paths: map[string][]*link.Link{},
	}
	var regions []sandbox.RegionOptions
	for _, name := range []string{"eu", "us", "asia"} {
		regions = append(regions, sandbox.RegionOptions{
			Name: name, Allocators: 2, Simulated: true, Nodes: 4, PodsPerNode: 500, HostPorts: 500,
			AllocatorArgs: []string{"--take-back-grace=" + takeBackGrace.String()}, ControllerArgs: []string{"--lease-duration=4s"},
		})
	}
	w.federation = sandboxtest.Federation(t, regions...)
	const plain, confirming = 18, 5
	for _, region := range w.federation.Regions {
		window := "billet.dev/confirm-within: " + promises.TemplateWindow.String()
		require.NoError(t, region.Apply(t.Context(), fleetManifest(promises.Fleet, "", 8, plain)))
		require.NoError(t, region.Apply(t.Context(), fleetManifest(promises.ConfirmFleet, window, 3, confirming)))
		w.regions[region.Name] = region.Client
		w.skewLinksFrom(region)
		for i, allocator := range region.Allocators {
			replica := promises.Replica{Region: region.Name, Index: i}
			w.connect(replica, allocator)
			w.traces.follow(allocator, replica)
			allocator.Kill() // its next run sends traces, and connects through the skew
		}
	}
	require.NoError(t, w.Heal(t.Context()))
	for _, region := range w.federation.Regions {
		require.NoError(t, region.AwaitReady(t.Context(), plain+confirming))
	}
	return w
}

func (w *world) skewLinksFrom(from *sandbox.Region) {
	for _, to := range w.federation.Regions {
		if ahead := clockAhead[to.Name] - clockAhead[from.Name]; ahead != 0 {
			near, nearErr := sandbox.LoadTLS(from.TLSDir)
			far, farErr := sandbox.LoadTLS(to.TLSDir)
			require.NoError(w.t, errors.Join(nearErr, farErr))
			w.federation.Link(from.Name, to.Name).Divert(skewed(near, far, ahead))
		}
	}
}

func (w *world) connect(replica promises.Replica, allocator *sandbox.Service) {
	port, err := ports.Reserve(1)
	require.NoError(w.t, err)
	w.t.Cleanup(port.Release)
	path, err := link.Listen(ports.Addr(port.Min), func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", allocator.Addr)
	})
	require.NoError(w.t, err)
	w.t.Cleanup(path.Close)
	w.replicas, w.paths[replica.Region] = append(w.replicas, replica), append(w.paths[replica.Region], path)
	w.entries[replica] = billetv1.NewAllocatorClient(sandboxtest.Dial(w.t, w.federation, path.Addr()))
}

func (w *world) Replicas() []promises.Replica                            { return w.replicas }
func (w *world) Entry(replica promises.Replica) billetv1.AllocatorClient { return w.entries[replica] }

func (w *world) NewClient(regions []string, options client.Options) (*client.Client, error) {
	options.TLSDir = w.federation.MatchmakerDir
	for _, region := range regions {
		options.Endpoints = append(options.Endpoints, w.federation.Region(region).Endpoint.Addr())
	}
	return client.New(options)
}

func (w *world) Observe(ctx context.Context, history *promises.History) error {
	w.traces.history.Store(history)
	return w.apiServers.Observe(ctx, history)
}

func (w *world) Inflict(ctx context.Context, f promises.Fault) error {
	region := w.federation.Region(f.Region)
	switch f.Trouble {
	case promises.KillAllocator:
		region.Allocators[f.Index].Kill()
	case promises.FreezeAllocator:
		region.Allocators[f.Index].Freeze()
	case promises.StopAllocator:
		w.stopping.Go(region.Allocators[f.Index].Stop)
	case promises.KillController:
		region.Controller.Kill()
	case promises.FreezeController:
		region.Controller.Freeze()
	case promises.StopController:
		w.stopping.Go(region.Controller.Stop)
	case promises.FreezeAPIServer:
		region.APIServer.Freeze()
	case promises.Isolate:
		w.federation.Isolate(f.Region)
		w.breakPaths(f.Region, (*link.Link).Cut)
	case promises.LoseReplies:
		region.Endpoint.LoseReplies()
		w.breakPaths(f.Region, (*link.Link).LoseReplies)
	case promises.CutOneWay:
		w.federation.CutOneWay(f.Region, f.Peer)
	case promises.LosePeerReplies:
		w.federation.Link(f.Region, f.Peer).LoseReplies()
	case promises.RollOut:
		w.rollouts++
		patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"labels":{"rollout":"%d"}}}}}`, w.rollouts)
		fleet := &agonesv1.Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: promises.Fleet}}
		return region.Client.Patch(ctx, fleet, kube.RawPatch(types.MergePatchType, patch))
	case promises.DeleteNode:
		w.cures = append(w.cures, func(ctx context.Context) error {
			_, err := region.Nodes.AddNode(ctx)
			return err
		})
		return region.Nodes.DeleteNode(ctx, f.Node)
	case promises.SilenceNode:
		resume := region.Nodes.Pause(f.Node)
		w.cures = append(w.cures, func(ctx context.Context) error {
			resume()
			return region.Nodes.SetReady(ctx, f.Node, true)
		})
		return region.Nodes.SetReady(ctx, f.Node, false)
	case promises.DeletePod, promises.EvictPod, promises.CrashGame:
		return w.endGame(ctx, region, f)
	default:
		return errors.New("the sandbox cannot inflict it")
	}
	return nil
}

func (w *world) breakPaths(region string, how func(*link.Link)) {
	for _, path := range w.paths[region] {
		how(path)
		w.cures = append(w.cures, func(context.Context) error { return path.Heal() })
	}
}

func (w *world) endGame(ctx context.Context, region *sandbox.Region, f promises.Fault) (err error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: f.Server}}
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second) // the Nodes would wait a minute for a Pod that has gone
	defer cancel()
	switch f.Trouble {
	case promises.EvictPod:
		err = region.Nodes.FailPod(briefly, w.namespace, f.Server, "Evicted")
	case promises.CrashGame:
		err = region.Nodes.EndContainer(briefly, w.namespace, f.Server, "game", 1)
	default:
		err = region.Client.Delete(briefly, pod)
	}
	if err == nil {
		return nil
	}
	if readErr := region.Client.Get(ctx, kube.ObjectKeyFromObject(pod), pod); readErr != nil || pod.DeletionTimestamp != nil {
		return kube.IgnoreNotFound(readErr)
	}
	return err
}

func (w *world) Heal(ctx context.Context) error {
	err := w.federation.Mend()
	for _, cure := range w.cures {
		err = errors.Join(err, cure(ctx))
	}
	w.cures = nil
	return errors.Join(err, w.stopping.Wait(), w.federation.Heal(ctx))
}
