package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// GameServer is one dedicated game server process and the Pod it runs in.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=gs
// +kubebuilder:subresource:scale:specpath=.spec.immutableReplicas,statuspath=.status.immutableReplicas
// +kubebuilder:selectablefield:JSONPath=.status.state
// +kubebuilder:selectablefield:JSONPath=.status.nodeName
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Port",type=string,JSONPath=`.status.ports[0].port`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.nodeName`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.reason`,priority=1
type GameServer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec GameServerSpec `json:"spec"`
	// +kubebuilder:default={}
	Status GameServerStatus `json:"status,omitzero"`
}

// GameServerList is a list of GameServers.
//
// +kubebuilder:object:root=true
type GameServerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GameServer `json:"items"`
}

// GameServerSpec describes how to run a game server.
type GameServerSpec struct {
	// Container names the game container. It is required when the Pod has several.
	Container string `json:"container,omitempty"`
	// +kubebuilder:validation:MaxItems=1000
	Ports      []Port             `json:"ports,omitempty"`
	Health     Health             `json:"health,omitzero"`
	Scheduling SchedulingStrategy `json:"scheduling,omitempty"`
	SDKServer  SDKServer          `json:"sdkServer,omitzero"`
	// Template is the Pod template. It is decoded only to build the Pod, so a malformed one fails alone.
	// +required
	Template runtime.RawExtension `json:"template"`
	// Players turns on player tracking, through the alpha SDK.
	Players *PlayersSpec `json:"players,omitempty"`
	// +kubebuilder:validation:MaxProperties=1000
	Counters map[string]Counter `json:"counters,omitempty"`
	// +kubebuilder:validation:MaxProperties=1000
	Lists    map[string]List `json:"lists,omitempty"`
	Eviction *Eviction       `json:"eviction,omitempty"`
	// ImmutableReplicas is always 1. It lets a PodDisruptionBudget cover the Pod.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1
	ImmutableReplicas int32 `json:"immutableReplicas,omitempty"`
}

// GameServerStatus is where a game server is in its life, and how to reach it.
type GameServerStatus struct {
	State State        `json:"state,omitempty"`
	Ports []StatusPort `json:"ports,omitempty"`
	// +kubebuilder:default=""
	Address string `json:"address,omitempty"`
	// +kubebuilder:default={}
	Addresses []Address `json:"addresses,omitempty"`
	// +kubebuilder:default=""
	NodeName      string         `json:"nodeName,omitempty"`
	ReservedUntil *metav1.Time   `json:"reservedUntil,omitempty"`
	Players       *PlayersStatus `json:"players,omitempty"`
	// +kubebuilder:validation:MaxProperties=1000
	Counters map[string]Counter `json:"counters,omitempty"`
	// +kubebuilder:validation:MaxProperties=1000
	Lists    map[string]List `json:"lists,omitempty"`
	Eviction *Eviction       `json:"eviction,omitempty"`
	// Reason is one word for why the server waits or has left service.
	Reason string `json:"reason,omitempty"`
	// Message explains Reason.
	Message string `json:"message,omitempty"`
	// +kubebuilder:default=1
	ImmutableReplicas int32 `json:"immutableReplicas,omitempty"`
}

// State is a step in a game server's life.
type State string

// The states, in the order a server usually meets them.
const (
	StatePortAllocation State = "PortAllocation"
	StateCreating       State = "Creating"
	StateStarting       State = "Starting"
	StateScheduled      State = "Scheduled"
	StateRequestReady   State = "RequestReady"
	StateReady          State = "Ready"
	StateReserved       State = "Reserved"
	StateAllocated      State = "Allocated"
	StateShutdown       State = "Shutdown"
	StateError          State = "Error"
	StateUnhealthy      State = "Unhealthy"
)

// Final reports whether a server in this state has left service for good.
func (s State) Final() bool {
	return s == StateShutdown || s == StateError || s == StateUnhealthy
}

// SchedulingStrategy says whether servers gather on few Nodes or spread over many. Empty means Packed.
//
// +kubebuilder:validation:Enum="";Packed;Distributed
type SchedulingStrategy string

