package controller_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// setNodeAddress takes the annotation's value as YAML, where null removes it.
func (w *world) setNodeAddress(name, value string) {
	w.patch(&corev1.Node{}, name, `metadata: {annotations: {billet.dev/address: %s}}`, value)
}

func (w *world) awaitAddress(name, address, reason string) {
	w.Helper()
	w.await(name+" to be at "+address, func() error {
		status := w.server(name).Status
		return expect([3]string{string(status.State), status.Address, status.Reason}, [3]string{"Ready", address, reason})
	})
}

func TestNodeAddressMovesReadyServersAndNoMatch(t *testing.T) {
	w, _, leader, machine := onOneNode(t, 3, game(node.SimulatedGame))
	atOwn := w.allocate(1)[0]

	w.setNodeAddress(machine, `" 203.0.113.7, 2001:DB8::7 "`)
	for _, server := range w.servers(agonesv1.StateReady) {
		w.awaitAddress(server.Name, "203.0.113.7", "")
	}
	atOverride := w.allocate(1)[0]
	addresses := w.server(atOverride).Status.Addresses
	assert.Equal(t, []agonesv1.Address{
		{Type: "ExternalIP", Address: "203.0.113.7"}, {Type: "ExternalIP", Address: "2001:db8::7"},
		{Type: "InternalIP", Address: "127.0.0.1"}, {Type: "Override", Address: "203.0.113.7"},
	}, addresses[:4])
	ready := w.servers(agonesv1.StateReady)[0].Name

	leader.stop()
	w.options.AddressTypes = []string{"ExternalIPv6", "InternalIP"}
	w.start()
	w.awaitAddress(ready, "2001:db8::7", "")

	w.setNodeAddress(machine, `"203.0.113.256"`)
	w.awaitAddress(ready, "2001:db8::7", "InvalidNodeAddress")
	w.scale(4)
	assert.Contains(t, w.awaitReason("InvalidNodeAddress"), machine+`: "203.0.113.256" is not an IP address`)
	waiting := w.servers(agonesv1.StateStarting)
	require.Len(t, waiting, 1)
	assert.Empty(t, waiting[0].Status.Address)

	w.setNodeAddress(machine, `null`)
	w.awaitAddress(ready, "127.0.0.1", "")
	w.awaitAddress(waiting[0].Name, "127.0.0.1", "")
	w.awaitSettled(2, 2)

	w.requireAllocated(atOwn, atOverride)
	assert.Equal(t, "127.0.0.1", w.server(atOwn).Status.Address)
	assert.Equal(t, "203.0.113.7", w.server(atOverride).Status.Address)
	assert.Equal(t, addresses[:4], w.server(atOverride).Status.Addresses[:4])
}
