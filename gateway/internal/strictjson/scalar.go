package strictjson

import (
	"encoding/json"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/gateway/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

// decimal bounds the digits and the exponent, so that exact arithmetic stays cheap.
var decimal = regexp.MustCompile(`^[+-]?\d{1,30}(\.\d{1,30})?([eE][+-]?\d{1,2})?$`)

func scalar(at field.Path, token json.Token, kind protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	switch kind.Kind() {
	case protoreflect.StringKind:
		if text, ok := token.(string); ok {
			return protoreflect.ValueOfString(text), nil
		}
		return protoreflect.Value{}, mistyped(at, token, "text, in double quotes")
	case protoreflect.BoolKind:
		truth, err := boolean(at, token)
		return protoreflect.ValueOfBool(truth), err
	case protoreflect.EnumKind:
		number, err := enum(at, token, kind.Enum().Values())
		return protoreflect.ValueOfEnum(number), err
	case protoreflect.Int64Kind:
		n, err := integer(at, token, math.MinInt64, math.MaxInt64)
		return protoreflect.ValueOfInt64(n), err
	case protoreflect.Uint32Kind:
		n, err := integer(at, token, 0, math.MaxUint32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	}
	return protoreflect.Value{}, at.Errorf("a %s field cannot be given in JSON; use gRPC", kind.Kind())
}

func boolean(at field.Path, token json.Token) (bool, error) {
	switch value := token.(type) {
	case bool:
		return value, nil
	case string:
		if i := spelling.Find(value, []string{"false", "true"}); i >= 0 {
			return i == 1, nil
		}
	}
	return false, mistyped(at, token, "true or false")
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
	if n, err := integer(at, token, 0, math.MaxInt32); err == nil && values.ByNumber(protoreflect.EnumNumber(n)) != nil {
		return protoreflect.EnumNumber(n), nil
	}
	return 0, at.Errorf("%s is not a known value; %s", describe(token), spelling.Hint(text, names))
}

func integer(at field.Path, token json.Token, least, most int64) (int64, error) {
	var text string
	switch value := token.(type) {
	case json.Number:
		text = value.String()
	case string:
		text = strings.TrimSpace(value)
		if _, fraction, _ := strings.Cut(text, "."); fraction == "000" {
			return 0, at.Errorf("%s could be a fraction or thousands; write digits only", describe(token))
		}
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		exact := new(big.Rat)
		if !decimal.MatchString(text) {
			return 0, mistyped(at, token, "a whole number")
		} else if _, ok := exact.SetString(text); !ok || !exact.IsInt() {
			return 0, mistyped(at, token, "a whole number")
		}
		if exact.Num().IsInt64() {
			n, err = exact.Num().Int64(), nil
		}
	}
	if err != nil || n < least || n > most {
		return 0, at.Errorf("%s is out of range; use %d to %d", describe(token), least, most)
	}
	return n, nil
}

func duration(at field.Path, token json.Token) (protoreflect.Value, error) {
	text, _ := token.(string)
	length, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil {
		return protoreflect.Value{}, mistyped(at, token, `a time with its unit, such as "30s" or "500ms"`)
	}
	return protoreflect.ValueOfMessage(durationpb.New(length).ProtoReflect()), nil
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
