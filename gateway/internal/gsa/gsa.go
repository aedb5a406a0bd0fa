// Package gsa translates between the GameServerAllocation resource and billet.v1.
package gsa

import (
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/strictjson"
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

// specNames puts an error's path back in the resource's own words.
var specNames = strings.NewReplacer(
	"spec.gameServerSelectors", "spec.selectors",
	"spec.preferredGameServerSelectors", "spec.preferred",
	"spec.requiredGameServerSelector", "spec.required",
)

// Fill makes r the valid, canonical request that the object stands for.
func (o *Object) Fill(call *inflight.Call, r *billetv1.AllocateRequest, headerKeys []string) error {
	// kubectl turns YAML's 2.0 into 2, and its no into false, before it sends them.
	decoder := strictjson.Options{BeforeItem: call.Item, Respelled: func(int64) bool { return true }}
	if err := decoder.DecodeAllocation(o.Spec, "spec", r); err != nil {
		return err
	}
	call.Decoded()
	// The API server authorised the URL's namespace, and no other.
	if err := checkNamespace("spec.namespace", r.GetAllocation().GetNamespace(), o.Metadata.Namespace); err != nil {
		return err
	}
	r.Allocation.Namespace, r.Key = o.Metadata.Namespace, o.Metadata.Annotations[KeyAnnotation]
	err := request.Allocate(r, "spec", headerKeys)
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
