package simulate

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/billet-project/billet/internal/spelling"
)

// headerWithin is how many rows are searched for the header, since a title may stand above it.
const headerWithin = 20

// The columns, as indexes of a row.
const (
	startColumn = iota
	secondsColumn
	regionColumn
)

// columnNames hold letters only, in lower case. "duration" is not among them, since it names no unit.
var columnNames = [...][]string{
	startColumn:   {"start", "startutc", "starttime", "starttimeutc", "started", "startedat"},
	secondsColumn: {"seconds", "secondss", "secs", "durationseconds", "durationsec", "durations", "lengthseconds", "lengths"},
	regionColumn:  {"region", "regions", "regionname", "regionid", "serverregion"},
}

var separatorLine = regexp.MustCompile(`^"?(?i:sep)=([[:punct:]\t])`)

// row is the cells that matter of one line.
type row struct {
	line  int
	cells [len(columnNames)]string
}

// table reads the rows under a header.
type table struct {
	file    string
	reader  *csv.Reader
	header  []string
	columns [len(columnNames)]int // -1 for none
}

// openTable finds the separator and the header together.
func openTable(file string, text []byte) (*table, error) {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n")) // Excel's "CSV (Macintosh)"
	}
	separators := ",;\t|"
	if declared := separatorLine.FindSubmatch(text); declared != nil {
		separators = string(declared[1]) + separators
	}
	var nearest []string
	for _, separator := range separators {
		t := &table{file: file, reader: csv.NewReader(bytes.NewReader(text))}
		t.reader.Comma, t.reader.FieldsPerRecord, t.reader.TrimLeadingSpace = separator, -1, separator != '\t'
		above := map[int][]string{}
		for range headerWithin {
			record, err := t.reader.Read()
			if err != nil {
				continue // the quotes may be right for another separator
			}
			line, _ := t.reader.FieldPos(0)
			if t.header = record; t.findColumns() {
				return t, t.checkHeader(line, above)
			}
			above[line] = record
			if len(record) > len(nearest) {
				nearest = record
			}
		}
	}
	if nearest == nil {
		return nil, fmt.Errorf("%s is empty, or not CSV; it needs the header start,seconds and a row for each match", file)
	}
	return nil, fmt.Errorf("%s: no row at the top names the columns start and seconds (found %s); "+
		"head the matches' start times with start, and their lengths in seconds with seconds", file, spelling.Quote(strings.Join(nearest, ",")))
}

func columnOf(name string) int {
	letters := strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
	return slices.IndexFunc(columnNames[:], func(names []string) bool { return slices.Contains(names, letters) })
}

func (t *table) findColumns() bool {
	for column := range t.columns {
		t.columns[column] = slices.IndexFunc(t.header, func(name string) bool { return columnOf(name) == column })
	}
	return t.columns[startColumn] >= 0 && t.columns[secondsColumn] >= 0
}

func (t *table) checkHeader(line int, above map[int][]string) error {
	for i, name := range t.header {
		if column := columnOf(name); column >= 0 && t.columns[column] != i {
			return t.errorf(line, "columns %d and %d could both be %s; rename one", t.columns[column]+1, i+1, columnNames[column][0])
		}
	}
	for _, at := range slices.Sorted(maps.Keys(above)) {
		cells := t.pick(above[at])
		_, badStart := readStart(cells[startColumn])
		_, badLength := readLength(cells[secondsColumn])
		if badStart == nil && badLength == nil {
			return t.errorf(at, "a match stands above the header on line %d; move the header to the top", line)
		}
	}
	return nil
}

// next returns io.EOF after the last row. It passes over blank rows, and the header where joined files repeat it.
func (t *table) next() (row, error) {
	for {
		record, err := t.reader.Read()
		if mistake, ok := errors.AsType[*csv.ParseError](err); ok {
			return row{}, t.errorf(mistake.StartLine, `%v; put the whole cell in quotes, and write each " inside it twice`, mistake.Err)
		} else if err != nil {
			return row{}, err
		}
		line, _ := t.reader.FieldPos(0)
		cells := t.pick(record)
		switch filled := func(cell string) bool { return clean(cell) != "" }; {
		case !slices.ContainsFunc(record, filled):
		case columnOf(cells[startColumn]) == startColumn && columnOf(cells[secondsColumn]) == secondsColumn:
		case len(record) > len(t.header) && slices.ContainsFunc(record[len(t.header):], filled):
			return row{}, t.errorf(line, "has %d cells where the header has %d; put quotes around a cell that holds %q",
				len(record), len(t.header), t.reader.Comma)
		default:
			return row{line, cells}, nil
		}
	}
}

func (t *table) pick(record []string) (cells [len(columnNames)]string) {
	for column, at := range t.columns {
		if at >= 0 && at < len(record) {
			cells[column] = clean(record[at])
		}
	}
	return cells
}

// clean drops what a spreadsheet does not show: spaces, invisible marks, and the two ways to force a cell to be text.
func clean(cell string) string {
	cell = strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) })
	if formula, found := strings.CutPrefix(cell, `="`); found {
		return strings.TrimSuffix(formula, `"`)
	}
	return strings.Trim(cell, "'")
}

func (t *table) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", t.file, line, fmt.Sprintf(format, args...))
}
