package allocationlog

import (
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf16"
)

// MaxSize bounds a line. Container runtimes cut a longer one in two.
const MaxSize = 16 << 10

// The room for each part of a line, in bytes as written. Together they stay under MaxSize.
const (
	nameRoom       = 256
	textRoom       = 384
	errorRoom      = 1024
	planRoom       = 6 << 10
	passedOverRoom = 2 << 10
	attemptsRoom   = 3 << 10
	warningsRoom   = 2 << 10
)

// Append adds the line to b, in the form of Billet's other log lines and in printable ASCII. Its plan is the one given,
// and not l.Plan. It does the work of encoding/json, which has no bound on size and takes several times as long.
func (l *Line) Append(b []byte, plan *Plan) []byte {
	ended := l.Started.Add(time.Duration(l.DurationMS * float64(time.Millisecond)))
	b = ended.UTC().AppendFormat(append(b, `{"time":"`...), time.RFC3339Nano)
	b = append(b, `","level":"INFO","msg":"`+Message+`","started":"`...)
	b = l.Started.UTC().AppendFormat(b, time.RFC3339Nano)
	b = appendMilliseconds(append(b, `","duration_ms":`...), l.DurationMS)
	b = appendField(b, "api", string(l.API), nameRoom)
	b = appendField(b, "caller", l.Caller, nameRoom)
	b = appendField(b, "namespace", l.Namespace, nameRoom)
	b = appendField(b, "key_digest", l.KeyDigest, nameRoom)
	b = appendField(b, "result", l.Result, nameRoom)
	b = appendField(b, "error", l.Error, errorRoom)
	if l.MayHaveAllocated {
		b = append(b, `,"may_have_allocated":true`...)
	}
	b = appendField(b, "cluster", l.Cluster, nameRoom)
	b = appendField(b, "server", l.Server, nameRoom)
	if l.Replayed {
		b = append(b, `,"replayed":true`...)
	}
	if l.Named {
		b = append(b, `,"named":true`...)
	}
	b = appendField(b, "trace_id", l.TraceID, nameRoom)
	b = appendField(b, "span_id", l.SpanID, nameRoom)
	b = append(b, plan.fields...)
	b = appendList(b, "passed_over", l.PassedOver, l.PassedOverOmitted, passedOverRoom, appendPassedOver)
	b = appendLatest(b, l.Attempts, l.AttemptsOmitted)
	b = appendList(b, "warnings", l.Warnings, l.WarningsOmitted, warningsRoom, appendWarning)
	return append(b, "}\n"...)
}

// appendLatest drops the first attempts if it must, since the last one decided the result.
func appendLatest(b []byte, attempts []Attempt, omitted int) []byte {
	fitting, size := 0, 0
	for _, attempt := range slices.Backward(attempts) {
		if size += len(appendAttempt(b, attempt)) - len(b) + 1; size > attemptsRoom {
			break
		}
		fitting++
	}
	dropped := len(attempts) - fitting
	return appendList(b, "attempts", attempts[dropped:], omitted+dropped, attemptsRoom, appendAttempt)
}

// appendList adds a field with the leading items that fit its room, and another that counts the rest.
func appendList[T any](b []byte, name string, items []T, omitted, room int, appendItem func([]byte, T) []byte) []byte {
	if len(items) > 0 {
		b = append(appendName(b, name), '[')
		start := len(b)
		for i, item := range items {
			before := len(b)
			if i > 0 {
				b = append(b, ',')
			}
			if b = appendItem(b, item); len(b)-start > room {
				b, omitted = b[:before], omitted+len(items)-i
				break
			}
		}
		b = append(b, ']')
	}
	if omitted > 0 {
		b = strconv.AppendInt(appendName(b, name+"_omitted"), int64(omitted), 10)
	}
	return b
}

func appendPlacement(b []byte, p Placement) []byte {
	b = append(b, '{')
	if p.Place > 0 {
		b = append(strconv.AppendInt(append(b, `"place":`...), int64(p.Place), 10), ',')
	}
	b = appendText(append(b, `"cluster":`...), p.Cluster, nameRoom)
	if p.Policy != p.Cluster {
		b = appendField(b, "policy", p.Policy, nameRoom)
	}
	if p.Region != p.Cluster {
		b = appendField(b, "region", p.Region, nameRoom)
	}
	return append(appendField(b, "reason", p.Reason, textRoom), '}')
}

func appendPassedOver(b []byte, p PassedOver) []byte {
	b = appendText(append(b, `{"cluster":`...), p.Cluster, nameRoom)
	return append(appendField(b, "reason", p.Reason, textRoom), '}')
}

func appendAttempt(b []byte, a Attempt) []byte {
	b = appendText(append(b, `{"cluster":`...), a.Cluster, nameRoom)
	b = appendField(b, "outcome", a.Outcome, nameRoom)
	b = appendMilliseconds(appendName(b, "took_ms"), a.TookMS)
	return append(appendField(b, "message", a.Message, textRoom), '}')
}

func appendWarning(b []byte, warning string) []byte { return appendText(b, warning, textRoom) }

func appendMilliseconds(b []byte, ms float64) []byte {
	micro := int64(math.Round(max(ms, 0) * 1000))
	b = strconv.AppendInt(b, micro/1000, 10)
	return append(b, '.', '0'+byte(micro/100%10), '0'+byte(micro/10%10), '0'+byte(micro%10))
}

func appendName(b []byte, name string) []byte {
	return append(append(append(b, `,"`...), name...), `":`...)
}

// appendField adds nothing for empty text.
func appendField(b []byte, name, text string, room int) []byte {
	if text == "" {
		return b
	}
	return appendText(appendName(b, name), text, room)
}

// plain are the bytes that are written as they are.
var plain = func() (table [256]bool) {
	for c := ' '; c <= '~'; c++ {
		table[c] = c != '"' && c != '\\' && c != '{' && c != '}'
	}
	return table
}()

// appendText adds a JSON string, which ends in "..." if it had to be cut. Braces become parentheses: log stores
// quote whole lines as strings, so an object inside a string would pass for a line.
func appendText(b []byte, text string, room int) []byte {
	const hex = "0123456789abcdef"
	clean := 0
	for clean < min(len(text), room) && plain[text[clean]] {
		clean++
	}
	b = append(append(b, '"'), text[:clean]...)
	end := len(b) - clean + room
	for _, r := range text[clean:] {
		before := len(b)
		switch {
		case r == '{':
			b = append(b, '(')
		case r == '}':
			b = append(b, ')')
		case r == '"', r == '\\':
			b = append(b, '\\', byte(r))
		case r >= ' ' && r <= '~':
			b = append(b, byte(r))
		default:
			for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
				b = append(b, '\\', 'u', hex[unit>>12], hex[unit>>8&15], hex[unit>>4&15], hex[unit&15])
			}
		}
		if len(b) > end {
			return append(b[:before], `..."`...)
		}
	}
	return append(b, '"')
}
