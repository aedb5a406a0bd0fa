package strictjson

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

var (
	// padding is a plus sign or leading zeros, which protojson refuses.
	padding = regexp.MustCompile(`^(?:\+|(-))?0*(\d)`)
	digits  = regexp.MustCompile(`^"?-?\d+"?$`)
)

func (d *decoder) scalar(at field.Path, token json.Token, of protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	switch kind := of.Kind(); {
	case kind == protoreflect.StringKind:
		if namesMatch[of.FullName()] && meansNone(token) {
			return protoreflect.Value{}, mistyped(at, token, "text, in double quotes, or left out")
		}
		text, err := d.text(at, token)
		return protoreflect.ValueOfString(text), err
	case kind == protoreflect.EnumKind:
		number, err := enum(at, token, of.Enum().Values())
		return protoreflect.ValueOfEnum(number), err
	case kind == protoreflect.BoolKind:
		truth, err := boolean(at, token)
		return protoreflect.ValueOfBool(truth), err
	case inMilliseconds[of.FullName()]:
		return milliseconds(at, token)
	case kind == protoreflect.Int64Kind:
		n, err := integer(at, token, math.MinInt64, math.MaxInt64)
		return protoreflect.ValueOfInt64(n), err
	case kind == protoreflect.Int32Kind:
		n, err := integer(at, token, math.MinInt32, math.MaxInt32)
		return protoreflect.ValueOfInt32(int32(n)), err
	case kind == protoreflect.Uint32Kind:
		n, err := integer(at, token, 0, math.MaxUint32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	}
	return protoreflect.Value{}, at.Errorf("a %s field cannot be given in JSON; use gRPC", of.Kind())
}

// textOf returns a string, number or boolean as it was written.
func textOf(token json.Token) (text string, isScalar bool) {
	switch value := token.(type) {
	case string:
		return value, true
	case json.Number:
		return value.String(), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}

// text also takes a boolean or a whole number. Encoders rewrite any other number: 1.10 as 1.1, and a long id with its end rounded off.
func (d *decoder) text(at field.Path, token json.Token) (string, error) {
	if text, isText := token.(string); isText {
		return text, nil
	}
	const exactInAFloat = 1 << 53
	text, isExact := textOf(token)
	if number, isNumber := token.(json.Number); isNumber {
		n, err := number.Int64()
		isExact = err == nil && -exactInAFloat < n && n < exactInAFloat
	}
	if !isExact || d.Respelled != nil && d.Respelled(d.tokens.InputOffset()) {
		return "", mistyped(at, token, "text, in double quotes")
	}
	return text, nil
}

// meansNone reports whether a value is one that programs write for a missing id. As text, it would give all such matches one server.
func meansNone(token json.Token) bool {
	_, isBool := token.(bool)
	number, isNumber := token.(json.Number)
	return isBool || isNumber && (number == "0" || strings.HasPrefix(number.String(), "-"))
}

func boolean(at field.Path, token json.Token) (bool, error) {
	text, _ := textOf(token)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "1":
		return true, nil
	case "false", "0":
		return false, nil
	}
	return false, mistyped(at, token, "true or false")
}

// integer leaves forms such as 5.0 and 1e3 to protojson, which reads them exactly.
func integer(at field.Path, token json.Token, least, most int64) (int64, error) {
	text, _ := textOf(token)
	text = strings.TrimSpace(text)
	if _, quoted := token.(string); quoted && strings.HasSuffix(text, ".000") {
		return 0, at.Errorf("%s could be a fraction or thousands; write digits only", describe(token))
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil && decimal.MatchString(text) {
		var read wrapperspb.Int64Value
		err = protojson.Unmarshal([]byte(padding.ReplaceAllString(text, "$1$2")), &read)
		n = read.GetValue()
	}
	switch {
	case err == nil && least <= n && n <= most:
		return n, nil
	case err == nil || digits.MatchString(describe(token)):
		return 0, at.Errorf("%s is out of range; use %d to %d", describe(token), least, most)
	}
	return 0, mistyped(at, token, "a whole number")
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
	value := values.ByName(enumSynonyms[spelling.Fold(text)])
	if number, err := integer(at, token, 0, math.MaxInt32); err == nil {
		value = values.ByNumber(protoreflect.EnumNumber(number))
	}
	if value == nil {
		return 0, at.Errorf("%s is not a known value; %s", describe(token), spelling.Hint(text, names))
	}
	return value.Number(), nil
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
