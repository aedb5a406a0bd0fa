// Package strictjson reads JSON into a request, and never guesses. It accepts any spelling of a name or a value that has one meaning.
// An unknown, contradictory or mistyped field is an error that names it.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
)

// Options adjust decoding to where the JSON comes from.
type Options struct {
	// BeforeItem may refuse the item that would give a list or map count of them. Its error is returned as it is.
	BeforeItem func(at field.Path, of protoreflect.FieldDescriptor, count int) error
	// Respelled reports that the number or boolean which ends at an offset may not be what its author wrote, as when YAML's 2.0 has
	// become 2. It then cannot stand for text. Unset, all are as written.
	Respelled func(end int64) bool
}

// Decode is Options.Decode with no options.
func Decode(data []byte, root field.Path, message proto.Message) error {
	return Options{}.Decode(data, root, message)
}

// Decode fills message from data, which stands at root in the request. No data is an empty message.
// Its own errors are each a *field.Error. The message type must not be recursive, as only its shape bounds the nesting.
func (o Options) Decode(data []byte, root field.Path, message proto.Message) error {
	request, _ := message.(*billetv1.AllocateRequest)
	return o.decode(data, root, message, request)
}

// DecodeAllocation fills a request from the JSON of its allocation alone, which is what the Agones routes take.
func (o Options) DecodeAllocation(data []byte, root field.Path, request *billetv1.AllocateRequest) error {
	request.Allocation = &allocation.AllocationRequest{}
	return o.decode(data, root, request.GetAllocation(), request)
}

// decode is given the request that message is, or is part of, if there is one.
func (o Options) decode(data []byte, root field.Path, message proto.Message, request *billetv1.AllocateRequest) error {
	data, err := textfile.DecodeBody(data)
	if err != nil {
		return root.Errorf("%v", err)
	}
	if bare := bytes.TrimSpace(data); len(bare) == 0 || string(bare) == "null" {
		return nil
	}
	d := decoder{Options: o, data: data, tokens: json.NewDecoder(bytes.NewReader(data))}
	d.tokens.UseNumber()
	err = d.whole(root, message.ProtoReflect())
	if mistake, ok := errors.AsType[*field.Error](err); ok {
		mistake.Offset = d.tokens.InputOffset()
	}
	if err != nil || len(d.inPolicySelector.GetPolicyExpressions()) == 0 {
		return err
	}
	if request == nil {
		return root.Errorf("this message cannot hold a policy selector's matchExpressions; use matchLabels")
	}
	addPolicyExpressions(request, d.inPolicySelector.GetPolicyExpressions())
	return nil
}

func addPolicyExpressions(request *billetv1.AllocateRequest, more []*allocation.LabelMatchExpressions) {
	same := func(a, b *allocation.LabelMatchExpressions) bool { return proto.Equal(a, b) }
	// Without multiClusterSetting.enabled, they are ignored with the rest of the policy selector.
	if request.GetAllocation().GetMultiClusterSetting().GetEnabled() && !slices.EqualFunc(request.GetPolicyExpressions(), more, same) {
		request.PolicyExpressions = append(request.PolicyExpressions, more...)
	}
}

type decoder struct {
	Options
	data   []byte
	tokens *json.Decoder
	// inPolicySelector holds the expressions that were given in the policy selector, and nothing else.
	inPolicySelector *billetv1.AllocateRequest
}

func (d *decoder) whole(root field.Path, message protoreflect.Message) error {
	first, err := d.next(root)
	if err != nil {
		return err
	}
	if err := d.message(root, first, message); err != nil {
		return err
	}
	if _, err := d.tokens.Token(); !errors.Is(err, io.EOF) {
		return root.Errorf("more text follows the JSON object, on line %d; send one object", d.line())
	}
	return nil
}

func (d *decoder) next(at field.Path) (json.Token, error) {
	token, err := d.tokens.Token()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, at.Errorf("the JSON ends early; check its quotes and brackets")
	case err != nil:
		return nil, at.Errorf("not JSON, on line %d: %v", d.line(), err)
	}
	return token, nil
}

