// Package crdschema holds an object in a file to its CRD's schema, with no cluster. Every error has its line.
package crdschema

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
	kyaml "sigs.k8s.io/yaml"

	"github.com/billet-project/billet/api/crds"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/yamlfile"
)

// Schema describes a resource or one of its fields.
type Schema = apiextensionsv1.JSONSchemaProps

// Of returns a function that finds one of Billet's own resources by its plural, once.
func Of(plural string) func() Schema {
	return sync.OnceValue(func() Schema {
		for document := range bytes.SplitSeq(crds.Manifest(), []byte("\n---\n")) {
			var crd apiextensionsv1.CustomResourceDefinition
			if bytes.Contains(document, []byte("plural: "+plural+"\n")) && kyaml.Unmarshal(document, &crd) == nil {
				return *crd.Spec.Versions[0].Schema.OpenAPIV3Schema
			}
		}
		panic("the embedded CRDs lack " + plural)
	})
}

// Check holds an object to the CRD's names and bounds. It leaves types to the decoder, and the CRD's CEL rules to its caller.
func Check(object *yaml.Node, s Schema) error { return check(object, "", s) }

func check(node *yaml.Node, path string, s Schema) error {
	switch {
	case yamlfile.IsNull(node), path == "status":
	case node.Kind == yaml.ScalarNode:
		return checkScalar(node, path, s)
	case node.Kind == yaml.SequenceNode && s.Items != nil:
		if s.MaxItems != nil && int64(len(node.Content)) > *s.MaxItems {
			return Errorf(node.Line, path, "has more than %d entries; remove some", *s.MaxItems)
		}
		if s.MinItems != nil && int64(len(node.Content)) < *s.MinItems {
			return Errorf(node.Line, path, "has too few entries; give at least %d, or remove it", *s.MinItems)
		}
		for i, item := range node.Content {
			same := func(other *yaml.Node) bool { return other.Kind == yaml.ScalarNode && other.Value == item.Value }
			if s.XListType != nil && *s.XListType == "set" && slices.ContainsFunc(node.Content[:i], same) {
				return Errorf(item.Line, path, "has %s twice; keep one", spelling.Quote(item.Value))
			}
			if err := check(item, fmt.Sprintf("%s[%d]", path, i), *s.Items.Schema); err != nil {
				return err
			}
		}
	case node.Kind == yaml.MappingNode && s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil:
		if s.MaxProperties != nil && int64(len(node.Content)/2) > *s.MaxProperties {
			return Errorf(node.Line, path, "has more than %d entries; remove some", *s.MaxProperties)
		}
		for name, value := range yamlfile.Fields(node) {
			if err := check(value, path+"."+name.Value, *s.AdditionalProperties.Schema); err != nil {
				return err
			}
		}
	case node.Kind == yaml.MappingNode && len(s.Properties) > 0:
		within := func(name string) string { return strings.TrimPrefix(path+"."+name, ".") }
		for name, value := range yamlfile.Fields(node) {
			inner, known := s.Properties[name.Value]
			if !known && ptr.Deref(s.XPreserveUnknownFields, false) {
				continue
			} else if !known {
				return UnknownField(name, path, slices.Sorted(maps.Keys(s.Properties)))
			}
			if err := check(value, within(name.Value), inner); err != nil {
				return err
			}
		}
		for _, name := range s.Required {
			if _, found := yamlfile.Find(node, name); !found {
				return Errorf(node.Line, within(name), "is required; add it")
			}
		}
	}
	return nil
}

func checkScalar(node *yaml.Node, path string, s Schema) error {
	var allowed []string
	for _, value := range s.Enum {
		allowed = append(allowed, strings.Trim(string(value.Raw), `"`))
	}
	var number float64
	isText := node.ShortTag() == "!!str"
	switch quoted := spelling.Quote(node.Value); {
	case len(allowed) > 0 && !slices.Contains(allowed, node.Value):
		return Errorf(node.Line, path, "%s is unknown; %s", quoted, spelling.Hint(node.Value, allowed))
	case !isText && s.Minimum != nil && node.Decode(&number) == nil && number < *s.Minimum:
		return Errorf(node.Line, path, "must be at least %v", *s.Minimum)
	case !isText && s.Maximum != nil && node.Decode(&number) == nil && number > *s.Maximum:
		return Errorf(node.Line, path, "must be at most %.0f", *s.Maximum)
	case s.MaxLength != nil && int64(utf8.RuneCountInString(node.Value)) > *s.MaxLength:
		return Errorf(node.Line, path, "is longer than %d characters; shorten it", *s.MaxLength)
	case !isText || regexp.MustCompile(s.Pattern).MatchString(node.Value):
		return nil
	case s.XIntOrString:
		return Errorf(node.Line, path, "%s is neither a count nor a percentage; write a number with no quotes, or 1%% to 99%%", quoted)
	default:
		return Errorf(node.Line, path, "%s is not allowed here; it must match %s", quoted, s.Pattern)
	}
}

// Errorf says what is wrong with a field.
func Errorf(line int, path, format string, args ...any) error {
	if path != "" {
		path += ": "
	}
	return yamlfile.Errorf(line, "%s%s", path, fmt.Sprintf(format, args...))
}

// UnknownField suggests the nearest of the known names.
func UnknownField(name *yaml.Node, path string, known []string) error {
	return Errorf(name.Line, path, "unknown field %s; %s", spelling.Quote(name.Value), spelling.Hint(name.Value, known))
}
