package plan

import (
	"encoding/base64"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"

	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/internal/yamlfile"
)

// An API server writes these fields, and they decide nothing.
var ignored = []string{"status", "metadata.managedFields", "metadata.creationTimestamp", "metadata.deletionTimestamp"}

// decode fills a resource with the API server's own strict decoder.
func (o object) decode(into any) {
	body, err := yamlfile.ToJSON(o.node, ignored...)
	if err != nil {
		o.report(err)
		return
	}
	unknown, err := kjson.UnmarshalStrict(body.Text, into, kjson.DisallowUnknownFields)
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		o.failAt(connection+".serverCa", "is not base64; encode the whole PEM file, as `base64 -w0 ca.crt` does")
	} else if err != nil {
		o.report(body.Explain(err))
	}
	for _, err := range unknown {
		if field, ok := errors.AsType[kjson.FieldError](err); ok {
			o.unknownField(reflect.TypeOf(into), field.FieldPath())
		} else {
			o.report(body.Explain(err))
		}
	}
}

// unknownField follows a path through the resource's type as far as it is known, to suggest one of the names there.
func (o object) unknownField(of reflect.Type, path string) {
	known, name := jsonFields(of), path
	for {
		step, rest, nested := strings.Cut(name, ".")
		step, _, _ = strings.Cut(step, "[")
		inner := jsonFields(known[step])
		if !nested || len(inner) == 0 {
			break
		}
		known, name = inner, rest
	}
	parentPath := strings.TrimSuffix(strings.TrimSuffix(path, name), ".")
	parent, _ := yamlfile.Find(o.node, parentPath)
	at := &yaml.Node{Line: parent.Line, Value: name}
	for given := range yamlfile.Fields(parent) {
		if given.Value == name {
			at = given
		}
	}
	o.unknown(at, parentPath, slices.Sorted(maps.Keys(known)))
}

func (o object) unknown(name *yaml.Node, path string, known []string) {
	o.report(crdschema.UnknownField(name, path, known))
}

// jsonFields returns the fields of a struct, or of a list's items. Other types have none.
func jsonFields(of reflect.Type) map[string]reflect.Type {
	for of != nil && (of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice) {
		of = of.Elem()
	}
	if of == nil || of.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, jsonFields(field.Type))
		}
	}
	return fields
}