func (d *decoder) line() int {
	return 1 + bytes.Count(d.data[:d.tokens.InputOffset()], []byte("\n"))
}

// members calls each with every member's name and the first token of its value.
func (d *decoder) members(at field.Path, first json.Token, each func(name string, first json.Token) error) error {
	if first != json.Delim('{') {
		return mistyped(at, first, "an object, in { }")
	}
	for {
		token, err := d.next(at)
		name, more := token.(string)
		if err != nil || !more {
			return err
		}
		if token, err = d.next(at); err != nil {
			return err
		}
		if err := each(name, token); err != nil {
			return err
		}
	}
}

func (d *decoder) message(at field.Path, first json.Token, message protoreflect.Message) error {
	known := membersOf(message.Descriptor())
	var given []int // of known
	return d.members(at, first, func(name string, first json.Token) error {
		i := spelling.Find(name, known.names)
		if i < 0 {
			if _, selector := message.Interface().(*allocation.GameServerSelector); selector && spelling.Fold(name) == "players" {
				return d.removedPlayers(at.Child("players"), first)
			}
			if inner := message.Descriptor().Fields().ByName("allocation"); inner != nil &&
				spelling.Find(name, membersOf(inner.Message()).names) >= 0 {
				return at.Errorf(`unknown field %s; put it inside "allocation"`, spelling.Quote(name))
			}
			return at.Errorf("unknown field %s; %s", spelling.Quote(name), spelling.Hint(name, known.names))
		}
		at, into, of := at.Child(known.names[i]), message, known.fields[i]
		if of == policyExpressions && message.Descriptor() != of.ContainingMessage() {
			if d.inPolicySelector == nil {
				d.inPolicySelector = &billetv1.AllocateRequest{}
			}
			into = d.inPolicySelector.ProtoReflect()
		}
		value, err := d.fieldValue(at, first, of, into.NewField(of))
		if err != nil || !value.IsValid() {
			return err
		}
		earlier := slices.IndexFunc(given, func(j int) bool { return known.fields[j] == of })
		switch {
		case earlier < 0 && !into.Has(of):
			into.Set(of, value)
			given = append(given, i)
		case into.Get(of).Equal(value):
		case earlier < 0 || given[earlier] == i:
			return givenTwice(at)
		default:
			return at.Errorf("is another name for %s, which is given with a different value; keep one", known.names[given[earlier]])
		}
		return nil
	})
}

func givenTwice(at field.Path) error {
	return at.Errorf("given twice, with different values; keep one")
}

// removedPlayers accepts the player selector that older generated clients still send, so long as it asks for nothing.
func (d *decoder) removedPlayers(at field.Path, first json.Token) error {
	if first == nil {
		return nil
	}
	return d.members(at, first, func(_ string, bound json.Token) error {
		if _, err := integer(at, bound, 0, 0); bound != nil && err != nil {
			return at.Errorf("player tracking was removed; select on a counter or a list instead")
		}
		return nil
	})
}

// fieldValue reads a field into blank. It returns no value for the ways in which clients write an unset field.
func (d *decoder) fieldValue(
	at field.Path, first json.Token, of protoreflect.FieldDescriptor, blank protoreflect.Value,
) (value protoreflect.Value, err error) {
	switch {
	case first == nil, first == "" && isDuration(of):
	case first == json.Delim('[') && !of.IsList() && of.Message() != nil && !isWellKnown(of) && !d.tokens.More():
		// PHP and Lua write an empty object as an empty list.
		if _, err = d.next(at); !of.IsMap() {
			value = blank
		}
	case of.IsMap():
		if err = d.entries(at, first, of, blank.Map()); blank.Map().Len() > 0 {
			value = blank
		}
	case of.IsList():
		if err = d.items(at, first, of, blank.List()); blank.List().Len() > 0 {
			value = blank
		}
	default:
		return d.value(at, first, of, blank)
	}
	return value, err
}

