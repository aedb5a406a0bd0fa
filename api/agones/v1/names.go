package v1

// Labels, annotations and finalizers that manifests and game servers rely on.
const (
	FleetLabel         = "agones.dev/fleet"
	GameServerSetLabel = "agones.dev/gameserverset"
	// RoleLabel is RoleGameServer on every game server's Pod.
	RoleLabel      = "agones.dev/role"
	RoleGameServer = "gameserver"
	// GameServerLabel names a Pod's GameServer.
	GameServerLabel = "agones.dev/gameserver"

	// ContainerAnnotation names a Pod's game container.
	ContainerAnnotation = "agones.dev/container"
	// LastAllocatedAnnotation is rewritten by every allocation, as RFC 3339 with nanoseconds.
	LastAllocatedAnnotation = "agones.dev/last-allocated"
	// DevAddressAnnotation marks a development server, which has neither Pod nor Node.
	DevAddressAnnotation = "agones.dev/dev-address"

	// SDKPrefix starts every label and annotation that a game sets through the SDK.
	SDKPrefix = "agones.dev/sdk-"
	// AcknowledgedAnnotation is what a game sets, to any value, once it can take the players of an allocation.
	AcknowledgedAnnotation = SDKPrefix + "acknowledged"
	// Finalizer holds a GameServer until its Pod is gone.
	Finalizer = "agones.dev/controller"
)

// MaxListCapacity is the most values a list can hold.
const MaxListCapacity = 1000
