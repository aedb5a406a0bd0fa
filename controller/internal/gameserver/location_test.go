package gameserver

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// Whatever is done to the annotation and the order, a match keeps its address, and a Ready server has that of a new one.
func TestMatchesKeepTheirAddressAndReadyServersFollow(t *testing.T) {
	annotations := []string{"none", "203.0.113.7", "192.0.2.1", "play.example", "203.0.113.7,2001:db8::7", "203.0.113.256"}
	orders := []string{"", "InternalIP", "ExternalIPv6 ExternalIP", "ExternalDNS"}
	states := []agonesv1.State{agonesv1.StateReady, agonesv1.StateReserved, agonesv1.StateAllocated}
	rapid.Check(t, func(t *rapid.T) {
		f := healthy(agonesv1.StateScheduled)
		f.node.Status.Addresses = append(f.node.Status.Addresses,
			corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "2001:db8::1"},
			corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "10.0.0.1"})
		f.server.Status = judge(f, grace).status
		for range 8 {
			f.node.Annotations = nil
			if text := rapid.SampledFrom(annotations).Draw(t, "annotation"); text != "none" {
				f.node.Annotations = map[string]string{nodeaddress.Annotation: text}
			}
			var err error
			f.order, err = nodeaddress.ParseOrder(strings.Fields(rapid.SampledFrom(orders).Draw(t, "order")))
			require.NoError(t, err)
			if rapid.Bool().Draw(t, "has IP") {
				f.pod.Status.PodIPs = []corev1.PodIP{{IP: "192.0.2.9"}}
			}
			f.server.Status.State = rapid.SampledFrom(states).Draw(t, "state")

			before, here := f.server.DeepCopy().Status, locate(f)
			after := judge(f, grace).status
			require.Equal(t, before, f.server.Status, "the cache's copy was changed")
			require.Equal(t, before.State, after.State)
			if claimed := serverindex.Claimed(before.State); claimed || here.address == "" {
				require.Equal(t, before.Address, after.Address)
				require.Equal(t, before.Addresses, after.Addresses[:len(before.Addresses)])
				require.Equal(t, claimed, after.Reason == "", "a Ready server says why it keeps an old address")
			} else {
				require.Equal(t, here.address, after.Address)
				require.Empty(t, after.Reason)
			}
			f.server.Status = after
			require.Equal(t, after, judge(f, grace).status)
		}
	})
}

func TestNoServerIsReadyOnAPlaceholder(t *testing.T) {
	for name, platform := range map[string]podspec.Platform{"on Autopilot": podspec.Autopilot{}, "after leaving it": podspec.Standard{}} {
		for _, state := range []agonesv1.State{agonesv1.StateStarting, agonesv1.StateRequestReady, agonesv1.StateAllocated} {
			f := healthy(state)
			f.platform, f.bound, f.server.Status = platform, f.now.Add(-10*time.Second), agonesv1.GameServerStatus{State: state}
			f.server.Spec.Ports = []agonesv1.Port{{PortPolicy: agonesv1.PortDynamic, ContainerPort: 7654, HostPort: 1, Protocol: "UDP"}}
			f.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 7654, HostPort: 1, Protocol: "UDP"}}
			f.pod.Annotations[podspec.PortAssignmentAnnotation] = `{"min":7000,"max":8000}`

			next := judge(f, grace)
			assert.Equal(t, state, next.status.State, name)
			assert.Equal(t, "PortsNotAssigned", next.status.Reason, name)
			assert.Empty(t, next.status.Ports, name)
			assert.Empty(t, next.status.Address, name)

			claimed := serverindex.Claimed(state)
			assert.Equal(t, claimed, next.recheck == 0, name)
			f.now = f.now.Add(grace)
			assert.Equal(t, claimed, judge(f, grace).status.State != agonesv1.StateUnhealthy, "%s, %s", name, state)
		}
	}
}
