package inflight

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/strictjson"
)

// What decoding takes, beyond the text itself. An item can be two bytes on the wire.
const (
	messageBytes = 96
	scalarBytes  = 32
	entryBytes   = 48
	mapBytes     = 192
	// maxDecoded is more than any valid request takes, and little enough for one caller's share.
	maxDecoded = 24 << 20
)

// itemBytes is the memory that one more item adds to a list or map, which then has count of them.
func itemBytes(of protoreflect.FieldDescriptor, count int) int {
	switch {
	case of.Message() == nil:
		return scalarBytes
	case !of.IsMap():
		return messageBytes
	}
	bytes := entryBytes
	if count == 1 {
		bytes += mapBytes
	}
	if of.MapValue().Message() != nil {
		bytes += messageBytes
	}
	return bytes
}

// Add counts memory that decoding the message is about to take or, if negative, has given back.
func (c *Call) Add(bytes int) error {
	if c.decoded += bytes; c.decoded > maxDecoded {
		return whole.Errorf("has too many values: decoding them would pass the limit of %d MiB; send fewer", maxDecoded>>20)
	}
	return c.hold(copies*c.message + c.decoded)
}

// Item counts an item that a JSON decoder is about to read.
func (c *Call) Item(at field.Path, of protoreflect.FieldDescriptor, count int) error {
	if most, over := request.OverLimit(of, count); over {
		return at.Errorf("has more items than the limit of %d; send fewer", most)
	}
	return c.Add(itemBytes(of, count))
}

// Decoded gives back what only reading and decoding needed.
func (c *Call) Decoded() {
	_ = c.hold(c.message + c.decoded) // if a smaller pool has no room, the call stays where it is
}

// DecodeJSON decodes the message that was just read.
func (c *Call) DecodeJSON(data []byte, into proto.Message) error {
	defer c.Decoded()
	return strictjson.Options{BeforeItem: c.Item}.Decode(data, "", into)
}

// DecodeAgonesJSON is DecodeJSON for the Agones request, which it puts into the billet.v1 request that it stands for.
func (c *Call) DecodeAgonesJSON(data []byte, into *billetv1.AllocateRequest) error {
	defer c.Decoded()
	return strictjson.Options{BeforeItem: c.Item}.DecodeAllocation(data, "", into)
}

// DecodeProto decodes the message that was just read, if counting its items on the wire shows that it may.
func (c *Call) DecodeProto(data []byte, into proto.Message) error {
	defer c.Decoded()
	bytes, mistake := measure(data, into.ProtoReflect().Descriptor())
	if mistake != nil {
		return mistake
	}
	if err := c.Add(bytes); err != nil {
		return err
	}
	if err := proto.Unmarshal(data, into); err != nil {
		return malformed(err)
	}
	return nil
}

// measure returns the memory that a message's lists and maps would take. It allocates nothing unless it finds a mistake.
// Only the message's type bounds the nesting, so that must not be recursive.
func measure(data []byte, message protoreflect.MessageDescriptor) (bytes int, mistake *field.Error) {
	// Encoders write a field's items together. Items that are scattered meet maxDecoded, and then validation.
	var current protoreflect.FieldDescriptor
	var count int
	for fields := message.Fields(); len(data) > 0; {
		number, value, size, err := nextField(data)
		if err != nil {
			return 0, malformed(err)
		}
		data = data[size:]
		if current == nil || current.Number() != number {
			if mistake = checkCount(current, count); mistake != nil {
				return 0, mistake
			}
			if current, count = fields.ByNumber(number), 0; current == nil {
				continue
			}
		}
		if count++; current.Cardinality() == protoreflect.Repeated {
			bytes += itemBytes(current, count)
		}
		if len(value) > 0 && current.Message() != nil {
			inner, mistake := measure(value, current.Message())
			if mistake != nil {
				return 0, within(current, count-1, mistake)
			}
			bytes += inner
		}
	}
	return bytes, checkCount(current, count)
}

// nextField returns the first field's number, its content if it has a length, and its size.
func nextField(data []byte) (number protowire.Number, value []byte, size int, err error) {
	number, kind, tagSize := protowire.ConsumeTag(data)
	switch {
	case tagSize < 0:
		return 0, nil, 0, protowire.ParseError(tagSize)
	case kind == protowire.StartGroupType: // skipping nested groups would take a deep stack
		return 0, nil, 0, errors.New("it has a group, which proto3 lacks")
	case kind == protowire.BytesType:
		value, size = protowire.ConsumeBytes(data[tagSize:])
	default:
		size = protowire.ConsumeFieldValue(number, kind, data[tagSize:])
	}
	return number, value, tagSize + size, protowire.ParseError(size)
}

func checkCount(of protoreflect.FieldDescriptor, count int) *field.Error {
	if most, over := request.OverLimit(of, count); over {
		return field.New(field.Path(of.JSONName()), "has %d items; the limit is %d", count, most)
	}
	return nil
}

// within puts a mistake's path under the field in which it was found.
func within(parent protoreflect.FieldDescriptor, index int, mistake *field.Error) *field.Error {
	at := field.Path(parent.JSONName())
	if parent.IsList() {
		at = at.Index(index)
	}
	if mistake.Path != "" {
		at = at.Child(string(mistake.Path))
	}
	mistake.Path = at
	return mistake
}

func malformed(cause error) *field.Error {
	return field.New("", "is not valid protobuf: %v; check the method's request type, and that text is UTF-8", cause)
}