// nullIsAbsent are the maps in which null can only mean no entry. JavaScript writes a failed measurement, NaN or Infinity, as null.
// For a label or a selector's counter, it could also ask for something.
var nullIsAbsent = map[protoreflect.FullName]bool{
	"billet.v1.Player.latency_ms": true, "allocation.AllocationRequest.counters": true, "allocation.AllocationRequest.lists": true,
}

func (d *decoder) entries(at field.Path, first json.Token, of protoreflect.FieldDescriptor, into protoreflect.Map) error {
	return d.members(at, first, func(name string, first json.Token) error {
		if first == nil && nullIsAbsent[of.FullName()] {
			return nil
		}
		if err := d.beforeItem(at, of, into.Len()+1); err != nil {
			return err
		}
		key := protoreflect.ValueOfString(name).MapKey()
		value, err := d.value(at.Key(name), first, of.MapValue(), into.NewValue())
		if err != nil {
			return err
		}
		if into.Has(key) && !into.Get(key).Equal(value) {
			return givenTwice(at.Key(name))
		}
		into.Set(key, value)
		return nil
	})
}

func (d *decoder) items(at field.Path, first json.Token, of protoreflect.FieldDescriptor, into protoreflect.List) error {
	add := func(first json.Token) error {
		if err := d.beforeItem(at, of, into.Len()+1); err != nil {
			return err
		}
		value, err := d.value(at.Index(into.Len()), first, of, into.NewElement())
		if err == nil {
			into.Append(value)
		}
		return err
	}
	if d.isLoneItem(first, of) {
		return add(first)
	} else if first != json.Delim('[') {
		return mistyped(at, first, "a list, in [ ]")
	}
	for {
		token, err := d.next(at)
		if err != nil || token == json.Delim(']') {
			return err
		}
		if err := add(token); err != nil {
			return err
		}
	}
}

// isLoneItem reports a value that can only be a list of one. An empty one could be a list of none, and text could be several, joined.
func (d *decoder) isLoneItem(first json.Token, of protoreflect.FieldDescriptor) bool {
	if of.Message() != nil {
		return first == json.Delim('{') && d.tokens.More()
	}
	text, _ := textOf(first)
	return text != "" && !strings.ContainsAny(text, ",;|[ \t\r\n")
}

func (d *decoder) beforeItem(at field.Path, of protoreflect.FieldDescriptor, count int) error {
	// No list may be nearly this long, and a body of empty objects would otherwise cost many times its size.
	const most = 10_000
	if count > most {
		return at.Errorf("has over %d items; send fewer", most)
	}
	if d.BeforeItem == nil {
		return nil
	}
	return d.BeforeItem(at, of, count)
}

// value reads one value. When that is a message, it fills blank.
func (d *decoder) value(
	at field.Path, first json.Token, of protoreflect.FieldDescriptor, blank protoreflect.Value,
) (protoreflect.Value, error) {
	switch {
	case of.Message() == nil:
		return d.scalar(at, first, of)
	case !isWellKnown(of), first == json.Delim('{') && (isDuration(of) || d.tokens.More()):
		// Generic encoders write a wrapper or a duration as the message that it is. An empty wrapper could be zero or unset.
		return blank, d.message(at, first, blank.Message())
	case isDuration(of):
		return duration(at, first)
	}
	wrapped := of.Message().Fields().Get(0)
	value, err := d.scalar(at, first, wrapped)
	if err == nil {
		blank.Message().Set(wrapped, value)
	}
	return blank, err
}

func isWellKnown(of protoreflect.FieldDescriptor) bool {
	return of.Message().FullName().Parent() == "google.protobuf"
}

func isDuration(of protoreflect.FieldDescriptor) bool {
	return of.Message() != nil && of.Message().FullName() == "google.protobuf.Duration"
}
