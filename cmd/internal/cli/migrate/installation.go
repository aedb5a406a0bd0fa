package migrate

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/certs"
)

// expiresSoon is when a certificate gets a warning.
const expiresSoon = 30 * 24 * time.Hour

// checkPlatform knows GKE Autopilot by what Agones, which detects it, puts on game Pods there.
func (e *exam) checkPlatform(ctx context.Context) {
	const autopilot, sample = "gke-autopilot", 100
	ours := cmp.Or(e.settings.GameServers.CloudProduct, "generic")
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	e.read(e.cluster.List(ctx, &pods, client.MatchingLabels{"agones.dev/role": "gameserver"}, client.Limit(sample)))
	e.check.Examined = fmt.Sprintf("%s, going by %s", ours, display.Count(len(pods.Items), "game Pod"))
	marked := slices.ContainsFunc(pods.Items, func(pod metav1.PartialObjectMetadata) bool {
		return pod.Annotations["autopilot.gke.io/host-port-assignment"] != ""
	})
	if ours != autopilot && (marked || e.environment(ctx, "agones-controller")["CLOUD_PRODUCT"] == autopilot) {
		e.find(doctor.Problem, "set gameServers.cloudProduct to gke-autopilot, and check again", "this is GKE Autopilot")
	}
}

// checkPortRanges compares the ranges with those of Agones's controller, which are what the firewall was opened for.
func (e *exam) checkPortRanges(ctx context.Context) {
	variables := e.environment(ctx, "agones-controller")
	theirs := map[string][2]int32{}
	err := json.Unmarshal([]byte(cmp.Or(variables["ADDITIONAL_PORT_RANGES"], "{}")), &theirs)
	low, lowErr := strconv.ParseInt(variables["MIN_PORT"], 10, 32)
	high, highErr := strconv.ParseInt(variables["MAX_PORT"], 10, 32)
	if cmp.Or(err, lowErr, highErr) != nil {
		e.find(doctor.Warning, "see that the Nodes' firewall is open for each range in gameServers",
			"the Deployment agones-controller does not show its port ranges, so Billet's were not compared with them")
		return
	}
	ours := e.settings.controller().PortRanges
	e.check.Examined = fmt.Sprintf("all %d are within Agones's", len(ours))
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		span, known := theirs[name]
		value := "gameServers.additionalPortRanges." + name
		if name == "default" {
			span, known, value = [2]int32{int32(low), int32(high)}, true, "gameServers.minPort and maxPort"
		}
		if own := ours[name]; known && (own.Min < span[0] || own.Max > span[1]) {
			e.find(doctor.Problem, fmt.Sprintf("set %s to %d and %d, and widen the range later, after the firewall", value, span[0], span[1]),
				"the range %s would be %d-%d, and Agones's is %d-%d, so players may be sent to closed ports", name, own.Min, own.Max, span[0], span[1])
		}
	}
}

func (e *exam) checkAllocator(ctx context.Context) {
	variables, settings := e.environment(ctx, "agones-allocator"), e.settings
	mode := "mutual"
	if off, _ := strconv.ParseBool(variables["DISABLE_TLS"]); off {
		mode = "none"
	} else if off, _ := strconv.ParseBool(variables["DISABLE_MTLS"]); off {
		mode = "server"
	}
	if len(variables) > 0 && mode != settings.TLS.Mode {
		e.find(doctor.Problem, "set tls.mode to "+mode, "tls.mode is %s, and Agones's allocator runs as %s", settings.TLS.Mode, mode)
	}
	if code, err := strconv.Atoi(variables["HTTP_UNALLOCATED_STATUS_CODE"]); err == nil && code != settings.Allocator.UnallocatedStatusCode {
		e.find(doctor.Problem, fmt.Sprintf("set allocator.unallocatedStatusCode to %d", code),
			`"no server" would be status %d, and matchmakers get %d now`, settings.Allocator.UnallocatedStatusCode, code)
	}

	var services corev1.ServiceList
	e.read(e.cluster.List(ctx, &services, client.InNamespace(e.release.Namespace)))
	e.check.Examined = "no Service of Agones's leads to it"
	for _, service := range services.Items {
		selected := service.Spec.Selector["multicluster.agones.dev/role"] == "allocator" && !strings.Contains(service.Name, "metrics")
		if service.Name == "agones-allocator" || selected {
			e.checkService(service, variables)
		}
	}

	var api unstructured.Unstructured
	api.SetAPIVersion("apiregistration.k8s.io/v1")
	api.SetKind("APIService")
	if found, _ := e.get(ctx, "", "v1.allocation.agones.dev", &api); found && !settings.AggregatedAPI.Enabled {
		e.find(doctor.Warning, "if any matchmaker creates them, set aggregatedAPI.enabled in the controller step",
			"GameServerAllocation objects would no longer be served")
	}
}

