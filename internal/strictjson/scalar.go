package strictjson

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

// wrappers let protojson read a lone value of each kind.
var wrappers = map[protoreflect.Kind]proto.Message{
	protoreflect.StringKind: &wrapperspb.StringValue{},
	protoreflect.BoolKind:   &wrapperspb.BoolValue{},
	protoreflect.Int64Kind:  &wrapperspb.Int64Value{},
	protoreflect.Uint32Kind: &wrapperspb.UInt32Value{},
}

var (
	// padding is a plus sign or leading zeros, which protojson refuses.
	padding = regexp.MustCompile(`^(?:\+|(-))?0*(\d)`)
	digits  = regexp.MustCompile(`^"?-?\d+"?$`)
)

func scalar(at field.Path, token json.Token, kind protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	if text, isText := token.(string); isText && kind.Kind() == protoreflect.StringKind {
		return protoreflect.ValueOfString(text), nil // most of a request is text, which is decoded already
	}
	if kind.Enum() != nil {
		number, err := enum(at, token, kind.Enum().Values())
		return protoreflect.ValueOfEnum(number), err
	}
	if wrappers[kind.Kind()] == nil {
		return protoreflect.Value{}, at.Errorf("a %s field cannot be given in JSON; use gRPC", kind.Kind())
	}
	wrapper := wrappers[kind.Kind()].ProtoReflect().New()
	err := unmarshalValue(at, token, wrapper.Interface())
	return wrapper.Get(wrapper.Descriptor().Fields().Get(0)), err
}

// unmarshalValue has protojson fill a well-known type. It first respells the text that the API accepts and protojson does not.
func unmarshalValue(at field.Path, token json.Token, into proto.Message) error {
	text, _ := token.(string)
	standard, want := token, "text, in double quotes"
	switch into.(type) {
	case *wrapperspb.BoolValue:
		want = "true or false"
		if i := spelling.Find(text, []string{"false", "true"}); i >= 0 {
			standard = i == 1
		}
	case *wrapperspb.Int64Value:
		return unmarshalInteger(at, token, into, math.MinInt64, math.MaxInt64)
	case *wrapperspb.UInt32Value:
		return unmarshalInteger(at, token, into, 0, math.MaxUint32)
	case *durationpb.Duration: // protojson knows no unit but seconds
		length, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
		if err != nil {
			return mistyped(at, token, `a time with its unit, such as "30s" or "500ms"`)
		}
		proto.Merge(into, durationpb.New(length))
		return nil
	}
	if !unmarshals(standard, into) {
		return mistyped(at, token, want)
	}
	return nil
}

func unmarshalInteger(at field.Path, token json.Token, into proto.Message, least, most int64) error {
	standard := token
	if text, isText := token.(string); isText {
		if text = strings.TrimSpace(text); strings.HasSuffix(text, ".000") {
			return at.Errorf("%s could be a fraction or thousands; write digits only", describe(token))
		}
		standard = padding.ReplaceAllString(text, "$1$2")
	}
	switch {
	case unmarshals(standard, into):
		return nil
	case digits.MatchString(describe(token)):
		return at.Errorf("%s is out of range; use %d to %d", describe(token), least, most)
	}
	return mistyped(at, token, "a whole number")
}

func unmarshals(token json.Token, into proto.Message) bool {
	if _, opens := token.(json.Delim); opens {
		return false
	}
	encoded, err := json.Marshal(token)
	return err == nil && protojson.Unmarshal(encoded, into) == nil
}

func enum(at field.Path, token json.Token, values protoreflect.EnumValueDescriptors) (protoreflect.EnumNumber, error) {
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
	}
	text, isText := token.(string)
	if isText && strings.TrimSpace(text) == "" {
		return 0, nil // how Go clients send an unset enum
	}
	if i := spelling.Find(text, names); i >= 0 {
		return values.Get(i).Number(), nil
	}
	var number wrapperspb.UInt32Value
	if unmarshalValue(at, token, &number) == nil {
		if value := values.ByNumber(protoreflect.EnumNumber(number.GetValue())); value != nil {
			return value.Number(), nil
		}
	}
	return 0, at.Errorf("%s is not a known value; %s", describe(token), spelling.Hint(text, names))
}

func mistyped(at field.Path, got json.Token, want string) error {
	return at.Errorf("got %s; it must be %s", describe(got), want)
}

func describe(token json.Token) string {
	switch value := token.(type) {
	case string:
		return spelling.Quote(value)
	case json.Number:
		return spelling.Clip(value.String())
	case bool:
		return strconv.FormatBool(value)
	case json.Delim:
		if value == '[' {
			return "a list"
		}
		return "an object"
	}
	return "null"
}
