package crds

import (
	_ "embed"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"text/template"

	corev1 "k8s.io/api/core/v1"
)

//go:embed admission/pod-types.yaml.tmpl
var podTypesTemplate string

// podTypes is the policy that refuses a Pod template which Go could not decode. Its table is read from the Go type itself.
var podTypes = sync.OnceValue(func() string {
	table := typeTable{Structs: map[string]string{}}
	table.add(reflect.TypeFor[corev1.PodTemplateSpec](), 0)
	var policy strings.Builder
	if err := template.Must(template.New("").Parse(podTypesTemplate)).Execute(&policy, table); err != nil {
		panic(err) // it has no input but the program itself
	}
	return policy.String()
})

type typeTable struct {
	// Structs holds each struct's fields, as the entries of a CEL map.
	Structs map[string]string
	// Levels counts from 1 to the depth of the deepest field.
	Levels []int
}

// add enters a type that is found at some depth, with all below it, and returns its name in the table.
func (t *typeTable) add(of reflect.Type, depth int) string {
	if depth > len(t.Levels) {
		t.Levels = append(t.Levels, depth)
	}
	switch kind, name := of.Kind(), of.Name(); {
	case name == "Quantity", name == "IntOrString", name == "Time": // these decode themselves
		return name
	case name == "FieldsV1":
		return "any"
	case kind == reflect.Pointer:
		return t.add(of.Elem(), depth)
	case kind == reflect.Slice:
		return "[]" + t.add(of.Elem(), depth+1)
	case kind == reflect.Map:
		return "{}" + t.add(of.Elem(), depth+1)
	case kind == reflect.Struct:
		t.Structs[name] = strings.Join(t.fields(of, depth), ", ")
		return name
	default:
		return kind.String()
	}
}

func (t *typeTable) fields(of reflect.Type, depth int) (entries []string) {
	for field := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			entries = append(entries, fmt.Sprintf("'%s': '%s'", name, t.add(field.Type, depth+1)))
		} else { // it is inlined
			entries = append(entries, t.fields(field.Type, depth)...)
		}
	}
	return entries
}
