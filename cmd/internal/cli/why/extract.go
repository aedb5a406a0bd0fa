package why

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/billet-project/billet/internal/allocationlog"
)

// One rule reads every export: a line is a JSON object somewhere in the text, as it is or under layers of quoting.
// Whatever surrounds it is never parsed, so it may be a prefix, a CSV row, or one JSON document of any size.
const (
	// maxQuoting allows for a line in a container runtime's JSON, in a store's JSON, in a shell's JSON, in a CSV cell.
	maxQuoting = 4
	// maxBraces is how many objects may begin between a line's start and one of its fields.
	maxBraces = 256
)

// lineAround finds the line that has a field at text[at], by trying each brace before it.
func lineAround(text []byte, at int) (allocationlog.Line, bool) {
	start := at
	for range maxBraces {
		if start = bytes.LastIndexByte(text[:start], '{'); start < 0 {
			break
		}
		if line, ok := lineAt(text[start:]); ok {
			return line, true
		}
	}
	return allocationlog.Line{}, false
}

// lineAt reads the object at the start of text. Its first quote shows how it is quoted.
func lineAt(text []byte) (allocationlog.Line, bool) {
	for range maxQuoting + 1 {
		first := bytes.TrimLeft(text[1:], " \t\r\n")
		quote := first[:len(first)-len(bytes.TrimLeft(first, `\"nrt `))]
		switch {
		case bytes.Contains(quote, []byte(`""`)):
			text = unquoteCSV(text)
		case bytes.HasPrefix(first, []byte(`\`)):
			text = unquoteJSON(text)
		default:
			return decode(text)
		}
		if len(text) == 0 {
			break
		}
	}
	return allocationlog.Line{}, false
}

// unquoteCSV returns the rest of the cell that text is in.
func unquoteCSV(text []byte) (cell []byte) {
	for {
		part, rest, _ := bytes.Cut(text, []byte(`"`))
		if cell = append(cell, part...); !bytes.HasPrefix(rest, []byte(`"`)) {
			return cell
		}
		cell, text = append(cell, '"'), rest[1:]
	}
}

// unquoteJSON returns the rest of the string that text is in, or nothing if that is not well formed.
func unquoteJSON(text []byte) []byte {
	end := 0
	for ; end < len(text) && text[end] != '"' && text[end] != '\n' && text[end] != '\r'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	var unquoted string
	if json.Unmarshal([]byte(`"`+string(text[:min(end, len(text))])+`"`), &unquoted) != nil {
		return nil
	}
	return []byte(unquoted)
}

// decode asks only for the fields that every line has and no store takes away. Some rename "msg", or add fields of their own.
func decode(text []byte) (line allocationlog.Line, ok bool) {
	var fields map[string]any
	if json.NewDecoder(bytes.NewReader(text)).Decode(&fields) != nil || fields["started"] == nil {
		return line, false
	}
	restored, err := json.Marshal(restore("", fields))
	if err == nil {
		err = json.Unmarshal(restored, &line)
	}
	if _, otherType := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !otherType {
		return line, false
	}
	return line, !line.Started.IsZero() && line.API != "" && line.Result != ""
}

// restore undoes what stores do to the fields that they parse: numbers come back as text or as 1.0, and times with a space.
func restore(name string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, field := range v {
			v[name] = restore(name, field)
		}
	case []any:
		for i, item := range v {
			v[i] = restore(name, item)
		}
	case string:
		isNumber := name == "place" || strings.HasSuffix(name, "_ms") || strings.HasSuffix(name, "_omitted")
		if number, err := strconv.ParseFloat(v, 64); err == nil && isNumber {
			return number
		} else if truth, err := strconv.ParseBool(v); err == nil && (name == "replayed" || name == "may_have_allocated") {
			return truth
		} else if name == "started" {
			return strings.Replace(strings.Replace(v, " UTC", "Z", 1), " ", "T", 1)
		}
	}
	return value
}

// eachValue calls found for each field with this name, however it is quoted, whose value is a name or an id.
// It looks only at fields that begin in text[from:to].
func eachValue(text []byte, from, to int, name string, found func(value []byte, at int)) {
	for {
		i := bytes.Index(text[from:min(to+len(name)-1, len(text))], []byte(name))
		if i < 0 {
			return
		}
		at := from + i
		from = at + len(name)
		if rest, isField := bytes.CutPrefix(skipQuotes(text[from:]), []byte(":")); isField {
			rest = skipQuotes(rest)
			end := 0
			for end < len(rest) && inName(rest[end]) {
				end++
			}
			found(rest[:end], at)
		}
	}
}

func skipQuotes(text []byte) []byte {
	for escaped := false; len(text) > 0; {
		switch {
		case text[0] == '"', text[0] == ' ', text[0] == '\\':
			escaped, text = text[0] == '\\', text[1:]
		case escaped && bytes.HasPrefix(text, []byte("u0022")):
			escaped, text = false, text[len("u0022"):]
		default:
			return text
		}
	}
	return text
}

func inName(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}
