package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

const (
	// Namespace holds each region's Fleet and policies.
	Namespace = "default"
	// Fleet is the name of each region's Fleet, and the fleet label of seeded servers.
	Fleet = "game"
)

const fleetManifest = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: %q, name: %q}
spec:
  replicas: %d
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          containers: [{name: game, image: %q}]
`

const seatedManifest = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: %q, name: %q}
spec:
  replicas: %d
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      lists: {players: {capacity: %d}}
      template:
        spec:
          containers: [{name: game, image: %q, env: [{name: ACKNOWLEDGE_AFTER, value: 200ms}]}]
`

// FleetManifest is a Fleet whose servers have one container and one dynamic UDP port.
func FleetManifest(namespace, name, image string, replicas int32) []byte {
	return fmt.Appendf(nil, fleetManifest, namespace, name, replicas, image)
}

// AcknowledgingFleet is a Fleet of one example game, which acknowledges each allocation after a while.
func AcknowledgingFleet(name string, after time.Duration) []byte {
	manifest := bytes.TrimSuffix(FleetManifest(Namespace, name, GameImage, 1), []byte("}]\n"))
	return fmt.Appendf(manifest, ", env: [{name: ACKNOWLEDGE_AFTER, value: %q}]}]\n", after)
}

// Request asks for one of Fleet's servers, from whichever region the policies choose.
func Request() *allocation.AllocationRequest {
	return &allocation.AllocationRequest{
		Namespace:           Namespace,
		MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
		GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: Fleet}}},
	}
}

// Seed creates Ready development servers, one write each: they need no controller, Pod or Node, and
// nothing listens at their address. If edit is not nil, it sees each in order before it is created.
func (c *Cluster) Seed(ctx context.Context, namespace string, count int, edit func(i int, server *agonesv1.GameServer)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range count {
		port := int32(1024 + i%60000)
		server := &agonesv1.GameServer{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: "seed-" + strings.ToLower(rand.Text()[:12]),
				Labels:      map[string]string{agonesv1.FleetLabel: Fleet},
				Annotations: map[string]string{agonesv1.DevAddressAnnotation: ports.Loopback},
			},
			Spec: agonesv1.GameServerSpec{
				Ports:    []agonesv1.Port{{Name: "default", PortPolicy: agonesv1.PortStatic, ContainerPort: port, HostPort: port}},
				Template: runtime.RawExtension{Raw: []byte(`{"spec":{"containers":[{"name":"game","image":"none"}]}}`)},
			},
			Status: agonesv1.GameServerStatus{
				State: agonesv1.StateReady, Address: ports.Loopback, NodeName: ports.Loopback,
				Addresses: []agonesv1.Address{{Type: "InternalIP", Address: ports.Loopback}},
				Ports:     []agonesv1.StatusPort{{Name: "default", Port: port}},
			},
		}
		if edit != nil {
			edit(i, server)
		}
		group.Go(func() error { return c.Client.Create(ctx, server) })
	}
	return group.Wait()
}

// Servers reads the region's GameServers from its API server.
func (r *Region) Servers(ctx context.Context) ([]agonesv1.GameServer, error) {
	var list agonesv1.GameServerList
	err := r.Client.List(ctx, &list, client.InNamespace(Namespace))
	return list.Items, err
}

// AwaitReady waits until exactly count of the region's servers are Ready.
func (r *Region) AwaitReady(ctx context.Context, count int) error {
	return Await(ctx, fmt.Sprintf("%d Ready servers in %s", count, r.Name), func(ctx context.Context) error {
		servers, err := r.Servers(ctx)
		states := map[string]int{}
		for _, server := range servers {
			state := string(server.Status.State)
			if server.DeletionTimestamp != nil {
				state = "being deleted"
			} else if server.Status.State != agonesv1.StateReady && server.Status.Reason != "" {
				state += " (" + server.Status.Reason + ")"
			}
			states[state]++
		}
		if err == nil && states[string(agonesv1.StateReady)] != count {
			err = fmt.Errorf("there are %v", states)
		}
		return err
	})
}

// Rematch has an allocated example game return to Ready, and waits until it has. It asks again if need be,
// since a sidecar drops a Ready that comes before it has heard of the allocation. Nobody else may be allocating.
func (r *Region) Rematch(ctx context.Context, allocated *allocation.AllocationResponse) error {
	name := allocated.GetGameServerName()
	return Await(ctx, name+" to return to Ready", func(ctx context.Context) error {
		// The game answers the second packet only once its call has returned.
		if err := errors.Join(Say(allocated, "READY"), Say(allocated, "goodbye")); err != nil {
			return backoff.Permanent(err)
		}
		var server agonesv1.GameServer
		err := r.Client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, &server)
		if err == nil && server.Status.State != agonesv1.StateReady {
			err = fmt.Errorf("it is %s", server.Status.State)
		}
		return err
	})
}

// Say sends one packet to an allocated example game, and checks that it is acknowledged.
func Say(server *allocation.AllocationResponse, text string) error {
	got, err := Exchange(server, text)
	if err == nil && got != "ACK: "+text {
		err = fmt.Errorf("server %s answered %q to %q", server.GetGameServerName(), got, text)
	}
	return err
}

// Exchange sends one packet to an allocated game, and returns its answer.
func Exchange(server *allocation.AllocationResponse, text string) (string, error) {
	if len(server.GetPorts()) == 0 {
		return "", fmt.Errorf("server %q has no port", server.GetGameServerName())
	}
	conn, err := net.Dial("udp", net.JoinHostPort(server.GetAddress(), strconv.Itoa(int(server.GetPorts()[0].GetPort()))))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte(text)); err != nil {
		return "", err
	}
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second)) // an open socket takes any deadline
	answer := make([]byte, 2048)
	size, err := conn.Read(answer)
	if err != nil {
		return "", fmt.Errorf("server %s did not answer: %w", server.GetGameServerName(), err)
	}
	return strings.TrimSpace(string(answer[:size])), nil
}
