// Package yamlfile is the one reader of the YAML and JSON files that people write. Every error has its line.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
)

// maxDepth also stops an alias that holds itself.
const maxDepth = 100

// Error is a mistake in a file.
type Error struct {
	Line int
	// Problem gives the cause and the cure.
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

// Errorf says what is wrong on a line.
func Errorf(line int, format string, args ...any) error {
	return &Error{Line: line, Problem: fmt.Sprintf(format, args...)}
}

// Parse returns the documents that are not empty. They hold no aliases, merges or repeated fields, and every field's name is a scalar.
func Parse(text []byte) ([]*yaml.Node, error) { return ParseWithin(text, textfile.MaxSize) }

// ParseWithin is Parse for text that may be mostBytes long, a whole number of MiB, with its aliases written out.
func ParseWithin(text []byte, mostBytes int) ([]*yaml.Node, error) {
	parse := parseYAML
	if json.Valid(text) {
		parse = parseJSON // the YAML parser lacks some of JSON's escapes, such as \/
	}
	documents, err := parse(text)
	if err != nil {
		return nil, err
	}
	aliases := expander{most: mostBytes}
	for _, document := range documents {
		if err := aliases.expand(document, 0); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(documents, IsNull), nil
}

func parseYAML(text []byte) (documents []*yaml.Node, err error) {
	// The parser would take the mark for part of a name.
	if line := lineMatching(text, `(?:^|[\r\n])\x{feff}`); line > 0 {
		return nil, Errorf(line, "a stray byte-order mark, as joining files leaves; remove it, or save the files as UTF-8 with no mark")
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxError(text, err)
		}
		documents = append(documents, document.Content[0])
	}
}

// slips are what typing and pasting leave in a file. The parser notices them late, and does not name them.
var slips = []struct{ pattern, cure string }{
	{"(?m)^```", "a Markdown fence; remove it"},
	{`(?m)^[^#\n]*\x{a0}`, "a no-break space; type a plain one"},
	{`(?m)^[ \t]*(//|/\*)`, "a comment that JSON and YAML lack; remove it"},
	{`(?m)^ *\t+ *[\w-]`, "a tab; indent with spaces, not tabs"},
	{`\\/`, `\/, which only a file of valid JSON may have; write / alone, or mend what makes this file invalid as JSON`},
	{`[:\[,-]\s*\*`, "a *, which starts an alias; if it is text, put * in quotes"},
}

func syntaxError(text []byte, err error) error {
	cause, line := err.Error(), 1
	if match := regexp.MustCompile(`^yaml: (?:line (\d+): )?`).FindStringSubmatch(cause); match != nil {
		reported, _ := strconv.Atoi(match[1]) // the parser does not always give a line
		cause, line = cause[len(match[0]):], max(reported, line)
	}
	for _, slip := range slips {
		if at := lineMatching(text, slip.pattern); at > 0 {
			return Errorf(line, "not YAML or JSON: %s; line %d has %s", cause, at, slip.cure)
		}
	}
	return Errorf(line, "not YAML or JSON: %s; check the indentation, quotes and brackets around there", cause)
}

// lineMatching returns the line on which the first match ends, or 0.
func lineMatching(text []byte, pattern string) int {
	at := regexp.MustCompile(pattern).FindIndex(text)
	if at == nil {
		return 0
	}
	return 1 + bytes.Count(text[:at[1]], []byte("\n"))
}

// parseJSON gives valid JSON the form of a YAML document.
func parseJSON(text []byte) ([]*yaml.Node, error) {
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	file := &yaml.Node{}
	open, line := []*yaml.Node{file}, 1
	for {
		from := tokens.InputOffset()
		token, err := tokens.Token()
		if errors.Is(err, io.EOF) {
			return file.Content, nil
		} else if err != nil {
			return nil, Errorf(line, "not JSON: %v", err)
		}
		line += bytes.Count(text[from:tokens.InputOffset()], []byte("\n"))
		parent, node := open[len(open)-1], &yaml.Node{Line: line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Kind, node.Value = yaml.ScalarNode, "null"
		default:
			node.Kind, node.Value = yaml.ScalarNode, fmt.Sprint(token)
			if _, quoted := token.(string); quoted {
				node.Style = yaml.DoubleQuotedStyle
			}
		}
		parent.Content = append(parent.Content, node)
	}
}

// expander replaces aliases and merges with what they stand for, which it shares and does not copy.
type expander struct {
	// size is about how long the file would be with its aliases written out.
	size, most int
}

func (e *expander) expand(node *yaml.Node, depth int) error {
	if line := node.Line; node.Kind == yaml.AliasNode {
		*node = *node.Alias
		node.Line = line
	}
	if e.size += len(node.Value) + 1; e.size > e.most {
		return Errorf(node.Line, "with its aliases written out, the file is over %d MiB; use fewer", e.most>>20)
	}
	if depth > maxDepth {
		return Errorf(node.Line, "lists, fields or merges are nested more than %d deep, or hold themselves; write them out", maxDepth)
	}
	for _, child := range node.Content {
		if err := e.expand(child, depth+1); err != nil {
			return err
		}
	}
	if node.Kind == yaml.MappingNode {
		return mergeFields(node)
	}
	return nil
}

// mergeFields checks a mapping's own fields, and adds those that "<<" brings and it lacks.
func mergeFields(mapping *yaml.Node) error {
	var fields, sources []*yaml.Node
	lines := map[string]int{}
	for name, value := range Fields(mapping) {
		switch merge := name.Tag == "!!merge"; {
		case name.Kind != yaml.ScalarNode:
			return Errorf(name.Line, "a field's name must be text; if this is a template, render it first")
		case merge && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case merge:
			sources = append(sources, value)
		case lines[name.Value] > 0:
			return Errorf(name.Line, "%s is given twice, first on line %d; keep one, or put a dash or --- between two objects",
				spelling.Clip(name.Value), lines[name.Value])
		default:
			fields, lines[name.Value] = append(fields, name, value), name.Line
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode && !IsNull(source) {
			return Errorf(source.Line, "<< cannot merge %s; give it fields", Describe(source))
		}
		for name, value := range Fields(source) {
			if lines[name.Value] == 0 {
				fields, lines[name.Value] = append(fields, name, value), name.Line
			}
		}
	}
	mapping.Content = fields
	return nil
}