func (e *exam) checkService(service corev1.Service, variables map[string]string) {
	e.check.Examined = "its TLS mode, its status for no server, and the ports of its Service"
	if service.Name != "agones-allocator" {
		e.find(doctor.Warning, "change its selector when you change that of agones-allocator",
			"the Service %s selects Agones's allocator, and would be left with no Pod", service.Name)
	}
	ports := e.settings.Allocator.Ports
	grpc, rest := strconv.Itoa(ports.API), strconv.Itoa(cmp.Or(ports.REST, ports.API))
	for _, port := range service.Spec.Ports {
		target := port.TargetPort.String()
		wantsGRPC, wantsREST := target == variables["GRPC_PORT"], target == variables["HTTP_PORT"]
		switch {
		case target == "api", target == "rest" && ports.REST != 0:
		case port.TargetPort.StrVal != "":
			e.find(doctor.Problem, "give that targetPort as a number first",
				"port %d of the Service %s goes to a port named %s, which Billet's Pods lack", port.Port, service.Name, target)
		case target != grpc && target != rest, wantsGRPC && target != grpc, wantsREST && target != rest:
			e.find(doctor.Problem,
				"set allocator.ports.api to the gRPC target port and, if REST has its own, allocator.ports.rest and allocator.service.rest.port",
				"port %d of the Service %s goes to %s, and Billet would serve gRPC on %s and REST on %s", port.Port, service.Name, target, grpc, rest)
		}
	}
}

func (e *exam) checkCertificates(ctx context.Context) {
	tls := e.settings.TLS
	if e.check.Examined = "none are needed, since tls.mode is none"; tls.Mode == "none" {
		return
	}
	name := cmp.Or(tls.Secret, kubeclient.IdentitySecret)
	e.check.Examined = strings.Join(append([]string{name}, tls.ClientCASecrets...), ", ")
	identity := e.checkIdentity(ctx, e.release.Namespace, name, "the allocator")
	if tls.Mode == "mutual" && len(tls.ClientCASecrets) == 0 && identity != nil && len(identity.Roots) == 0 {
		e.find(doctor.Problem, "set tls.clientCASecrets to [allocator-client-ca]",
			"no caller would be trusted: tls.clientCASecrets is empty, and the Secret %s has no %s", name, certs.CAFile)
	}
	for _, name := range tls.ClientCASecrets {
		var secret corev1.Secret
		found, missing := e.get(ctx, e.release.Namespace, name, &secret)
		trusted := 0
		for _, file := range slices.Sorted(maps.Keys(secret.Data)) {
			if !slices.Contains([]string{".crt", ".pem"}, strings.ToLower(path.Ext(file))) {
				continue
			}
			material, err := certs.Parse(nil, nil, secret.Data[file])
			if err != nil {
				e.find(doctor.Warning, "replace or remove it", "%s in the Secret %s cannot be read, and trusts nobody: %v", file, name, err)
				continue
			}
			for _, root := range material.Roots {
				if time.Now().Before(root.NotAfter) {
					trusted++
				}
				e.checkExpiry(doctor.Warning, root, file+" in the Secret "+name)
			}
		}
		if missing || found && trusted == 0 {
			e.find(doctor.Problem, "put the callers' CA there as a *.crt entry, or correct tls.clientCASecrets",
				"the Secret %s/%s is missing or holds no valid certificate, so its callers would be refused", e.release.Namespace, name)
		}
	}
}

// checkIdentity returns a Secret's certificate and key, if they can be used.
func (e *exam) checkIdentity(ctx context.Context, namespace, name, user string) *certs.Material {
	var secret corev1.Secret
	found, missing := e.get(ctx, namespace, name, &secret)
	where := fmt.Sprintf("the Secret %s/%s, which %s uses,", namespace, name, user)
	cure := fmt.Sprintf("put a certificate and its key there, as %s and %s", certs.CertFile, certs.KeyFile)
	identity, err := certs.Parse(secret.Data[certs.CertFile], secret.Data[certs.KeyFile], secret.Data[certs.CAFile])
	switch {
	case missing:
		e.find(doctor.Problem, cure, "%s does not exist", where)
	case !found:
	case err != nil:
		e.find(doctor.Problem, cure, "%s is damaged: %v", where, err)
	case identity.Certificate == nil:
		e.find(doctor.Problem, cure, "%s holds no certificate", where)
	default:
		e.checkExpiry(doctor.Problem, identity.Certificate.Leaf, "the certificate in "+where)
		return identity
	}
	return nil
}

func (e *exam) checkExpiry(ifExpired doctor.Severity, certificate *x509.Certificate, what string) {
	const cure = "replace it, such as with `billet trust`; unlike Agones's, Billet's chart never issues a new one"
	if day := certificate.NotAfter.UTC().Format(time.DateOnly); time.Now().After(certificate.NotAfter) {
		e.find(ifExpired, cure, "%s expired on %s", what, day)
	} else if time.Until(certificate.NotAfter) < expiresSoon {
		e.find(doctor.Warning, cure, "%s expires on %s", what, day)
	}
}
