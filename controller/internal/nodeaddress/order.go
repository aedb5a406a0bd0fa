// Package nodeaddress chooses the address at which players reach a Node: the one in its
// annotation, or else the best of its own. It does no I/O, and resolves no name.
package nodeaddress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// form is how an address is written. Forms combine as a set.
type form int

const (
	dnsName form = 1 << iota
	ipv4
	ipv6
)

func formOf(address string) form {
	switch ip, err := netip.ParseAddr(address); {
	case err != nil:
		return dnsName
	case ip.Unmap().Is4():
		return ipv4
	default:
		return ipv6
	}
}

// addressType is a type of Node address, perhaps narrowed to one IP family.
type addressType struct {
	name  string
	kind  corev1.NodeAddressType
	forms form
}

func (t addressType) matches(address corev1.NodeAddress) bool {
	narrowed := t.forms == ipv4 || t.forms == ipv6
	return address.Type == t.kind && address.Address != "" && (!narrowed || formOf(address.Address) == t.forms)
}

var (
	defaultTypes = []addressType{
		{"ExternalDNS", corev1.NodeExternalDNS, dnsName},
		{"ExternalIP", corev1.NodeExternalIP, ipv4 | ipv6},
		{"InternalDNS", corev1.NodeInternalDNS, dnsName},
		{"InternalIP", corev1.NodeInternalIP, ipv4 | ipv6},
	}
	knownTypes = slices.Concat(defaultTypes, []addressType{
		{"ExternalIPv4", corev1.NodeExternalIP, ipv4},
		{"ExternalIPv6", corev1.NodeExternalIP, ipv6},
		{"InternalIPv4", corev1.NodeInternalIP, ipv4},
		{"InternalIPv6", corev1.NodeInternalIP, ipv6},
		{"Hostname", corev1.NodeHostName, dnsName},
	})
)

// Order lists the types of address that players may be given, best first. The zero Order is Agones's.
type Order struct{ listed []addressType }

// ParseOrder reads the names of address types, in any letter case. None gives the zero Order.
func ParseOrder(names []string) (Order, error) {
	var order Order
	for _, name := range names {
		i := slices.IndexFunc(knownTypes, func(t addressType) bool { return strings.EqualFold(t.name, strings.TrimSpace(name)) })
		if i < 0 {
			return Order{}, fmt.Errorf("address type %q is unknown; use any of %s", name, Order{knownTypes})
		}
		if slices.Contains(order.listed, knownTypes[i]) {
			return Order{}, fmt.Errorf("address type %s is listed twice; name each once", knownTypes[i].name)
		}
		order.listed = append(order.listed, knownTypes[i])
	}
	return order, nil
}

func (o Order) types() []addressType {
	if len(o.listed) == 0 {
		return defaultTypes
	}
	return o.listed
}

func (o Order) String() string {
	var names []string
	for _, t := range o.types() {
		names = append(names, t.name)
	}
	return strings.Join(names, ", ")
}

// Choose returns the best of a Node's own addresses, or "" if none is of a listed type.
func (o Order) Choose(own []corev1.NodeAddress) string {
	for _, t := range o.types() {
		if i := slices.IndexFunc(own, t.matches); i >= 0 {
			return own[i].Address
		}
	}
	return ""
}

// ChooseOverride returns the best of the addresses that Override read, of which there must be one.
// They are neither internal nor external, so the order only decides between a name, IPv4 and IPv6.
func (o Order) ChooseOverride(override []corev1.NodeAddress) string {
	for _, t := range o.types() {
		if i := slices.IndexFunc(override, func(a corev1.NodeAddress) bool { return formOf(a.Address)&t.forms != 0 }); i >= 0 {
			return override[i].Address
		}
	}
	return override[0].Address
}
