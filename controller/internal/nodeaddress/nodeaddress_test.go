package nodeaddress

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func override(text string) ([]corev1.NodeAddress, error) {
	return Override(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Annotations: map[string]string{Annotation: text}}})
}

func TestOverrideAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]string{
		"203.0.113.7":                      "ExternalIP 203.0.113.7",
		"\ufeff 203.0.113.7\r\n":           "ExternalIP 203.0.113.7",
		"::ffff:192.168.1.7":               "ExternalIP 192.168.1.7",
		"[2001:DB8:0::7]":                  "ExternalIP 2001:db8::7",
		" Play.Example.COM. ":              "ExternalDNS play.example.com",
		"2001:db8::7 , 203.0.113.7, nas ,": "ExternalIP 2001:db8::7 ExternalIP 203.0.113.7 ExternalDNS nas",
	} {
		addresses, err := override(text)
		require.NoError(t, err, text)
		var got []string
		for _, address := range addresses {
			got = append(got, string(address.Type), address.Address)
		}
		assert.Equal(t, want, strings.Join(got, " "))
	}
}

func TestBadOverrides(t *testing.T) {
	for want, texts := range map[string][]string{
		"it is empty":            {"", " , "},
		"over 512 bytes":         {strings.Repeat("a", 513)},
		"the second of its kind": {"203.0.113.7,203.0.113.8", "a.example,b.example"},
		"players can connect to": {"0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "fe80::1", "2001:db8::7%eth0"},
		"not an IP address or a DNS name": {
			"203.0.113.256", "203.0.113", "010.0.0.1", "203.0.113.7:7000", "203.0.113.0/24", "203.0.113.7 2001:db8::7", ".", "[", "<none>",
			"203.0.113.l",
			"udp://play.example", "play..example", "*.example", "a\x1b[2Jb", strings.Repeat("a", 64) + ".example", "203.0.113.7,b_d",
		},
	} {
		for _, text := range texts {
			addresses, err := override(text)
			require.ErrorContains(t, err, want, "%q", text)
			require.ErrorContains(t, err, "billet.dev/address of Node n1")
			assert.NotContains(t, err.Error(), "\x1b")
			assert.Empty(t, addresses)
		}
	}
}

func TestOrder(t *testing.T) {
	own := []corev1.NodeAddress{
		{Type: corev1.NodeHostName, Address: "host"},
		{Type: corev1.NodeInternalIP, Address: "fd00::1"},
		{Type: corev1.NodeInternalIP, Address: "10.0.0.1"},
		{Type: corev1.NodeExternalIP, Address: "192.0.2.1"},
		{Type: corev1.NodeExternalIP, Address: "2001:db8::1"},
	}
	annotated, err := override("203.0.113.7, 2001:db8::7")
	require.NoError(t, err)
	for names, want := range map[string][2]string{
		"":                         {"192.0.2.1", "203.0.113.7"},
		"externalipv6 ExternalIP":  {"2001:db8::1", "2001:db8::7"},
		"InternalIP ExternalIP":    {"fd00::1", "203.0.113.7"},
		"ExternalDNS InternalIPv4": {"10.0.0.1", "203.0.113.7"},
		"Hostname InternalIPv6":    {"host", "2001:db8::7"},
		"ExternalDNS":              {"", "203.0.113.7"},
	} {
		order, err := ParseOrder(strings.Fields(names))
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{order.Choose(own), order.ChooseOverride(annotated)}, names)
	}
	_, err = ParseOrder([]string{"InternalIP", " internalip"})
	assert.ErrorContains(t, err, "InternalIP is listed twice")
}
