package apiclient

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/leavingnode"
	"github.com/billet-project/billet/internal/liveness"
)

// The types here hold only what the pool reads. None has a decoder of its own, so a field of
// the wrong type spoils that field alone and the object's name and version are still known.

// Version is a resourceVersion. Within one resource, a later write has a higher one.
type Version uint64

// Name identifies an object within its resource.
type Name struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Ref is one version of an object.
type Ref struct {
	Name
	Version Version `json:"resourceVersion,string"`
}

// Header is what every object has.
type Header struct {
	Meta struct {
		Ref
		UID               types.UID         `json:"uid"`
		DeletionTimestamp string            `json:"deletionTimestamp"`
		Labels            map[string]string `json:"labels"`
		Annotations       map[string]string `json:"annotations"`
		Owners            []owner           `json:"ownerReferences"`
		ManagedFields     []struct{}        `json:"managedFields"`
	} `json:"metadata"`
	// Malformed says why some field could not be read.
	Malformed error `json:"-"`
}

type owner struct {
	Kind string `json:"kind"`
}

func (h *Header) header() *Header { return h }

// Deleting reports whether the object waits only for its finalizers.
func (h *Header) Deleting() bool { return h.Meta.DeletionTimestamp != "" }

// GameServer is a GameServer without its spec.
type GameServer struct {
	Header
	Status struct {
		State     agonesv1.State              `json:"state"`
		Reason    string                      `json:"reason"`
		Message   string                      `json:"message"`
		Ports     []agonesv1.StatusPort       `json:"ports"`
		Address   string                      `json:"address"`
		Addresses []agonesv1.Address          `json:"addresses"`
		NodeName  string                      `json:"nodeName"`
		Counters  map[string]agonesv1.Counter `json:"counters"`
		Lists     map[string]agonesv1.List    `json:"lists"`
	} `json:"status"`
}

// InSet reports whether a GameServerSet owns the server.
func (g *GameServer) InSet() bool {
	return slices.Contains(g.Meta.Owners, owner{Kind: "GameServerSet"})
}

// Pod is a game server's Pod.
type Pod struct {
	Header
	Status liveness.PodStatus `json:"status"`
}

// Game returns what the Pod says of its game.
func (p *Pod) Game() liveness.Game {
	annotations := p.Meta.Annotations
	container := annotations[agonesv1.ContainerAnnotation]
	return liveness.Pod{Container: container, Annotations: annotations, Deleting: p.Deleting(), Status: p.Status}.Game()
}

// Node is a Node.
type Node struct {
	Header
	Spec struct {
		Unschedulable bool `json:"unschedulable"`
		Taints        []struct {
			Key string `json:"key"`
		} `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// Ready reports whether the Node's kubelet is known to be well.
func (n *Node) Ready() bool {
	return slices.Contains(n.Status.Conditions, condition{Type: "Ready", Status: "True"})
}

// Leaving reports whether the Node is cordoned or tainted for removal.
func (n *Node) Leaving(rule leavingnode.Rule) bool {
	spec := corev1.NodeSpec{Unschedulable: n.Spec.Unschedulable}
	for _, taint := range n.Spec.Taints {
		spec.Taints = append(spec.Taints, corev1.Taint{Key: taint.Key})
	}
	return len(rule.Taints(&spec)) > 0
}

// Patch is a JSON merge patch that applies only to one version of a GameServer.
// Whatever it does not name survives, including fields that Billet does not know.
type Patch struct {
	Meta   patchMeta `json:"metadata"`
	Status struct {
		State    agonesv1.State              `json:"state,omitempty"`
		Reason   string                      `json:"reason,omitempty"`
		Message  string                      `json:"message,omitempty"`
		Counters map[string]agonesv1.Counter `json:"counters,omitempty"`
		Lists    map[string]agonesv1.List    `json:"lists,omitempty"`
	} `json:"status,omitzero"`
	// Remove, if set, is an annotation to delete.
	Remove string `json:"-"`
}

type patchMeta struct {
	Version     Version           `json:"resourceVersion,string"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// One empty element clears managedFields, which makes this and every later write cheaper.
	ManagedFields []struct{} `json:"managedFields,omitempty"`
}

// errUnconditional keeps a server from going to two matches: the API server reads version 0 as "any version".
var errUnconditional = errors.New("the GameServer has no resourceVersion to make the write conditional on")

// Event is a Kubernetes Event about a GameServer.
type Event struct {
	Server          Name
	UID             types.UID
	Warning         bool
	Reason, Message string
}
