package nodeaddress

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Annotation, on a Node, holds the addresses that players use instead of the Node's own.
const Annotation = "billet.dev/address"

const maxLength = 512

// mistypedIP matches such as 192.0.2.l, which is a valid name, but under no real top-level domain.
var mistypedIP = regexp.MustCompile(`^(\d+\.){3}[^.]*$`)

// Override returns the addresses in a Node's annotation, as ExternalDNS and ExternalIP, or none if it has no annotation.
func Override(node *corev1.Node) ([]corev1.NodeAddress, error) {
	text, set := node.Annotations[Annotation]
	if !set {
		return nil, nil
	}
	addresses, err := parseList(text)
	if err != nil {
		return nil, fmt.Errorf("annotation %s of Node %s: %w; give a DNS name, an IPv4 or an IPv6 address, "+
			"or one of each with commas between, or remove the annotation", Annotation, node.Name, err)
	}
	return addresses, nil
}

func parseList(text string) ([]corev1.NodeAddress, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("it is over %d bytes long", maxLength)
	}
	var addresses []corev1.NodeAddress
	var seen form
	for item := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		address, err := parse(item)
		if err != nil {
			return nil, err
		}
		if seen&formOf(address.Address) != 0 {
			return nil, fmt.Errorf("%q is the second of its kind", item)
		}
		seen |= formOf(address.Address)
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		// Most likely a script's unset variable, which must not pass for a wish to use the Node's own address.
		return nil, errors.New("it is empty")
	}
	return addresses, nil
}

func parse(item string) (corev1.NodeAddress, error) {
	bare := item
	if strings.HasPrefix(item, "[") && strings.HasSuffix(item, "]") {
		bare = item[1 : len(item)-1]
	}
	if ip, err := netip.ParseAddr(bare); err == nil {
		zoned, ip := ip.Zone() != "", ip.Unmap()
		if zoned || !ip.IsGlobalUnicast() && !ip.IsLoopback() {
			return corev1.NodeAddress{}, fmt.Errorf("%q is not an address that players can connect to", item)
		}
		return corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: ip.String()}, nil
	}
	name := strings.TrimSuffix(strings.ToLower(item), ".")
	if !isDNSName(name) || mistypedIP.MatchString(name) {
		return corev1.NodeAddress{}, fmt.Errorf("%q is not an IP address or a DNS name, with no port or scheme", item)
	}
	return corev1.NodeAddress{Type: corev1.NodeExternalDNS, Address: name}, nil
}

// isDNSName wants the last label to begin with a letter, or a mistyped IP such as 192.0.2.256 would pass.
func isDNSName(name string) bool {
	labels := strings.Split(name, ".")
	invalid := func(label string) bool { return len(validation.IsDNS1123Label(label)) > 0 }
	return len(name) <= validation.DNS1123SubdomainMaxLength && !slices.ContainsFunc(labels, invalid) && labels[len(labels)-1][0] >= 'a'
}
