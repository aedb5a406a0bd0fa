// Package display writes results for a terminal or a script. No control character that a user or a peer supplied passes through.
package display

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// acts reports whether a terminal would do something with r other than show it.
func acts(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Text spells out control characters, so that the result is one inert line.
func Text(text string) string {
	var inert strings.Builder
	for _, r := range text {
		if acts(r) {
			inert.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			inert.WriteRune(r)
		}
	}
	return inert.String()
}

// Lines is Text, but keeps line breaks.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Text(line)
	}
	return strings.Join(lines, "\n")
}

// Word quotes text, if need be, so that a shell reads it as one argument.
func Word(text string) string {
	special := func(r rune) bool {
		return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@=,", r)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Percent shows a share of one. It never rounds a share to none or to all.
func Percent(share float64) string {
	switch {
	case share > 0 && share < 0.001:
		return "<0.1%"
	case share > 0.999 && share < 1-1e-9:
		return ">99.9%"
	}
	return strings.TrimSuffix(strconv.FormatFloat(100*share, 'f', 1, 64), ".0") + "%"
}

// Count writes a number with its noun, which takes an s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// Page collects text for a terminal.
type Page struct {
	text strings.Builder
}

// Linef adds one line.
func (p *Page) Linef(format string, args ...any) {
	p.text.WriteString(Text(fmt.Sprintf(format, args...)) + "\n")
}

// Gap adds an empty line, except at the top.
func (p *Page) Gap() {
	if p.text.Len() > 0 {
		p.text.WriteString("\n")
	}
}

// Table adds aligned columns, with a dash in each empty cell.
func (p *Page) Table(rows [][]string) {
	columns := tabwriter.NewWriter(&p.text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = Text(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a strings.Builder cannot fail
}

func (p *Page) String() string { return p.text.String() }

// Print writes the page.
func (p *Page) Print(out io.Writer) error {
	_, err := io.WriteString(out, p.String())
	return err
}

// Format is the value of --output. The zero value is for people.
type Format string

// The formats for scripts.
const (
	JSON Format = "json"
	YAML Format = "yaml"
)

func (f *Format) String() string { return string(*f) }

// Type names the value in help.
func (*Format) Type() string { return "json|yaml" }

// Set reads the flag.
func (f *Format) Set(text string) error {
	if *f = Format(strings.ToLower(strings.TrimSpace(text))); *f != JSON && *f != YAML {
		return errors.New("use json or yaml, or leave it out for a table")
	}
	return nil
}

// Print writes value for a script or, for people, what describe adds to a page.
func (f Format) Print(out io.Writer, value any, describe func(*Page)) error {
	if f == "" {
		var page Page
		describe(&page)
		return page.Print(out)
	}
	if message, ok := value.(proto.Message); ok {
		encoded, err := protojson.Marshal(message)
		if err != nil {
			return err
		}
		value = json.RawMessage(encoded)
	}
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	encoded = append(escapeJSON(encoded), '\n')
	if f == YAML {
		block, err := yaml.JSONToYAML(encoded)
		if err != nil {
			return err
		}
		// The encoder leaves a few control characters bare. JSON is YAML too, and has them escaped.
		if Lines(string(block)) == string(block) {
			encoded = block
		}
	}
	_, err = out.Write(encoded)
	return err
}

// WithField returns a message's JSON fields, and one more.
func WithField(message proto.Message, name, value string) (map[string]json.RawMessage, error) {
	encoded, err := protojson.Marshal(message)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(encoded, &fields); err != nil {
		return nil, err
	}
	fields[name], err = json.Marshal(value)
	return fields, err
}

// escapeJSON escapes the control characters that JSON allows in a string. Only strings can hold them.
func escapeJSON(encoded []byte) []byte {
	var escaped []byte
	for _, r := range string(encoded) {
		if r == '\n' || !acts(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// Few lists the first names, and counts the rest.
func Few(names []string) string {
	const most = 20
	shown := Text(strings.Join(names[:min(len(names), most)], ", "))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", shown, len(names)-most)
	}
	return shown
}
