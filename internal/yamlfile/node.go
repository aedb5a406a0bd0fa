package yamlfile

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/billet-project/billet/internal/spelling"
)

// IsNull reports whether a value is null or blank.
func IsNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// Fields yields each name and value of a mapping. Other nodes have none.
func Fields(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(name, value *yaml.Node) bool) {
		if node.Kind != yaml.MappingNode {
			return
		}
		for pair := range slices.Chunk(node.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// Find returns the value at a path such as spec.ports[0].name. If that is absent or null, it returns the nearest value around it.
func Find(node *yaml.Node, path string) (nearest *yaml.Node, found bool) {
	if path == "" {
		return node, true
	}
	for i, child := range node.Content {
		step := stepTo(node, i)
		rest, matches := strings.CutPrefix(strings.TrimPrefix(path, "."), strings.TrimPrefix(step, "."))
		wholeName := rest == "" || rest[0] == '.' || rest[0] == '['
		if len(step) > 1 && matches && wholeName && !IsNull(child) {
			return Find(child, rest)
		}
	}
	return node, false
}

// stepTo is what a path gains from a node to its child i, or "" if that child is a field's name.
func stepTo(node *yaml.Node, i int) string {
	switch {
	case node.Kind == yaml.SequenceNode:
		return "[" + strconv.Itoa(i) + "]"
	case i%2 == 1:
		return "." + node.Content[i-1].Value
	}
	return ""
}

// Describe names a value for a message.
func Describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "fields"
	case yaml.SequenceNode:
		return "a list"
	}
	return spelling.Quote(node.Value)
}
