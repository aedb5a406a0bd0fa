package gsa

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
	"github.com/billet-project/billet/internal/yamlfile"
)

const whole field.Path = ""

var (
	objectNames   = jsonNames(reflect.TypeFor[Object]())
	metadataNames = jsonNames(reflect.TypeFor[metav1.ObjectMeta]())
)

func jsonNames(of reflect.Type) (names []string) {
	for member := range of.Fields() {
		if name, _, _ := strings.Cut(member.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		} else {
			names = append(names, jsonNames(member.Type)...)
		}
	}
	return names
}

// Decode reads a resource, in JSON or YAML, that was posted to the namespace. Fill reads its spec.
func Decode(call *inflight.Call, body []byte, isYAML bool, namespace string) (*Object, error) {
	body, err := textfile.DecodeBody(body)
	if err != nil {
		return nil, notAResource(whole, err)
	}
	if isYAML {
		if body, err = yamlToJSON(call, body); err != nil {
			return nil, err
		}
	}
	top, err := members(whole, body, objectNames)
	if err != nil {
		return nil, err
	}
	var kind string
	if given := top["kind"]; given != nil && (json.Unmarshal(given, &kind) != nil || spelling.Find(kind, []string{Kind, ""}) < 0) {
		return nil, field.Path("kind").Errorf("is %s; it must be %s", spelling.Clip(string(given)), Kind)
	}
	object := &Object{TypeMeta: metav1.TypeMeta{APIVersion: GroupVersion, Kind: Kind}, Spec: top["spec"]}
	if err := decodeMetadata(call, top["metadata"], &object.Metadata); err != nil {
		return nil, err
	}
	if err := checkNamespace("metadata.namespace", object.Metadata.Namespace, namespace); err != nil {
		return nil, err
	}
	object.Metadata.Namespace, object.Metadata.CreationTimestamp = namespace, metav1.Now()
	return object, nil
}

func notAResource(at field.Path, cause error) error { return at.Errorf("not a %s: %v", Kind, cause) }

func checkNamespace(at field.Path, given, inURL string) error {
	if given != "" && request.Namespace(given) != request.Namespace(inURL) {
		return at.Errorf("is %s, but the URL names %s; make them agree", spelling.Quote(given), spelling.Quote(inURL))
	}
	return nil
}

func yamlToJSON(call *inflight.Call, text []byte) ([]byte, error) {
	// The parser builds the whole tree, and no value but the first can stand without one of these marks.
	const bytesPerMark = 256
	cost := bytesPerMark * count(text, ",:-?[{")
	// Aliases may fill the limit, and JSON's quotes and escapes add to that.
	if bytes.ContainsRune(text, '*') && bytes.ContainsRune(text, '&') {
		cost += 8 * request.MaxBytes
	}
	if err := call.Add(cost); err != nil {
		return nil, err
	}
	documents, err := yamlfile.ParseWithin(text, request.MaxBytes)
	switch {
	case err != nil:
		return nil, notAResource(whole, err)
	case len(documents) != 1:
		return nil, whole.Errorf("holds %d YAML documents; send one %s", len(documents), Kind)
	}
	converted, err := yamlfile.ToJSON(documents[0])
	if err != nil {
		return nil, whole.Errorf("%v", err)
	}
	return converted.Text, call.Add(len(converted.Text) - cost) // the tree is no longer needed
}

func count(text []byte, marks string) (n int) {
	for i := range len(marks) {
		n += bytes.Count(text, []byte{marks[i]})
	}
	return n
}

func decodeMetadata(call *inflight.Call, given json.RawMessage, into *metav1.ObjectMeta) error {
	const at field.Path = "metadata"
	const bytesPerMark = 128
	if given == nil {
		return nil
	}
	if err := call.Add(bytesPerMark * count(given, ",{")); err != nil {
		return err
	}
	fields, err := members(at, given, metadataNames)
	if err != nil {
		return err
	}
	respelled, err := json.Marshal(fields)
	if err == nil {
		var unknown []error
		unknown, err = kjson.UnmarshalStrict(respelled, into)
		err = errors.Join(append(unknown, err)...)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Type.Kind() == reflect.String {
		return at.Child(mismatch.Field).Errorf("has a %s where text belongs; put it in double quotes", mismatch.Value)
	} else if err != nil {
		return notAResource(at, err)
	}
	return nil
}

// members returns an object's values by their proper names, leaving out those that are null.
func members(at field.Path, object []byte, names []string) (map[string]json.RawMessage, error) {
	if !json.Valid(object) {
		return nil, notAResource(at, json.Unmarshal(object, new(struct{})))
	}
	tokens := json.NewDecoder(bytes.NewReader(object))
	if first, _ := tokens.Token(); first != nil && first != json.Delim('{') { // valid JSON has no error to give
		return nil, at.Errorf("is not an object; write its fields in { }")
	}
	values := map[string]json.RawMessage{}
	for tokens.More() {
		token, _ := tokens.Token()
		name, _ := token.(string)
		i := spelling.Find(name, names)
		if i < 0 {
			return nil, at.Errorf("unknown field %s; %s", spelling.Quote(name), spelling.Hint(name, names))
		}
		var value json.RawMessage
		if err := tokens.Decode(&value); err != nil {
			return nil, notAResource(at, err)
		}
		if string(value) == "null" {
			continue
		}
		if earlier, twice := values[names[i]]; twice && !bytes.Equal(earlier, value) {
			return nil, at.Child(names[i]).Errorf("given twice, with different values; keep one")
		}
		values[names[i]] = value
	}
	return values, nil
}
