package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/api/claim"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sizing"
	"github.com/billet-project/billet/internal/yamlfile"
	"github.com/billet-project/billet/policy"
)

var inChartTerms = strings.NewReplacer("the controller's --additional-port-ranges", "gameServers.additionalPortRanges")

// refuse reports a fault in an object. Billet's errors give their cure after a semicolon.
func (e *exam) refuse(object unstructured.Unstructured, fault string) {
	what, cure, found := strings.Cut(fault, "; ")
	if !found {
		cure = "correct that field in its manifest, and apply it"
	}
	e.find(doctor.Problem, cure, "%s: %s", title(object), what)
}

// conform holds an object to Billet's schema, and reports whether it could then be decoded.
func (e *exam) conform(object unstructured.Unstructured, schema crdschema.Schema, into any) bool {
	spec := Values{"metadata": Values{"name": object.GetName(), "annotations": object.GetAnnotations()}, "spec": object.Object["spec"]}
	var node yaml.Node
	if !e.read(node.Encode(Values{"spec": spec["spec"]})) {
		return false
	}
	if fault, ok := errors.AsType[*yamlfile.Error](crdschema.Check(&node, schema)); ok {
		e.refuse(object, fault.Problem)
	}
	err := decode(spec, into)
	if err != nil {
		e.refuse(object, err.Error())
	}
	return err == nil
}

func decode(value, into any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}

