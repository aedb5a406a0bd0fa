//go:build compat

package compat

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

// schema is a JSON Schema, as the chart and the CRDs use it.
type schema map[string]any

func parseSchema(t *testing.T, text string) (s schema) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(text), &s))
	return s
}

// child is empty where the key is absent or holds a boolean.
func (s schema) child(key string) schema {
	child, _ := s[key].(map[string]any)
	return child
}

// list reads a keyword that holds one value or several.
func (s schema) list(key string) []any {
	if list, isList := s[key].([]any); isList || s[key] == nil {
		return list
	}
	return []any{s[key]}
}

func (s schema) resolve(root schema) schema {
	if name, isRef := s["$ref"].(string); isRef {
		return root.child("definitions").child(strings.TrimPrefix(name, "#/definitions/")).resolve(root)
	}
	return s
}

// comparison finds what one schema accepted or kept, and a later one does not. It cannot judge CEL rules.
type comparison struct{ oldRoot, newRoot schema }

// narrowings compares two schemas. defaults are the values that are merged in before the later one is applied.
func narrowings(path string, before, after, defaults schema) []string {
	return comparison{before, after}.compare(path, before, after, defaults)
}

func (c comparison) compare(path string, before, after, defaults schema) (found []string) {
	before, after = before.resolve(c.oldRoot), after.resolve(c.newRoot)
	for _, problem := range narrowedKeywords(before, after) {
		found = append(found, path+": "+problem)
	}
	for _, required := range after.list("required") {
		name := required.(string)
		hasDefault := defaults[name] != nil || after.child("properties").child(name)["default"] != nil
		if !hasDefault && !slices.Contains(before.list("required"), required) {
			found = append(found, fmt.Sprintf("%s.%s: now required", path, name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before.child("properties"))) {
		if field := after.child("properties").child(name); field == nil {
			found = append(found, fmt.Sprintf("%s.%s: gone", path, name))
		} else {
			found = append(found, c.compare(path+"."+name, before.child("properties").child(name), field, defaults.child(name))...)
		}
	}
	for _, keyword := range []string{"items", "additionalProperties", "propertyNames"} {
		if before.child(keyword) != nil && after.child(keyword) == nil && keyword != "propertyNames" {
			found = append(found, fmt.Sprintf("%s: %s is gone", path, keyword))
		} else if after.child(keyword) != nil && before[keyword] != false {
			found = append(found, c.compare(path+"[]", before.child(keyword), after.child(keyword), nil)...)
		}
	}
	if after["anyOf"] != nil {
		found = append(found, c.compareAlternatives(path, before, after)...)
	}
	return found
}

func (c comparison) compareAlternatives(path string, before, after schema) (found []string) {
	alternatives := before.list("anyOf")
	if alternatives == nil {
		alternatives = []any{map[string]any(before)}
	}
	for _, old := range alternatives {
		covers := func(other any) bool {
			return len(c.compare(path, old.(map[string]any), other.(map[string]any), nil)) == 0
		}
		if !slices.ContainsFunc(after.list("anyOf"), covers) {
			found = append(found, fmt.Sprintf("%s: no alternative accepts %v", path, old))
		}
	}
	return found
}

// narrowedKeywords compares what two schemas say of the value itself.
func narrowedKeywords(before, after schema) (found []string) {
	for _, keyword := range slices.Sorted(maps.Keys(after)) {
		was, is := before[keyword], after[keyword]
		narrowed := false
		switch keyword {
		case "type", "enum", "const", "format":
			dropped := func(value any) bool { return !slices.Contains(after.list(keyword), value) }
			narrowed = was == nil || slices.ContainsFunc(before.list(keyword), dropped)
		case "minimum", "minLength", "minItems", "minProperties":
			narrowed = was == nil || is.(float64) > was.(float64)
		case "maximum", "maxLength", "maxItems", "maxProperties":
			narrowed = was == nil || is.(float64) < was.(float64)
		case "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems":
			narrowed = is != false && is != was
		case "additionalProperties":
			narrowed = is == false && was != false
		case "pattern": // one that adds an alternative, as OLD|MORE, is surely wider
			narrowed = is != was && (was == nil || !strings.HasPrefix(is.(string), was.(string)+"|"))
		}
		if narrowed {
			found = append(found, fmt.Sprintf("%s was %v, and is %v", keyword, was, is))
		}
	}
	for _, keyword := range []string{"x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string", "nullable"} {
		if before[keyword] == true && after[keyword] != true {
			found = append(found, keyword+" is gone")
		}
	}
	return found
}

func TestSchemaBreaksAreFound(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ before, after, want string }{
		{`{properties: {a: {}}}`, `{properties: {a: {}, b: {}}}`, ``},
		{`{properties: {a: {}}}`, `{properties: {b: {}}}`, `x.a: gone`},
		{`{items: {properties: {a: {}}}}`, `{items: {properties: {}}}`, `x[].a: gone`},
		{`{additionalProperties: {type: string}}`, `{}`, `x: additionalProperties is gone`},
		{`{}`, `{additionalProperties: false}`, `x: additionalProperties was <nil>, and is false`},
		{`{}`, `{required: [a]}`, `x.a: now required`},
		{`{}`, `{required: [a, supplied], properties: {a: {default: 1}}}`, ``},
		{`{type: string}`, `{type: [string, number]}`, ``},
		{`{type: string}`, `{type: number}`, `x: type was string, and is number`},
		{`{enum: [a, b]}`, `{enum: [a, c]}`, `x: enum was [a b], and is [a c]`},
		{`{minimum: 1, maximum: 5}`, `{minimum: 0, maximum: 6}`, ``},
		{`{minimum: 1}`, `{minimum: 2}`, `x: minimum was 1, and is 2`},
		{`{}`, `{maxItems: 5}`, `x: maxItems was <nil>, and is 5`},
		{`{pattern: ^a$}`, `{pattern: ^a$|^b$}`, ``},
		{`{pattern: ^a$}`, `{pattern: ^b$}`, `x: pattern was ^a$, and is ^b$`},
		{`{anyOf: [{const: a}, {const: b}]}`, `{anyOf: [{const: b}]}`, `x: no alternative accepts map[const:a]`},
		{`{x-kubernetes-preserve-unknown-fields: true}`, `{}`, `x: x-kubernetes-preserve-unknown-fields is gone`},
		{`{maximum: 5}`, `{$ref: "#/definitions/d", definitions: {d: {maximum: 4}}}`, `x: maximum was 5, and is 4`},
	} {
		found := narrowings("x", parseSchema(t, tc.before), parseSchema(t, tc.after), schema{"supplied": 1})
		assert.Equal(t, tc.want, strings.Join(found, "\n"), "%s to %s", tc.before, tc.after)
	}
}
