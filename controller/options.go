package controller

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
	"github.com/billet-project/billet/controller/internal/podspec"
)

// The values of Options.CloudProduct, as Agones spells them.
const genericCloud, gkeAutopilot = "generic", "gke-autopilot"

// Options configure a Controller. Start from DefaultOptions.
type Options struct {
	// Namespace is the controller's own, where its lease is kept.
	Namespace string
	// Namespaces hold the game servers to run. Empty means all.
	Namespaces []string
	// NamespaceSelector is a label selector. The namespaces that match it are served too, for as long as they do.
	NamespaceSelector string
	// NamespaceObjects are applied in each of those. One that stops matching loses them, unless helm.sh/resource-policy says keep.
	NamespaceObjects []unstructured.Unstructured
	// ReportUnserved makes a Fleet in any other namespace say that it is not served, if no controller answers for it.
	ReportUnserved bool
	// AgonesNamespace is searched, as is Namespace, for a running Agones controller.
	AgonesNamespace string

	Sidecar Sidecar
	// PortRanges are the host ports to hand out, by name. A port that names no range draws from "default".
	PortRanges map[string]PortRange
	// CloudProduct is "gke-autopilot" where that platform picks the host ports. Empty means "generic", where the controller does.
	CloudProduct string
	// AddressTypes are the types of Node address that players may be given, best first, such as "ExternalIPv6" or "InternalIP".
	// Empty means ExternalDNS, ExternalIP, InternalDNS, InternalIP. A Node's annotation billet.dev/address overrides its addresses.
	AddressTypes []string

	// LeavingNodeTaints are the keys of more taints that announce a Node's removal, beside those of common tools.
	// Sets replace their idle servers on such a Node, or on a cordoned one.
	LeavingNodeTaints []string
	// NodeGrace is how long a Node may be not ready before its unclaimed servers are replaced.
	NodeGrace time.Duration
	// TerminationMargin is how long past its grace period a Pod whose containers have ended may stay.
	TerminationMargin time.Duration
	// ErrorHold is how long a set's server stays in Error before it is replaced.
	ErrorHold time.Duration
	// MaxBackoff is the longest pause between tries for a set whose new servers keep failing.
	MaxBackoff time.Duration
	// LeaseDuration is how long a standby waits for a leader that has gone silent. It is a whole number of seconds.
	LeaseDuration time.Duration

	// Logger is slog's default when nil.
	Logger *slog.Logger
}

// Sidecar describes the SDK server that is added to each game's Pod.
type Sidecar struct {
	// Image is required.
	Image string
	// PullPolicy is left to Kubernetes when empty.
	PullPolicy corev1.PullPolicy
	Resources  corev1.ResourceRequirements
	RunAsUser  int64
	// ServiceAccount is given to Pods whose template names none.
	ServiceAccount string
	// PullSecrets are added to each Pod that names pull secrets of its own, and so does not get its account's.
	PullSecrets []string
}

// PortRange is a span of host ports, both ends included.
type PortRange struct{ Min, Max int32 }

// DefaultOptions lacks only a Namespace and the sidecar's image.
func DefaultOptions() Options {
	return Options{
		AgonesNamespace:   "agones-system",
		Sidecar:           Sidecar{PullPolicy: corev1.PullIfNotPresent, RunAsUser: 1000, ServiceAccount: "agones-sdk"},
		PortRanges:        map[string]PortRange{hostports.DefaultRange: {Min: 7000, Max: 8000}},
		NodeGrace:         time.Minute,
		TerminationMargin: time.Minute,
		ErrorHold:         30 * time.Second,
		MaxBackoff:        30 * time.Second,
		LeaseDuration:     15 * time.Second,
	}
}

// CheckServer says why a controller with these options could not run a GameServer, or a template's servers, if it could not.
// The error starts with the field's path.
func (o Options) CheckServer(server *agonesv1.GameServerTemplate) error {
	_, err := podspec.Read(&server.Spec, server.Annotations, o.platform())
	return err
}

func (o Options) platform() podspec.Platform {
	ranges := hostports.Ranges{}
	for name, span := range o.PortRanges {
		ranges[name] = hostports.Range(span)
	}
	if o.CloudProduct == gkeAutopilot {
		return podspec.Autopilot{Range: ranges[hostports.DefaultRange]}
	}
	return podspec.Standard{Pool: hostports.NewPool(ranges)}
}

func (o Options) check() error {
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	for _, namespace := range append([]string{o.Namespace, cmp.Or(o.AgonesNamespace, o.Namespace)}, o.Namespaces...) {
		require(len(validation.IsDNS1123Label(namespace)) == 0,
			"namespace %q is not a valid name; use lower-case letters, digits and '-'", namespace)
	}
	sidecar := o.Sidecar
	require(sidecar.Image != "" && !strings.ContainsAny(sidecar.Image, " \t\r\n"),
		"sidecar image %q is not an image's name; give that of billet-sidecar", sidecar.Image)
	require(slices.Contains([]corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, sidecar.PullPolicy),
		"sidecar pull policy %q is unknown; use Always, IfNotPresent or Never", sidecar.PullPolicy)
	require(len(validation.IsDNS1123Subdomain(sidecar.ServiceAccount)) == 0,
		"SDK service account %q is not a valid name", sidecar.ServiceAccount)
	require(sidecar.RunAsUser > 0 && len(validation.IsValidUserID(sidecar.RunAsUser)) == 0,
		"sidecar user %d is not a user id other than root's", sidecar.RunAsUser)
	for name, request := range sidecar.Resources.Requests {
		limit, limited := sidecar.Resources.Limits[name]
		require(request.Sign() >= 0, "sidecar %s request %s is negative", name, &request)
		require(!limited || request.Cmp(limit) <= 0, "sidecar %s request %s is above its limit %s; raise the limit", name, &request, &limit)
	}
	for name, limit := range sidecar.Resources.Limits {
		require(limit.Sign() >= 0, "sidecar %s limit %s is negative", name, &limit)
	}
	for _, name := range slices.Sorted(maps.Keys(o.PortRanges)) {
		span := o.PortRanges[name]
		require(1 <= span.Min && span.Min <= span.Max && span.Max <= 65535,
			"port range %q is %d-%d; it must run upwards, within 1-65535", name, span.Min, span.Max)
	}
	require(slices.Contains([]string{"", genericCloud, gkeAutopilot}, o.CloudProduct),
		"cloud product %q is not supported, and none is detected; use %s or %s", o.CloudProduct, genericCloud, gkeAutopilot)
	_, hasDefault := o.PortRanges[hostports.DefaultRange]
	require(hasDefault || o.CloudProduct != gkeAutopilot, "%s needs the port range %q; add it", gkeAutopilot, hostports.DefaultRange)
	require(min(o.NodeGrace, o.TerminationMargin, o.ErrorHold) >= 0, "the node grace, termination margin and error hold cannot be negative")
	require(o.MaxBackoff > 0, "the longest backoff is %s; it must be above zero", o.MaxBackoff)
	require(o.LeaseDuration >= time.Second && o.LeaseDuration%time.Second == 0,
		"the lease duration is %s; use a whole number of seconds", o.LeaseDuration)
	return errors.Join(problems...)
}
