package strictjson

import (
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// synonyms are a field's other names: the GameServerAllocation resource's, and those of the reply or header that its value comes from.
var synonyms = map[protoreflect.FullName]string{
	"allocation.AllocationRequest.gameServerSelectors":          "selectors",
	"allocation.AllocationRequest.preferredGameServerSelectors": "preferred",
	"allocation.AllocationRequest.requiredGameServerSelector":   "required",
	"billet.v1.AllocateRequest.key":                             "idempotencyKey",
	"billet.v1.KeyRequest.key":                                  "idempotencyKey",
	"billet.v1.KeyRequest.cluster":                              "clusterName",
	"billet.v1.KeyRequest.server_name":                          "gameServerName",
}

// namesMatch has the fields that say which match a call is about.
var namesMatch = map[protoreflect.FullName]bool{
	"billet.v1.AllocateRequest.key": true, "billet.v1.KeyRequest.key": true,
	"billet.v1.KeyRequest.cluster": true, "billet.v1.KeyRequest.server_name": true,
}

// enumSynonyms are keyed by folded spelling.
var enumSynonyms = map[string]protoreflect.Name{"asc": "Ascending", "desc": "Descending"}

// policyExpressions is where the resource's policySelector.matchExpressions go, since the Agones message has no such field.
var policyExpressions = (*billetv1.AllocateRequest)(nil).ProtoReflect().Descriptor().Fields().ByName("policy_expressions")

// members are the names that a message's JSON object may have, and the field that each fills.
type members struct {
	names  []string
	fields []protoreflect.FieldDescriptor
}

func (m *members) add(name string, fills protoreflect.FieldDescriptor) {
	m.names, m.fields = append(m.names, name), append(m.fields, fills)
}

var membersByMessage sync.Map

func membersOf(message protoreflect.MessageDescriptor) *members {
	if known, ok := membersByMessage.Load(message); ok {
		return known.(*members)
	}
	m, fields := &members{}, message.Fields()
	for i := range fields.Len() {
		m.add(fields.Get(i).JSONName(), fields.Get(i))
		if synonym, has := synonyms[fields.Get(i).FullName()]; has {
			m.add(synonym, fields.Get(i))
		}
	}
	if message.FullName() == "allocation.LabelSelector" {
		m.add("matchExpressions", policyExpressions)
	}
	membersByMessage.Store(message, m)
	return m
}
