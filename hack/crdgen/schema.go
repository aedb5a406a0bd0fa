package main

import (
	"math"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

type schema = apiextensionsv1.JSONSchemaProps

// rfc3339 is the part of the date-time format that Go can read.
const rfc3339 = `^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`

// finish edits the schemas, which are keyed by kind.
func finish(roots map[string]*schema) {
	for _, kind := range kinds {
		walk(roots[kind], fitGoType)
	}
	for _, kind := range []string{"GameServer", "GameServerSet", "Fleet"} {
		// The name becomes a label value.
		set(roots[kind], "metadata.name", schema{Type: "string", MaxLength: new(int64(63))})
	}

	pod := roots["Carrier"].Properties["template"]
	walk(&pod, storeAsWritten)
	pod.Description = "Template is the Pod template."
	set(roots["Fleet"], "spec.template.spec.template", pod)

	// Agones's Go client sends these, and a strict client is refused any field that the schema lacks.
	for _, kind := range []string{"GameServerSet", "Fleet"} {
		walk(roots[kind], completeMetadata)
	}

	// A marker's {} is an empty object, whatever the field's type.
	for _, root := range roots {
		walk(root, func(s *schema) {
			if s.Type == "array" && s.Default != nil && string(s.Default.Raw) == "{}" {
				s.Default.Raw = []byte("[]")
			}
		})
	}
}

// fitGoType refuses values that the field's Go type cannot hold. One such object would stall every informer.
func fitGoType(s *schema) {
	if s.Format == "int32" || s.XIntOrString {
		if s.Minimum == nil {
			s.Minimum = new(float64(math.MinInt32))
		}
		if s.Maximum == nil {
			s.Maximum = new(float64(math.MaxInt32))
		}
	}
	if s.Format == "date-time" {
		s.Pattern = rfc3339
	}
}

// storeAsWritten leaves the Pod schema its field names and types only. A default would make a Fleet's template
// differ from its sets' copies and start a rollout; list keys would refuse what Pods allow, such as a repeated
// variable; and descriptions would make the CRD too large for kubectl apply.
func storeAsWritten(s *schema) {
	s.Description, s.Default, s.XListType, s.XListMapKeys, s.XMapType, s.XValidations = "", nil, nil, nil, nil, nil
	if isQuantity := s.XIntOrString && s.Pattern != ""; isQuantity {
		// Pods take "cpu: 0.5", which is neither an integer nor a string.
		*s = schema{XPreserveUnknownFields: new(true), Pattern: s.Pattern}
	}
}

// completeMetadata adds to a template's metadata the fields that controller-gen leaves out and tools write.
func completeMetadata(s *schema) {
	if _, ok := s.Properties["metadata"].Properties["labels"]; ok {
		set(s, "metadata.generateName", schema{Type: "string"})
		set(s, "metadata.creationTimestamp", schema{Type: "string", Format: "date-time", Pattern: rfc3339})
	}
}

// walk visits s and every schema below it.
func walk(s *schema, visit func(*schema)) {
	visit(s)
	for name, property := range s.Properties {
		walk(&property, visit)
		s.Properties[name] = property
	}
	if s.Items != nil {
		walk(s.Items.Schema, visit)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		walk(s.AdditionalProperties.Schema, visit)
	}
}

// set puts value at a dotted path of properties.
func set(s *schema, path string, value schema) {
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		child := s.Properties[name]
		set(&child, rest, value)
		value = child
	}
	if s.Properties == nil {
		s.Properties = map[string]schema{}
	}
	s.Properties[name] = value
}
