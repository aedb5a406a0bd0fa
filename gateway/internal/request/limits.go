// Package request checks what callers send and rewrites it, in place, to its one canonical form.
// Back ends therefore see only valid requests, and two spellings of one request have one digest.
// Every error is a *field.Error.
package request

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxBytes is the size of the largest request, as JSON or as protobuf.
const MaxBytes = 1 << 20

// MaxPeerBytes leaves room for the attempts that a peer's Claim lists beside the largest request.
const MaxPeerBytes = MaxBytes * 3 / 2

// The limits that docs/limits.md states.
const (
	maxKeyBytes  = 256
	maxNameBytes = 253 // of a counter, a list, a region or a sending cluster

	maxSelectors  = 100
	maxEntries    = 256 // of any map of labels, annotations, counters or lists, and of expressions
	maxPriorities = 32
	maxValues     = 1000 // of an expression or a list action
	maxValueBytes = 4096 // of a list's value
	// maxAnnotationBytes leaves room, within Kubernetes's 256 KiB, for the server's own annotations and the claim record.
	maxAnnotationBytes = 200 << 10

	maxSelectorsFirst = 16
	maxPlayers        = 1000
	maxRegions        = 256
	maxLatencyCaps    = 32
	maxWait           = 10 * time.Minute
	maxConfirmWithin  = 24 * time.Hour

	minAcknowledgeWithin = 100 * time.Millisecond
	maxAcknowledgeWithin = 10 * time.Minute

	maxAttempts = 10_000 // abandoned, or to take back, in one peer call
	idBytes     = 16
	maxFleets   = 1000 // in one report of demand
	waiterBytes = 8
)

// listLimits are by field name. A list that has none here is held to the highest, until it is validated.
var listLimits = map[protoreflect.Name]int{
	"gameServerSelectors": maxSelectors, "preferredGameServerSelectors": maxSelectors, "selectors": maxSelectors,
	"matchExpressions": maxEntries, "policy_expressions": maxEntries, "priorities": maxPriorities,
	"values": maxValues, "addValues": maxValues, "deleteValues": maxValues,
	"players": maxPlayers, "region_order": maxRegions, "latency_caps": maxLatencyCaps, "fleets": maxFleets,
}

// OverLimit tells a decoder whether count items are too many for a field, and what its limit is.
func OverLimit(of protoreflect.FieldDescriptor, count int) (most int, over bool) {
	const lowest = min(maxPriorities, maxLatencyCaps)
	switch {
	case count <= lowest || of.Cardinality() != protoreflect.Repeated:
		return 0, false
	case of.IsMap():
		most = max(maxEntries, maxRegions)
	default:
		most = cmp.Or(listLimits[of.Name()], maxAttempts)
	}
	return most, count > most
}
