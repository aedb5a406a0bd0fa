package yamlfile

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/billet-project/billet/internal/spelling"
)

// JSON is a document in the form that the strict decoders take. It can trace their errors back to the file.
type JSON struct {
	Text []byte

	document  *yaml.Node
	skipped   []string
	respelled []int64
}

// ToJSON gives values the meaning that kubectl does, but refuses a number with a leading zero.
// The values at the skipped paths, which match in any letter case, become null.
func ToJSON(document *yaml.Node, skipped ...string) (JSON, error) {
	w := writer{skipped: skipped, until: math.MaxInt64}
	err := w.write(place{node: document, line: document.Line})
	return JSON{Text: w.text, document: document, skipped: skipped, respelled: w.respelled}, err
}

// Respelled reports that the value which ends at an offset in Text is a number or boolean that the file spells differently, such as "no".
func (j JSON) Respelled(end int64) bool {
	_, found := slices.BinarySearch(j.respelled, end)
	return found
}

// Line returns the file's line for the last value that starts before an offset in Text.
func (j JSON) Line(offset int64) int { return j.placeAt(offset).line }

func (j JSON) placeAt(offset int64) place {
	w := writer{skipped: j.skipped, until: max(offset, 1)}
	_ = w.write(place{node: j.document, line: j.document.Line}) // ToJSON has written it once
	return w.last
}

// Explain turns an error from unmarshalling Text into an *Error, in the file's own terms.
func (j JSON) Explain(err error) error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return Errorf(j.document.Line, "%v", err)
	}
	at := j.placeAt(mismatch.Offset)
	if name := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]; !strings.Contains(strings.ToLower(at.path), strings.ToLower(name)) {
		// A type that unmarshals itself, such as a time, counts offsets from its own start.
		at.node, _ = Find(j.document, mismatch.Field)
		at.path, at.line = mismatch.Field, at.node.Line
	}
	if key, inMap := strings.CutPrefix(at.path, mismatch.Field+"."); inMap {
		at.path = mismatch.Field + "[" + key + "]"
	}
	return at.fail(mismatchOf(at.node, mismatch))
}

func mismatchOf(node *yaml.Node, mismatch *json.UnmarshalTypeError) string {
	found, written := "found "+Describe(node), spelling.Clip(node.Value)
	isNumber := strings.HasPrefix(mismatch.Value, "number")
	switch want := reflect.Zero(mismatch.Type); {
	case want.Kind() == reflect.String && node.Kind == yaml.ScalarNode:
		return "Kubernetes reads " + written + " as a number or a boolean, not text; write " + spelling.Quote(node.Value)
	case want.Kind() == reflect.String, mismatch.Type == reflect.TypeFor[[]byte]():
		return found + " where text belongs"
	case want.Kind() == reflect.Bool:
		return found + " where true or false belongs; write it with no quotes"
	case want.Kind() == reflect.Slice:
		return found + " where a list belongs; write [one, two]"
	case want.CanInt() && isNumber && strings.Contains(mismatch.Value, "."):
		return written + " has a decimal point; write a whole number, in digits alone"
	case want.CanInt() && isNumber:
		return written + " is too large; use a smaller number"
	case want.CanInt():
		return found + " where a whole number belongs; write digits alone, with no quotes"
	}
	return found + " where fields belong; write them as name: value, with a space after the colon"
}

// place is a value and where it stands. A field's line is that of its name.
type place struct {
	node *yaml.Node
	path string
	line int
}

func (p place) fail(problem string) error {
	if p.path != "" {
		problem = p.path + ": " + problem
	}
	return &Error{Line: p.line, Problem: problem}
}

func (p place) child(i int) place {
	child := place{p.node.Content[i], strings.TrimPrefix(p.path+spelling.Clip(stepTo(p.node, i)), "."), p.node.Content[i].Line}
	if p.node.Kind == yaml.MappingNode {
		child.line = p.node.Content[i-1].Line
	}
	return child
}

type writer struct {
	text      []byte
	skipped   []string
	respelled []int64
	// last is the last value that starts before the offset until.
	last  place
	until int64
}

func (w *writer) write(at place) error {
	if int64(len(w.text)) < w.until {
		w.last = at
	}
	switch {
	case slices.ContainsFunc(w.skipped, func(path string) bool { return strings.EqualFold(path, at.path) }):
		w.text = append(w.text, "null"...)
		return nil
	case at.node.Kind == yaml.MappingNode:
		return w.writeChildren(at, '{', '}')
	case at.node.Kind == yaml.SequenceNode:
		return w.writeChildren(at, '[', ']')
	}
	value, err := scalar(at.node)
	if err != nil {
		return at.fail(err.Error())
	}
	w.text = append(w.text, value...)
	if value[0] != '"' && string(value) != at.node.Value {
		w.respelled = append(w.respelled, int64(len(w.text)))
	}
	return nil
}

func (w *writer) writeChildren(at place, opening, closing byte) error {
	w.text = append(w.text, opening)
	for i, child := range at.node.Content {
		if at.node.Kind == yaml.MappingNode && i%2 == 0 {
			name, _ := json.Marshal(child.Value) // any string can be marshalled
			w.text = append(append(w.text, name...), ':')
			continue
		}
		if err := w.write(at.child(i)); err != nil {
			return err
		}
		if i < len(at.node.Content)-1 {
			w.text = append(w.text, ',')
		}
	}
	w.text = append(w.text, closing)
	return nil
}

func scalar(node *yaml.Node) ([]byte, error) {
	switch node.ShortTag() {
	case "!!str", "!!timestamp":
		// Asked for a boolean, the library takes YAML 1.1's words, such as "no", which kubectl reads so too.
		var truth bool
		if mayBeWord := node.Style == 0 && len(node.Value) <= len("yes"); mayBeWord && node.Decode(&truth) == nil {
			return json.Marshal(truth)
		}
		return json.Marshal(node.Value)
	case "!!int", "!!float":
		return number(node)
	}
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

func number(node *yaml.Node) ([]byte, error) {
	if digits := strings.TrimLeft(node.Value, "+-"); len(digits) > 1 && digits[0] == '0' && strings.Trim(digits, "0123456789_") == "" {
		return nil, errors.New("YAML can read " + spelling.Clip(node.Value) + " as octal; drop the leading zero, or put text in quotes")
	}
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	// 100.0 is whole. 1.000 may mean a thousand, so it stays as written, as does all that a float might round.
	float, isFloat := value.(float64)
	if isFloat && float == math.Trunc(float) && math.Abs(float) < 1<<53 && !strings.HasSuffix(node.Value, ".000") {
		return strconv.AppendInt(nil, int64(float), 10), nil
	}
	if json.Valid([]byte(node.Value)) {
		return []byte(node.Value), nil
	}
	if isFloat {
		return nil, errors.New(spelling.Clip(node.Value) + " is not a plain number; write it in digits, or put text in quotes")
	}
	return json.Marshal(value)
}
