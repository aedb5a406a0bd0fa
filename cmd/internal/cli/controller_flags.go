package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/billet-project/billet/cmd/internal/server"
	"github.com/billet-project/billet/controller"
	"github.com/billet-project/billet/internal/leavingnode"
	"github.com/billet-project/billet/internal/version"
)

type controllerFlags struct {
	process          server.ProcessOptions
	options          controller.Options
	ports            controller.PortRange
	namedRanges      []string
	namespaceObjects string
	pullPolicy       string
}

func (f *controllerFlags) register(flags *pflag.FlagSet) {
	registerProcess(flags, &f.process)
	f.options = controller.DefaultOptions()
	o, sidecar := &f.options, &f.options.Sidecar
	flags.StringSliceVar(&o.Namespaces, "namespaces", nil, "namespaces whose game servers to run (default all)")
	flags.StringVar(&o.NamespaceSelector, "namespace-selector", "", "also serve the namespaces whose labels match this, such as games=true")
	flags.StringVar(&f.namespaceObjects, "namespace-objects", "", "JSON array of objects to apply in each namespace that matches")
	flags.BoolVar(&o.ReportUnserved, "report-unserved", false, "say so in the status of Fleets that no controller serves")
	flags.StringVar(&o.AgonesNamespace, "agones-namespace", o.AgonesNamespace,
		"where Agones was installed; nothing is done while its controller or its webhooks are live")

	f.ports = o.PortRanges["default"]
	flags.Int32Var(&f.ports.Min, "min-port", f.ports.Min, "first host port of the default range")
	flags.Int32Var(&f.ports.Max, "max-port", f.ports.Max, "last host port of the default range")
	flags.StringSliceVar(&f.namedRanges, "additional-port-ranges", nil, "more host port ranges, such as voice=9000-9100,query=27015-27115")
	flags.StringVar(&o.CloudProduct, "cloud-product", "generic", "generic, or gke-autopilot, where the platform picks the host ports")
	flags.StringSliceVar(&o.AddressTypes, "address-types", nil,
		"Node addresses to give players, best first; IP types may end in v4 or v6 (default ExternalDNS,ExternalIP,InternalDNS,InternalIP)")

	flags.StringVar(&sidecar.Image, "sidecar-image", "billet-sidecar:"+strings.ReplaceAll(version.String(), "+", "_"),
		"image of the SDK sidecar")
	flags.StringSliceVar(&sidecar.PullSecrets, "sidecar-pull-secrets", nil, "Secrets for that image, added to Pods that name their own")
	flags.StringVar(&f.pullPolicy, "sidecar-pull-policy", string(sidecar.PullPolicy), "Always, IfNotPresent or Never")
	flags.StringVar(&sidecar.ServiceAccount, "sdk-service-account", sidecar.ServiceAccount,
		"service account of game Pods that name none; only agones-sdk, or one that the chart names, is confined to its own GameServer")
	flags.Int64Var(&sidecar.RunAsUser, "sidecar-run-as-user", sidecar.RunAsUser, "the sidecar's user id")
	requests, limits := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("30m")}, corev1.ResourceList{}
	sidecar.Resources = corev1.ResourceRequirements{Requests: requests, Limits: limits}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		flags.Var(quantityFlag{requests, name}, fmt.Sprintf("sidecar-%s-request", name), fmt.Sprintf("the sidecar's %s request (0: none)", name))
		flags.Var(quantityFlag{limits, name}, fmt.Sprintf("sidecar-%s-limit", name), fmt.Sprintf("the sidecar's %s limit (0: none)", name))
	}

	flags.StringSliceVar(&o.LeavingNodeTaints, "leaving-node-taints", nil,
		"keys of more taints that announce a Node's removal; its idle servers are replaced elsewhere")
	flags.DurationVar(&o.NodeGrace, "node-grace", o.NodeGrace, "how long a Node may be not ready before its unclaimed servers are replaced")
	flags.DurationVar(&o.TerminationMargin, "termination-margin", o.TerminationMargin,
		"how long past its grace period a Pod whose containers have ended is force-deleted")
	flags.DurationVar(&o.ErrorHold, "error-hold", o.ErrorHold, "how long a set's server stays in Error before it is replaced")
	flags.DurationVar(&o.MaxBackoff, "max-backoff", o.MaxBackoff, "longest pause between tries when a set's new servers keep failing")
	flags.DurationVar(&o.LeaseDuration, "lease-duration", o.LeaseDuration, "how long a standby waits for a leader that has gone silent")
}

func (f *controllerFlags) resolve() (controller.Options, error) {
	options := f.options
	options.Namespaces = nil
	for _, namespace := range f.options.Namespaces {
		options.Namespaces = append(options.Namespaces, strings.TrimSpace(namespace))
	}
	options.CloudProduct = strings.ToLower(strings.TrimSpace(options.CloudProduct))
	if text := strings.TrimSpace(f.namespaceObjects); text != "" {
		if err := json.Unmarshal([]byte(text), &options.NamespaceObjects); err != nil {
			return options, fmt.Errorf("--namespace-objects: %w; give a JSON array of Kubernetes objects", err)
		}
	}
	options.Sidecar.PullPolicy = corev1.PullPolicy(f.pullPolicy)
	for _, policy := range []corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever} {
		if strings.EqualFold(strings.TrimSpace(f.pullPolicy), string(policy)) {
			options.Sidecar.PullPolicy = policy
		}
	}
	if _, err := leavingnode.NewRule(options.LeavingNodeTaints); err != nil {
		return options, fmt.Errorf("--leaving-node-taints: %w", err)
	}
	options.PortRanges = map[string]controller.PortRange{"default": f.ports}
	for _, text := range f.namedRanges {
		name, span, ok := parsePortRange(text)
		if !ok {
			return options, fmt.Errorf("--additional-port-ranges: cannot read %q; write it as voice=9000-9100", text)
		}
		if _, taken := options.PortRanges[name]; taken {
			return options, fmt.Errorf("--additional-port-ranges: there is already a range %q; "+
				"name each once, and set the default one with --min-port and --max-port", name)
		}
		options.PortRanges[name] = span
	}
	return options, nil
}

func parsePortRange(text string) (string, controller.PortRange, bool) {
	name, span, _ := strings.Cut(text, "=")
	first, last, _ := strings.Cut(span, "-")
	low, lowErr := strconv.ParseInt(strings.TrimSpace(first), 10, 32)
	high, highErr := strconv.ParseInt(strings.TrimSpace(last), 10, 32)
	name = strings.TrimSpace(name)
	return name, controller.PortRange{Min: int32(low), Max: int32(high)}, name != "" && lowErr == nil && highErr == nil
}

// quantityFlag sets one resource in a list, where 0 means none.
type quantityFlag struct {
	list corev1.ResourceList
	name corev1.ResourceName
}

func (q quantityFlag) Type() string { return "quantity" }

func (q quantityFlag) String() string { return new(q.list[q.name]).String() }

func (q quantityFlag) Set(text string) error {
	quantity, err := resource.ParseQuantity(strings.TrimSpace(text))
	if err != nil {
		return errors.New("write a Kubernetes quantity, such as 30m or 32Mi")
	}
	if q.list[q.name] = quantity; quantity.IsZero() {
		delete(q.list, q.name)
	}
	return nil
}
