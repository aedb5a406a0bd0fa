package plan

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/billet-project/billet/internal/spelling"
)

// These bound one document's work, which aliases could otherwise multiply without end.
const (
	maxNodes = 200_000
	maxDepth = 10
)

var (
	// kubectl reads YAML 1.1, in which these words are booleans.
	oldBoolean = regexp.MustCompile(`^(y|Y|yes|Yes|YES|n|N|no|No|NO|on|On|ON|off|Off|OFF)$`)
	octal      = regexp.MustCompile(`^[-+]?0[0-9_]+$`)
	// An API server writes these fields, and they decide nothing.
	ignored = []string{"status", "metadata.managedFields", "metadata.creationTimestamp", "metadata.deletionTimestamp"}
)

// decoder fills a struct from one YAML document. It accepts what kubectl does, and knows each field's line.
type decoder struct {
	file     string
	problems *[]error
	// nodes counts the values visited, and merging how deep in merges the decoder is.
	nodes, merging int
	// lines has the path of each field that was given.
	lines map[string]int
}

type member struct {
	name  string
	line  int
	value *yaml.Node
}

func (d *decoder) fail(line int, path, format string, args ...any) {
	if path != "" {
		path += ": "
	}
	if len(*d.problems) <= maxProblems {
		*d.problems = append(*d.problems, fmt.Errorf("%s:%d: %s%s", d.file, line, path, fmt.Sprintf(format, args...)))
	}
}

func (d *decoder) unknown(m member, path string, known []string) {
	d.fail(m.line, path, "unknown field %s; %s", spelling.Quote(m.name), spelling.Hint(m.name, known))
}

// resolve follows an alias. It returns nil for null, which means that a field is not given.
func (d *decoder) resolve(node *yaml.Node) *yaml.Node {
	if d.nodes++; d.nodes == maxNodes {
		d.fail(node.Line, "", "the document has over %d values; split it, or use fewer aliases", maxNodes)
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if d.nodes >= maxNodes || node.ShortTag() == "!!null" {
		return nil
	}
	return node
}

// members lists a mapping's fields, with those that it merges in by "<<".
func (d *decoder) members(node *yaml.Node, path string) []member {
	if node.Kind != yaml.MappingNode {
		d.fail(node.Line, path, "found %s where fields belong; write them as name: value, with a space after the colon", describe(node))
		return nil
	}
	var own []member
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := d.resolve(pair[0])
		switch {
		case key == nil || key.Kind != yaml.ScalarNode:
			d.fail(pair[0].Line, path, "a field's name must be text")
		case key.ShortTag() == "!!merge" && pair[1].Kind == yaml.SequenceNode:
			merged = append(merged, pair[1].Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, pair[1])
		case lines[key.Value] > 0:
			d.fail(key.Line, path, "%s is already given on line %d; keep one, or put --- between two objects", spelling.Quote(key.Value), lines[key.Value])
			return nil
		default:
			own, lines[key.Value] = append(own, member{key.Value, key.Line, pair[1]}), key.Line
		}
	}
	if d.merging++; d.merging > maxDepth {
		d.fail(node.Line, path, "merges are nested more than %d deep, or merge themselves; write the fields out", maxDepth)
		merged = nil
	}
	defer func() { d.merging-- }()
	for _, source := range merged {
		if source = d.resolve(source); source == nil {
			continue
		}
		for _, m := range d.members(source, path) {
			if lines[m.name] == 0 {
				own, lines[m.name] = append(own, m), m.line
			}
		}
	}
	return own
}

func (d *decoder) word(members []member, name string) string {
	if i := slices.IndexFunc(members, func(m member) bool { return m.name == name }); i >= 0 {
		if node := d.resolve(members[i].value); node != nil {
			return node.Value
		}
	}
	return ""
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "fields"
	case yaml.SequenceNode:
		return "a list"
	}
	return spelling.Quote(node.Value)
}

func (d *decoder) decode(node *yaml.Node, path string, into reflect.Value) {
	line := node.Line
	if node = d.resolve(node); node == nil || slices.Contains(ignored, path) {
		return
	}
	d.lines[path] = line
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch kind := into.Kind(); {
	case kind == reflect.Struct:
		fields := jsonFields(into)
		for _, m := range d.members(node, path) {
			if field, known := fields[m.name]; known {
				d.decode(m.value, strings.TrimPrefix(path+"."+m.name, "."), field)
			} else {
				d.unknown(m, path, slices.Sorted(maps.Keys(fields)))
			}
		}
	case kind == reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for _, m := range d.members(node, path) {
			value := reflect.New(into.Type().Elem()).Elem()
			d.decode(m.value, path+"["+spelling.Clip(m.name)+"]", value)
			into.SetMapIndex(reflect.ValueOf(m.name), value)
		}
	case into.Type() == reflect.TypeFor[[]byte]():
		data, err := base64.StdEncoding.DecodeString(d.text(node, path))
		if into.SetBytes(data); err != nil {
			d.fail(line, path, "is not base64; encode the whole PEM file, as `base64 -w0 ca.crt` does")
		}
	case kind == reflect.Slice && node.Kind != yaml.SequenceNode:
		d.fail(line, path, "found %s where a list belongs; write [one, two]", describe(node))
	case kind == reflect.Slice:
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			d.decode(item, fmt.Sprintf("%s[%d]", path, i), into.Index(i))
		}
	case kind == reflect.String:
		into.SetString(d.text(node, path))
	case into.CanInt():
		d.number(node, path, into)
	case node.Decode(into.Addr().Interface()) != nil:
		d.fail(line, path, "found %s where a %s belongs", describe(node), kind)
	}
}

func jsonFields(of reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == "" {
			maps.Copy(fields, jsonFields(value))
		} else {
			fields[name] = value
		}
	}
	return fields
}

func (d *decoder) text(node *yaml.Node, path string) string {
	switch tag := node.ShortTag(); {
	case node.Kind != yaml.ScalarNode:
		d.fail(node.Line, path, "found %s where text belongs", describe(node))
	case tag != "!!str" && tag != "!!timestamp", node.Style == 0 && oldBoolean.MatchString(node.Value):
		d.fail(node.Line, path, "Kubernetes reads %s as a number or a boolean, not text; write %s", spelling.Clip(node.Value), spelling.Quote(node.Value))
	}
	return node.Value
}

func (d *decoder) number(node *yaml.Node, path string, into reflect.Value) {
	var whole int64
	var exact float64
	switch tag := node.ShortTag(); {
	case tag != "!!int" && tag != "!!float":
		d.fail(node.Line, path, "found %s where a whole number belongs; write digits alone, with no quotes", describe(node))
	case octal.MatchString(node.Value):
		d.fail(node.Line, path, "YAML can read %s as octal; drop the leading zero", spelling.Clip(node.Value))
	case tag == "!!float" && (node.Decode(&exact) != nil || exact != math.Trunc(exact) || strings.HasSuffix(node.Value, ".000")):
		d.fail(node.Line, path, "%s has a decimal point; write a whole number, in digits alone", spelling.Clip(node.Value))
	case math.Abs(exact) > 1<<53 || node.Decode(&whole) != nil || into.OverflowInt(whole):
		d.fail(node.Line, path, "%s is too large; use a smaller number", spelling.Clip(node.Value))
	default:
		into.SetInt(whole)
	}
}