func (e *exam) checkNamespaces(ctx context.Context) {
	served := e.settings.GameNamespaces
	e.check.Examined = "everything is in " + strings.Join(served, ", ")
	for _, name := range served {
		if _, missing := e.get(ctx, "", name, &corev1.Namespace{}); missing {
			e.find(doctor.Problem, "create it, or remove it from gameNamespaces", "the game namespace %s does not exist", name)
		}
	}
	outside := map[string][]string{}
	for _, kind := range []resourceKind{fleets, sets, servers, autoscalers, policies} {
		for _, object := range e.list(ctx, kind) {
			if namespace := object.GetNamespace(); !slices.Contains(served, namespace) {
				outside[namespace] = append(outside[namespace], kind.name+" "+object.GetName())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(outside)) {
		cure := "add it to gameNamespaces"
		if wanted, namespace := labels.Set(e.settings.GameNamespaceLabels), new(corev1.Namespace); len(wanted) > 0 {
			if found, _ := e.get(ctx, "", name, namespace); found && wanted.AsSelector().Matches(labels.Set(namespace.Labels)) {
				cure = "list it in gameNamespaces until the controller step is done; labels give the allocator no rights before that"
			}
		}
		e.find(doctor.Problem, cure, "namespace %s would not be served, and has %s, such as %s",
			name, display.Count(len(outside[name]), "object"), outside[name][0])
	}
}

func (e *exam) checkServers(ctx context.Context) {
	options := e.settings.controller()
	var counts []string
	for _, kind := range []resourceKind{fleets, sets, servers} {
		objects, schema := e.list(ctx, kind), crdschema.Of(kind.plural)
		counts = append(counts, display.Count(len(objects), kind.name))
		for _, object := range objects {
			var owner struct {
				Spec struct{ Template agonesv1.GameServerTemplate }
			}
			template, at, into := &owner.Spec.Template, "spec.template.", any(&owner)
			if kind == servers {
				at, into = "", template
			}
			if !e.conform(object, schema(), into) {
				continue
			}
			if err := options.CheckServer(template); err != nil {
				e.refuse(object, at+inChartTerms.Replace(err.Error()))
			}
			pod := podOf(template)
			if pod.HostNetwork && template.Spec.SDKServer.GRPCPort == 0 && template.Spec.SDKServer.HTTPPort == 0 {
				e.find(doctor.Warning, "have the game read AGONES_SDK_GRPC_PORT or AGONES_SDK_HTTP_PORT, as the SDKs do, or set sdkServer's ports",
					"%s is on the host's network, where each of Billet's sidecars gets ports of its own", title(object))
			}
			if pod.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) || pod.OS != nil && pod.OS.Name == corev1.Windows {
				e.refuse(object, at+"spec.template: asks for Windows Nodes, where Billet's sidecar does not run; keep this game on Agones")
			}
			// A running GameServer has Billet's own keys if the allocator has moved already.
			for _, key := range slices.Concat(slices.Sorted(maps.Keys(template.Labels)), slices.Sorted(maps.Keys(template.Annotations))) {
				if kind != servers && strings.HasPrefix(key, claim.Prefix) && key != claim.Prefix+"confirm-within" {
					e.refuse(object, fmt.Sprintf("%smetadata: the key %s is under Billet's own prefix; use another", at, key))
				}
			}
		}
	}
	e.check.Examined = strings.Join(counts, ", ") + ", not counting those that an owner made"
}

func podOf(template *agonesv1.GameServerTemplate) corev1.PodSpec {
	var pod corev1.PodTemplateSpec
	_ = json.Unmarshal(template.Spec.Template.Raw, &pod) // the controller's check reports one that does not decode
	return pod.Spec
}

func (e *exam) checkAutoscalers(ctx context.Context) {
	objects, schema := e.list(ctx, autoscalers), crdschema.Of(autoscalers.plural)
	e.check.Examined = display.Count(len(objects), "autoscaler")
	templates, scaledBy := map[string]*agonesv1.GameServerSpec{}, map[string]string{}
	for _, object := range e.list(ctx, fleets) {
		if fleet := new(agonesv1.Fleet); decode(object.Object, fleet) == nil {
			templates[fleet.Namespace+"/"+fleet.Name] = &fleet.Spec.Template.Spec
		}
	}
	for _, object := range objects {
		var scaler autoscalingv1.FleetAutoscaler
		if !e.conform(object, schema(), &scaler) {
			continue
		}
		fleet := object.GetNamespace() + "/" + scaler.Spec.FleetName
		if other := scaledBy[fleet]; other != "" {
			e.find(doctor.Warning, "delete one, or join them in a Chain",
				"%s and %s scale the same Fleet, and only the older would count", other, title(object))
		}
		scaledBy[fleet] = title(object)
		// At the start of time no schedule has ended, which is no fault.
		if fault, found := sizing.Parse(&scaler.Spec.Policy, templates[fleet], time.Time{}).Fault(); found {
			e.refuse(object, fault.Message)
		}
		for _, fault := range policyFaults("spec.policy", &scaler.Spec.Policy.TimedPolicy) {
			e.refuse(object, fault)
		}
		for i := range scaler.Spec.Policy.Chain {
			for _, fault := range policyFaults(fmt.Sprintf("spec.policy.chain[%d]", i), &scaler.Spec.Policy.Chain[i].TimedPolicy) {
				e.refuse(object, fault)
			}
		}
	}
}

func (e *exam) checkPolicies(ctx context.Context) {
	objects, schema := e.list(ctx, policies), crdschema.Of(policies.plural)
	e.check.Examined = fmt.Sprintf("%d in all namespaces", len(objects))
	for _, object := range objects {
		p := &multiclusterv1.GameServerAllocationPolicy{}
		if !e.conform(object, schema(), p) {
			continue
		}
		if invalid := policy.NewTable([]*multiclusterv1.GameServerAllocationPolicy{p}, "").Policies[0].Invalid; invalid != nil {
			e.refuse(object, invalid.Error())
		}
		info := p.Spec.ConnectionInfo
		if len(info.AllocationEndpoints) == 0 {
			continue
		}
		if name := e.settings.ClusterName; name != "" && strings.EqualFold(info.ClusterName, name) {
			e.find(doctor.Warning, "nothing, if it does mean this cluster; otherwise change clusterName",
				"%s has this cluster's name, so it would be served here and its endpoints never called", title(object))
		}
		if _, err := certs.Parse(nil, nil, info.ServerCA); err != nil {
			e.refuse(object, "spec.connectionInfo.serverCa: "+strings.TrimPrefix(err.Error(), certs.CAFile+" "))
		}
		if info.SecretName != "" {
			e.checkIdentity(ctx, object.GetNamespace(), info.SecretName, title(object))
		}
	}
}