// The scheduling strategies.
const (
	Packed      SchedulingStrategy = "Packed"
	Distributed SchedulingStrategy = "Distributed"
)

// Port is one port that players connect to.
type Port struct {
	Name string `json:"name,omitempty"`
	// Range names the host port range to draw from. Empty means "default".
	Range      string     `json:"range,omitempty"`
	PortPolicy PortPolicy `json:"portPolicy,omitempty"`
	// Container holds the port. Empty means the game container.
	Container string `json:"container,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	ContainerPort int32 `json:"containerPort,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	HostPort int32    `json:"hostPort,omitempty"`
	Protocol Protocol `json:"protocol,omitempty"`
}

// PortPolicy says who chooses the host port. Empty means Dynamic.
//
// +kubebuilder:validation:Enum="";Dynamic;Static;Passthrough;None
type PortPolicy string

// The port policies.
const (
	PortDynamic     PortPolicy = "Dynamic"
	PortStatic      PortPolicy = "Static"
	PortPassthrough PortPolicy = "Passthrough"
	PortNone        PortPolicy = "None"
)

// Protocol is a port's transport. Empty means UDP.
//
// +kubebuilder:validation:Enum="";UDP;TCP;TCPUDP
type Protocol string

// The protocols.
const (
	ProtocolUDP    Protocol = "UDP"
	ProtocolTCP    Protocol = "TCP"
	ProtocolTCPUDP Protocol = "TCPUDP"
)

// Health says how often the game must ping the SDK.
type Health struct {
	Disabled bool `json:"disabled,omitempty"`
	// +kubebuilder:validation:Minimum=0
	PeriodSeconds int32 `json:"periodSeconds,omitempty"`
	// +kubebuilder:validation:Minimum=0
	FailureThreshold int32 `json:"failureThreshold,omitempty"`
	// +kubebuilder:validation:Minimum=0
	InitialDelaySeconds int32 `json:"initialDelaySeconds,omitempty"`
}

// SDKServer configures the sidecar.
type SDKServer struct {
	LogLevel LogLevel `json:"logLevel,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	GRPCPort int32 `json:"grpcPort,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	HTTPPort int32 `json:"httpPort,omitempty"`
}

// LogLevel is Info, Debug, Error or Trace. Empty means Info.
//
// +kubebuilder:validation:Enum="";Info;Debug;Error;Trace
type LogLevel string

// Counter is a number with a ceiling, such as the rooms in use.
type Counter struct {
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	Count int64 `json:"count"`
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=0
	Capacity int64 `json:"capacity"`
}

// List is an ordered set with a ceiling, such as the players present.
type List struct {
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Capacity int64 `json:"capacity"`
	// +kubebuilder:default={}
	// +kubebuilder:validation:MaxItems=1000
	// +listType=set
	Values []string `json:"values"`
}

// Eviction says when the Pod may be evicted.
type Eviction struct {
	Safe EvictionSafe `json:"safe,omitempty"`
}

// EvictionSafe is one of the constants below. Empty means Never.
//
// +kubebuilder:validation:Enum="";Never;OnUpgrade;Always
type EvictionSafe string

// The eviction choices.
const (
	EvictNever     EvictionSafe = "Never"
	EvictOnUpgrade EvictionSafe = "OnUpgrade"
	EvictAlways    EvictionSafe = "Always"
)

// StatusPort is a port as players see it.
type StatusPort struct {
	Name string `json:"name,omitempty"`
	Port int32  `json:"port"`
}

// Address is one of the Node's addresses, or a Pod IP.
type Address struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// PlayersSpec sets up player tracking.
type PlayersSpec struct {
	// InitialCapacity is how many players may connect, until the game sets another number.
	// +kubebuilder:validation:Minimum=0
	InitialCapacity int64 `json:"initialCapacity,omitempty"`
}

// PlayersStatus is the players that the game has reported as connected.
type PlayersStatus struct {
	Count    int64    `json:"count"`
	Capacity int64    `json:"capacity"`
	IDs      []string `json:"ids"`
}
