package migrate

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Note is a value that was not carried over as it stood. It names the value, and never holds it.
type Note struct{ Value, Why string }

// converter moves values from Agones's tree to Billet's. Whatever is left in the first at the end gets a note, so none is lost unsaid.
type converter struct {
	from, to Values
	notes    []Note
	mistakes []error
}

func (c *converter) note(path, format string, args ...any) {
	c.notes = append(c.notes, Note{path, fmt.Sprintf(format, args...)})
}

// take removes a value and returns it as its kind, or nil if it is unset or unusable.
func (c *converter) take(path string, as kind) any {
	names := strings.Split(path, ".")
	value, found, _ := unstructured.NestedFieldNoCopy(c.from, names...) // a parent of the wrong type stays, and gets a note
	if !found {
		return nil
	}
	unstructured.RemoveNestedField(c.from, names...)
	if value == nil || value == "" {
		return nil
	}
	if holdsKey(value) {
		c.note(path, "holds a private key, which is never printed; put it in a Secret, and set the rest by hand")
		return nil
	}
	converted, err := as(value)
	if err != nil {
		c.mistakes = append(c.mistakes, fmt.Errorf("%s: %w", path, err))
		return nil
	}
	return converted
}

// takeOr is take with Agones's default.
func takeOr[T any](c *converter, path string, as kind, unset T) T {
	if value, ok := c.take(path, as).(T); ok {
		return value
	}
	return unset
}

// set passes over nil, and over an empty mapping, which Helm would merge to no effect.
func (c *converter) set(path string, value any) {
	if mapping, is := value.(Values); value == nil || is && len(mapping) == 0 {
		return
	}
	at, names := c.to, strings.Split(path, ".")
	for _, name := range names[:len(names)-1] {
		if at[name] == nil {
			at[name] = Values{}
		}
		at = at[name].(Values)
	}
	at[names[len(names)-1]] = value
}

func (c *converter) move(from, to string, as kind) { c.set(to, c.take(from, as)) }

// add appends to a list, once.
func (c *converter) add(path string, item any) {
	found, _, _ := unstructured.NestedFieldNoCopy(c.to, strings.Split(path, ".")...)
	if list, _ := found.([]any); item != nil && !slices.Contains(list, item) {
		c.set(path, append(list, item))
	}
}

// flag moves a value into a component's arguments.
func (c *converter) flag(from, component, name string, as kind) {
	if value := c.take(from, as); value != nil {
		c.add(component+".extraArgs", fmt.Sprintf("--%s=%v", name, value))
	}
}

// noteRest notes all that was not taken, at the shortest path that has a reason.
func (c *converter) noteRest(path string, value any) {
	if path != "" && isBlank(value) {
		return
	}
	mapping, nested := value.(Values)
	if why := reasonFor(path); why != "" || !nested {
		if why == "" {
			why = "has no known counterpart; if Agones's chart reads it, look for one in Billet's values.yaml"
		}
		c.note(path, "%s", why)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		shown := name
		if holdsKey(name) {
			shown = "(a private key)"
		}
		c.noteRest(strings.TrimPrefix(path+"."+shown, "."), mapping[name])
	}
}

// isBlank reports a value that sets nothing.
func isBlank(value any) bool {
	switch value := value.(type) {
	case Values:
		for _, inner := range value {
			if !isBlank(inner) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	}
	return value == nil || value == ""
}

// holdsKey finds a private key in PEM, plain or in base64.
func holdsKey(value any) bool {
	switch value := value.(type) {
	case Values:
		for name, inner := range value {
			if holdsKey(name) || holdsKey(inner) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, holdsKey)
	case string:
		decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(value)) // as much as is base64
		return strings.Contains(value+string(decoded), "PRIVATE KEY")
	}
	return false
}
