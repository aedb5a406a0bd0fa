// Package strictjson reads JSON into a protobuf message, and never guesses.
// It matches names as people type them, and leaves values to protojson. An unknown, repeated or mistyped field is an error that names it.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
)

// Alias makes Name, in the object at At, fill a field of some other name or message.
type Alias struct {
	At    field.Path
	Name  string
	Into  proto.Message
	Field protoreflect.Name
}

// Decode fills message from data, which stands at root in the request. No data is an empty message.
// Every error is a *field.Error. The message type must not be recursive, as only its shape bounds the nesting.
func Decode(data []byte, root field.Path, message proto.Message, aliases ...Alias) error {
	data, err := textfile.DecodeBody(data)
	if err != nil {
		return root.Errorf("%v", err)
	}
	if bare := bytes.TrimSpace(data); len(bare) == 0 || string(bare) == "null" {
		return nil
	}
	d := decoder{data: data, tokens: json.NewDecoder(bytes.NewReader(data)), aliases: aliases}
	d.tokens.UseNumber()
	err = d.whole(root, message.ProtoReflect())
	if mistake, ok := errors.AsType[*field.Error](err); ok {
		mistake.Offset = d.tokens.InputOffset()
	}
	return err
}

type decoder struct {
	data    []byte
	tokens  *json.Decoder
	aliases []Alias
}

// slot is where a JSON member's value goes.
type slot struct {
	message protoreflect.Message
	field   protoreflect.FieldDescriptor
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
	names, slots := d.slots(at, message)
	var seen []slot
	return d.members(at, first, func(name string, first json.Token) error {
		i := spelling.Find(name, names)
		if i < 0 {
			if _, selector := message.Interface().(*allocation.GameServerSelector); selector && spelling.Fold(name) == "players" {
				return d.removedPlayers(at.Child("players"), first)
			}
			return at.Errorf("unknown field %s; %s", spelling.Quote(name), spelling.Hint(name, names))
		}
		if slices.Contains(seen, slots[i]) {
			return at.Child(names[i]).Errorf("given twice; keep one")
		}
		seen = append(seen, slots[i])
		return d.fill(at.Child(names[i]), first, slots[i])
	})
}

func (d *decoder) slots(at field.Path, message protoreflect.Message) ([]string, []slot) {
	fields := message.Descriptor().Fields()
	names, slots := make([]string, 0, fields.Len()), make([]slot, 0, fields.Len())
	for _, alias := range d.aliases {
		if alias.At == at {
			into := alias.Into.ProtoReflect()
			names, slots = append(names, alias.Name), append(slots, slot{into, into.Descriptor().Fields().ByName(alias.Field)})
		}
	}
	for i := range fields.Len() {
		names, slots = append(names, fields.Get(i).JSONName()), append(slots, slot{message, fields.Get(i)})
	}
	return names, slots
}

// removedPlayers accepts the player selector that older generated clients still send, so long as it asks for nothing.
func (d *decoder) removedPlayers(at field.Path, first json.Token) error {
	if first == nil {
		return nil
	}
	return d.members(at, first, func(_ string, bound json.Token) error {
		var count wrapperspb.Int64Value
		if bound != nil && (unmarshalValue(at, bound, &count) != nil || count.GetValue() != 0) {
			return at.Errorf("player tracking was removed; select on a counter or a list instead")
		}
		return nil
	})
}

func (d *decoder) fill(at field.Path, first json.Token, into slot) error {
	switch {
	case first == nil:
		return nil
	case into.field.IsMap():
		return d.entries(at, first, into.field.MapValue(), into.message.Mutable(into.field).Map())
	case into.field.IsList():
		return d.items(at, first, into.field, into.message.Mutable(into.field).List())
	}
	value, err := d.value(at, first, into.field, into.message.NewField(into.field))
	if err == nil {
		into.message.Set(into.field, value)
	}
	return err
}

func (d *decoder) entries(at field.Path, first json.Token, kind protoreflect.FieldDescriptor, into protoreflect.Map) error {
	return d.members(at, first, func(name string, first json.Token) error {
		key := protoreflect.ValueOfString(name).MapKey()
		if into.Has(key) {
			return at.Key(name).Errorf("given twice; keep one")
		}
		value, err := d.value(at.Key(name), first, kind, into.NewValue())
		if err == nil {
			into.Set(key, value)
		}
		return err
	})
}

func (d *decoder) items(at field.Path, first json.Token, kind protoreflect.FieldDescriptor, into protoreflect.List) error {
	// No list may be nearly this long, and a body of empty objects would otherwise cost many times its size.
	const most = 10_000
	if first != json.Delim('[') {
		return mistyped(at, first, "a list, in [ ]")
	}
	for {
		token, err := d.next(at)
		if err != nil || token == json.Delim(']') {
			return err
		}
		if into.Len() == most {
			return at.Errorf("has over %d items; send fewer", most)
		}
		value, err := d.value(at.Index(into.Len()), token, kind, into.NewElement())
		if err != nil {
			return err
		}
		into.Append(value)
	}
}

// value reads one value. When that is a message, it fills blank.
func (d *decoder) value(
	at field.Path, first json.Token, kind protoreflect.FieldDescriptor, blank protoreflect.Value,
) (protoreflect.Value, error) {
	switch {
	case kind.Message() == nil:
		return scalar(at, first, kind)
	case kind.Message().FullName().Parent() == "google.protobuf":
		return blank, unmarshalValue(at, first, blank.Message().Interface())
	}
	return blank, d.message(at, first, blank.Message())
}
