package strictjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/internal/field"
)

// inMilliseconds are the fields whose values come from a clock, and so may have a fraction.
var inMilliseconds = map[protoreflect.FullName]bool{
	"billet.v1.Player.LatencyMsEntry.value":          true,
	"billet.v1.LatencyCap.max_ms":                    true,
	"billet.v1.AllocateRequest.latency_tolerance_ms": true,
}

var (
	decimal = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
	// isoDuration is how Java writes a time, and clockDuration how .NET and Python do. Minutes and seconds alone could be hours and minutes.
	isoDuration   = regexp.MustCompile(`^pt(([\d.]+h)?([\d.]+m)?([\d.]+s)?)$`)
	clockDuration = regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d(\.\d+)?)$`)
	unitWords     = strings.NewReplacer(
		"milliseconds", "ms", "millisecond", "ms", "millis", "ms", "msec", "ms", "seconds", "s", "second", "s", "secs", "s", "sec", "s",
		"minutes", "m", "minute", "m", "mins", "m", "min", "m", "hours", "h", "hour", "h", "hrs", "h", "hr", "h",
	)
	splitNumber = regexp.MustCompile(`[\d.]\s+[\d.]`)
)

// Milliseconds reads a latency, as a number or as a time with its unit. Its error is a cause and a cure, to follow the value.
//
// A fraction is rounded up, so that 23.4 is over a cap of 23, and a latency that is within its cap never reads as over it.
func Milliseconds(text string) (uint32, error) {
	var ms float64
	if text = strings.TrimSpace(text); decimal.MatchString(text) {
		ms, _ = strconv.ParseFloat(text, 64) // too large a number gives infinity
	} else if length, ok := parseDuration(text); ok {
		ms = float64(length) / float64(time.Millisecond)
	} else {
		return 0, errors.New("is not a number of milliseconds; write it like 23 or 23.4")
	}
	// Less than a microsecond is the noise of subtracting two clock readings.
	whole := math.Ceil(math.Round(ms*1000) / 1000)
	if ms < 0 || whole > math.MaxUint32 {
		return 0, fmt.Errorf("is out of range; use 0 to %d milliseconds", uint32(math.MaxUint32))
	}
	return uint32(whole), nil
}

func milliseconds(at field.Path, token json.Token) (protoreflect.Value, error) {
	text, isScalar := textOf(token)
	if !isScalar {
		return protoreflect.Value{}, mistyped(at, token, "a number of milliseconds")
	}
	ms, err := Milliseconds(text)
	if err != nil {
		return protoreflect.Value{}, at.Errorf("%s %v", describe(token), err)
	}
	return protoreflect.ValueOfUint32(ms), nil
}

func parseDuration(text string) (time.Duration, bool) {
	if splitNumber.MatchString(text) {
		return 0, false
	}
	text = unitWords.Replace(strings.ToLower(strings.Join(strings.Fields(text), "")))
	text = clockDuration.ReplaceAllString(isoDuration.ReplaceAllString(text, "$1"), "${1}h${2}m${3}s")
	length, err := time.ParseDuration(text)
	return length, err == nil
}

// duration refuses a bare number, which could be seconds, milliseconds or Go's nanoseconds. Zero is the same in all.
func duration(at field.Path, token json.Token) (protoreflect.Value, error) {
	text, _ := textOf(token)
	length, ok := parseDuration(text)
	if number, err := strconv.ParseFloat(strings.TrimSpace(text), 64); !ok && (err != nil || number != 0) {
		return protoreflect.Value{}, mistyped(at, token, `a time with its unit, such as "30s" or "500ms"`)
	}
	return protoreflect.ValueOfMessage(durationpb.New(length).ProtoReflect()), nil
}
