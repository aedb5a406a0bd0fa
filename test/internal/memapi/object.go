package memapi

import (
	"maps"
	"strconv"

	"github.com/go-json-experiment/json"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// Resource is a collection that the server offers.
type Resource struct {
	groupVersion schema.GroupVersion
	plural, kind string
	// custom resources count generations.
	custom bool
	// statusApart means that only the status subresource changes the status, and that it changes nothing else.
	statusApart bool
}

var core = schema.GroupVersion{Version: "v1"}

// The resources that an allocator uses.
var (
	GameServers = Resource{groupVersion: agonesv1.GroupVersion, plural: "gameservers", kind: "GameServer", custom: true}
	Policies    = Resource{
		groupVersion: multiclusterv1.GroupVersion, plural: "gameserverallocationpolicies", kind: "GameServerAllocationPolicy",
		custom: true, statusApart: true,
	}
	Fleets      = Resource{groupVersion: agonesv1.GroupVersion, plural: "fleets", kind: "Fleet", custom: true, statusApart: true}
	Autoscalers = Resource{
		groupVersion: autoscalingv1.GroupVersion, plural: "fleetautoscalers", kind: "FleetAutoscaler", custom: true, statusApart: true,
	}
	Rollouts   = Resource{groupVersion: rolloutv1.GroupVersion, plural: "fleetrollouts", kind: "FleetRollout", custom: true, statusApart: true}
	Pods       = Resource{groupVersion: core, plural: "pods", kind: "Pod"}
	Nodes      = Resource{groupVersion: core, plural: "nodes", kind: "Node"}
	ConfigMaps = Resource{groupVersion: core, plural: "configmaps", kind: "ConfigMap"}
	Secrets    = Resource{groupVersion: core, plural: "secrets", kind: "Secret"}
	Events     = Resource{groupVersion: core, plural: "events", kind: "Event"}

	EndpointSlices = Resource{groupVersion: discoveryv1.SchemeGroupVersion, plural: "endpointslices", kind: "EndpointSlice"}

	resources = []Resource{GameServers, Policies, Fleets, Autoscalers, Rollouts, Pods, Nodes, ConfigMaps, Secrets, Events, EndpointSlices}
)

func (r Resource) groupResource() schema.GroupResource {
	return r.groupVersion.WithResource(r.plural).GroupResource()
}

// document is decoded JSON, with float64 numbers. Versions share the parts that did not change, so a stored one is never edited.
type document = map[string]any

func decode(text []byte) (doc document, err error) {
	err = json.Unmarshal(text, &doc)
	return doc, err
}

func encode(doc document) []byte {
	text, _ := json.Marshal(doc) // it came from JSON
	return text
}

func child(doc document, field string) document {
	found, _ := doc[field].(document)
	return found
}

func text(doc document, field string) string {
	found, _ := doc[field].(string)
	return found
}

// merge applies a JSON merge patch to a copy.
func merge(doc, patch document) document {
	merged := make(document, len(doc)+len(patch))
	maps.Copy(merged, doc)
	for field, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(merged, field)
		case document:
			merged[field] = merge(child(doc, field), value)
		default:
			merged[field] = value
		}
	}
	return merged
}

// object is one version of one object.
type object struct {
	namespace, name string
	doc             document
	json            []byte
}

// newObject gives doc a version.
func newObject(doc document, version uint64) *object {
	doc = merge(doc, document{"metadata": document{"resourceVersion": strconv.FormatUint(version, 10)}})
	meta := child(doc, "metadata")
	return &object{namespace: text(meta, "namespace"), name: text(meta, "name"), doc: doc, json: encode(doc)}
}

func (o *object) meta() document { return child(o.doc, "metadata") }

func (o *object) before(other *object) bool {
	if o.namespace != other.namespace {
		return o.namespace < other.namespace
	}
	return o.name < other.name
}

// selection is what a list or a watch asks for.
type selection struct {
	// namespace is empty for all.
	namespace    string
	labels       labels.Selector
	fields       fields.Selector
	metadataOnly bool
}

func (s selection) matches(o *object) bool {
	if o == nil || s.namespace != "" && s.namespace != o.namespace {
		return false
	}
	if !s.fields.Empty() && !s.fields.Matches(fields.Set{"metadata.name": o.name, "metadata.namespace": o.namespace}) {
		return false
	}
	return s.labels.Matches(labelSet(child(o.meta(), "labels")))
}

func (s selection) render(o *object) []byte {
	if s.metadataOnly {
		return encode(document{"apiVersion": metadataVersion, "kind": metadataKind, "metadata": o.meta()})
	}
	return o.json
}

// labelSet lets a selector read labels where they are.
type labelSet document

func (l labelSet) Has(label string) bool              { return l[label] != nil }
func (l labelSet) Get(label string) string            { return text(l, label) }
func (l labelSet) Lookup(label string) (string, bool) { return l.Get(label), l.Has(label) }
