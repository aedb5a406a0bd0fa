package gameserver

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// Reasons why players cannot be told where a server is.
const (
	reasonInvalidNodeAddress = "InvalidNodeAddress"
	reasonNoNodeAddress      = "NoNodeAddress"
	reasonPortsNotAssigned   = "PortsNotAssigned"
)

// Types in status.addresses, beside a Node's.
const (
	podIPType = "PodIP"
	// overrideType repeats status.address when that came from the Node's annotation. It is how, once the
	// annotation has changed, such an address is told from one that the Node has lost.
	overrideType = "Override"
)

// location is where a new server on a Node would be.
type location struct {
	// own are the addresses that the platform reports.
	own []corev1.NodeAddress
	// address is empty if trouble says why.
	address string
	// addresses lack the Pod's.
	addresses []agonesv1.Address
	trouble   ctrlutil.Cause
}

func locate(f facts) location {
	here := location{own: f.platform.Addresses(f.pod, f.node)}
	override, err := nodeaddress.Override(f.node)
	switch {
	case err != nil:
		here.trouble = ctrlutil.Cause{Reason: reasonInvalidNodeAddress, Message: err.Error()}
	case len(override) > 0:
		here.address = f.order.ChooseOverride(override)
		here.addresses = append(statusAddresses(slices.Concat(override, here.own)), agonesv1.Address{Type: overrideType, Address: here.address})
	default:
		here.address, here.addresses = f.order.Choose(here.own), statusAddresses(here.own)
		if here.address == "" {
			here.trouble = ctrlutil.Causef(reasonNoNodeAddress,
				"Node %s has no address of the types %s; annotate it with %s, or change the controller's --address-types",
				f.node.Name, f.order, nodeaddress.Annotation)
		}
	}
	return here
}

// located fills in a server's Node and addresses. A match keeps the address that players were given, unless the Node has lost it.
func located(status agonesv1.GameServerStatus, f facts, here location) agonesv1.GameServerStatus {
	recorded, podIPs := status.Addresses, podAddresses(f.pod)
	if i := slices.IndexFunc(recorded, isPodIP); i >= 0 {
		recorded = recorded[:i]
	}
	hasPodIP := len(recorded) < len(status.Addresses)
	settled := serverindex.InService(status.State) && status.Address != "" && status.NodeName != "" && !moved(status, f.node.Name, here.own)
	if settled && status.State == agonesv1.StateReady {
		settled = !reconfigured(status.Address, recorded, here, f.order) && (len(recorded) > 0 || len(podIPs) == 0)
	}
	if settled && (hasPodIP || len(podIPs) == 0) {
		return status
	}
	if len(podIPs) == 0 { // the cached Pod may be older than the one these came from
		podIPs = status.Addresses[len(recorded):]
	}
	switch {
	case !settled && here.address != "":
		status.NodeName, status.Address, recorded = f.node.Name, here.address, here.addresses
	case status.Address == "" || status.NodeName == "":
		status.NodeName = f.node.Name // so that a change to the Node wakes it
	case len(recorded) == 0:
		recorded = statusAddresses(here.own)
	}
	status.Addresses = slices.Concat(recorded, podIPs)
	return status
}

// reconfigured reports whether the Node's annotation or the order of types has changed since an address was chosen from recorded.
func reconfigured(address string, recorded []agonesv1.Address, here location, order nodeaddress.Order) bool {
	if slices.ContainsFunc(recorded, isOverride) || slices.ContainsFunc(here.addresses, isOverride) {
		return !slices.Equal(recorded, here.addresses)
	}
	choices := make([]corev1.NodeAddress, len(recorded))
	for i, a := range recorded {
		choices[i] = corev1.NodeAddress{Type: corev1.NodeAddressType(a.Type), Address: a.Address}
	}
	return len(choices) > 0 && order.Choose(choices) != address
}

// moved reports whether the address in a server's status no longer leads to its Pod. Only the operator can know that of an override.
func moved(status agonesv1.GameServerStatus, nodeName string, own []corev1.NodeAddress) bool {
	if status.Address == "" || status.NodeName == "" || len(own) == 0 {
		return false
	}
	if status.NodeName != nodeName {
		return true
	}
	return !slices.ContainsFunc(status.Addresses, isOverride) &&
		!slices.ContainsFunc(own, func(a corev1.NodeAddress) bool { return a.Address == status.Address })
}

// sayTrouble gives the reason why a server has no address, or keeps an old one, unless it has a more pressing reason.
func sayTrouble(status agonesv1.GameServerStatus, here location) agonesv1.GameServerStatus {
	// A match needs no new address, and a Node that reports none at all has only lost touch with its cloud.
	harmless := serverindex.Claimed(status.State) || here.trouble.Reason == reasonNoNodeAddress && len(here.own) == 0
	if status.Reason != "" || here.trouble.Reason == "" || status.Address != "" && harmless {
		return status
	}
	return withState(status, status.State, here.trouble)
}

func isPodIP(address agonesv1.Address) bool { return address.Type == podIPType }

func isOverride(address agonesv1.Address) bool { return address.Type == overrideType }

func statusAddresses(ofNode []corev1.NodeAddress) []agonesv1.Address {
	var addresses []agonesv1.Address
	for _, address := range ofNode {
		addresses = append(addresses, agonesv1.Address{Type: string(address.Type), Address: address.Address})
	}
	return addresses
}

func podAddresses(pod *corev1.Pod) []agonesv1.Address {
	var addresses []agonesv1.Address
	for _, ip := range pod.Status.PodIPs {
		addresses = append(addresses, agonesv1.Address{Type: podIPType, Address: ip.IP})
	}
	return addresses
}
