// Package gsa translates between the GameServerAllocation resource and billet.v1.
package gsa

import (
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/strictjson"
	"github.com/billet-project/billet/internal/textfile"
)

// The resource's names.
const (
	Group        = "allocation.agones.dev"
	Version      = "v1"
	GroupVersion = Group + "/" + Version
	Kind         = "GameServerAllocation"
	Resource     = "gameserverallocations"
	// KeyAnnotation carries the key, since kubectl cannot send a header.
	KeyAnnotation = "billet.dev/idempotency-key"
)

// Object is a GameServerAllocation. Its spec goes back to the caller as it came.
type Object struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            json.RawMessage   `json:"spec,omitempty"`
	Status          Status            `json:"status"`
}

// Status is the outcome. Unlike the REST API's, its integers are JSON numbers.
type Status struct {
	State          string               `json:"state"`
	GameServerName string               `json:"gameServerName"`
	Source         string               `json:"source"`
	Ports          []port               `json:"ports,omitempty"`
	Address        string               `json:"address,omitempty"`
	Addresses      []corev1.NodeAddress `json:"addresses,omitempty"`
	NodeName       string               `json:"nodeName,omitempty"`
	Metadata       *serverMetadata      `json:"metadata,omitempty"`
	Counters       map[string]counter   `json:"counters,omitempty"`
	Lists          map[string]list      `json:"lists,omitempty"`
}

type port struct {
	Name string `json:"name,omitempty"`
	Port int32  `json:"port"`
}

type serverMetadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type counter struct {
	Count    int64 `json:"count"`
	Capacity int64 `json:"capacity"`
}

type list struct {
	Capacity int64    `json:"capacity"`
	Values   []string `json:"values"`
}

// Decode reads a resource, in JSON or YAML, that was posted to the namespace.
func Decode(body []byte, isYAML bool, namespace string) (*Object, error) {
	const whole field.Path = ""
	body, err := textfile.DecodeBody(body)
	if err == nil && isYAML {
		body, err = yaml.YAMLToJSONStrict(body)
	}
	object := &Object{}
	if err == nil {
		var unknown []error
		unknown, err = kjson.UnmarshalStrict(body, object)
		err = errors.Join(append(unknown, err)...)
	}
	switch {
	case err != nil:
		return nil, whole.Errorf("not a %s: %v", Kind, err)
	case object.Kind != "" && object.Kind != Kind:
		return nil, field.Path("kind").Errorf("is %s; it must be %s", spelling.Quote(object.Kind), Kind)
	case object.Metadata.Namespace != "" && object.Metadata.Namespace != namespace:
		return nil, field.Path("metadata.namespace").Errorf("is %s, but the URL names %s; make them agree",
			spelling.Quote(object.Metadata.Namespace), spelling.Quote(namespace))
	}
	object.TypeMeta = metav1.TypeMeta{APIVersion: GroupVersion, Kind: Kind}
	object.Metadata.Namespace = namespace
	object.Metadata.CreationTimestamp = metav1.Now()
	object.Status = Status{}
	return object, nil
}

// specNames puts an error's path back in the resource's own words.
var specNames = strings.NewReplacer(
	"spec.gameServerSelectors", "spec.selectors",
	"spec.preferredGameServerSelectors", "spec.preferred",
	"spec.requiredGameServerSelector", "spec.required",
	"policyExpressions", "spec.multiClusterSetting.policySelector.matchExpressions",
)

// Fill makes r the valid, canonical request that the object stands for.
func (o *Object) Fill(r *billetv1.AllocateRequest, headerKeys []string) error {
	spec := &allocation.AllocationRequest{}
	r.Allocation, r.Key = spec, o.Metadata.Annotations[KeyAnnotation]
	err := strictjson.Decode(o.Spec, "spec", spec,
		strictjson.Alias{At: "spec", Name: "selectors", Into: spec, Field: "gameServerSelectors"},
		strictjson.Alias{At: "spec", Name: "preferred", Into: spec, Field: "preferredGameServerSelectors"},
		strictjson.Alias{At: "spec", Name: "required", Into: spec, Field: "requiredGameServerSelector"},
		strictjson.Alias{At: "spec.multiClusterSetting.policySelector", Name: "matchExpressions", Into: r, Field: "policy_expressions"},
	)
	if err != nil {
		return err
	}
	// The API server authorised the URL's namespace, and no other.
	if spec.Namespace != "" {
		return field.Path("spec.namespace").Errorf("is not a field; set metadata.namespace")
	}
	spec.Namespace = o.Metadata.Namespace
	if !spec.GetMultiClusterSetting().GetEnabled() {
		r.PolicyExpressions = nil // ignored with the rest of the policy selector
	}
	err = request.Allocate(r, "spec", headerKeys)
	if mistake, ok := errors.AsType[*field.Error](err); ok {
		mistake.Path = field.Path(specNames.Replace(string(mistake.Path)))
	}
	return err
}

// SetServer names the object after its server, and describes the server in the status.
func (o *Object) SetServer(server *allocation.AllocationResponse) {
	o.Metadata.Name = server.GetGameServerName()
	s := &o.Status
	s.GameServerName, s.Source = server.GetGameServerName(), server.GetSource()
	s.Address, s.NodeName = server.GetAddress(), server.GetNodeName()
	s.Metadata = &serverMetadata{Labels: server.GetMetadata().GetLabels(), Annotations: server.GetMetadata().GetAnnotations()}
	for _, p := range server.GetPorts() {
		s.Ports = append(s.Ports, port{Name: p.GetName(), Port: p.GetPort()})
	}
	for _, a := range server.GetAddresses() {
		s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(a.GetType()), Address: a.GetAddress()})
	}
	s.Counters, s.Lists = map[string]counter{}, map[string]list{}
	for name, c := range server.GetCounters() {
		s.Counters[name] = counter{Count: c.GetCount().GetValue(), Capacity: c.GetCapacity().GetValue()}
	}
	for name, l := range server.GetLists() {
		s.Lists[name] = list{Capacity: l.GetCapacity().GetValue(), Values: append([]string{}, l.GetValues()...)}
	}
}
