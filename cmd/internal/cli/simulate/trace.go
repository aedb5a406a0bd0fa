package simulate

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
)

const (
	maxFileSize = 256 << 20
	maxMatches  = 2_000_000
	maxSpan     = 366 * day
	// regionsListed bounds a message, since a wrong column may have a "region" for each row.
	regionsListed = 30
)

// Trace is the matches to replay.
type Trace struct {
	// Source says where they came from, for people.
	Source string
	// Matches are in order of their starts.
	Matches  []Match
	Warnings []string
}

// DateOrder says how to read 11/12/2015. The zero value leaves it to the file's other dates.
type DateOrder string

// The orders that can be asked for.
const (
	DayMonthYear DateOrder = "dmy"
	MonthDayYear DateOrder = "mdy"
)

func (o *DateOrder) String() string { return string(*o) }

// Type names the value in help.
func (*DateOrder) Type() string { return "dmy|mdy" }

// Set reads the flag.
func (o *DateOrder) Set(text string) error {
	if *o = DateOrder(spelling.Fold(text)); *o != DayMonthYear && *o != MonthDayYear {
		return errors.New("use dmy if the day comes first, or mdy if the month does")
	}
	return nil
}

// TraceFile says which matches to read.
type TraceFile struct {
	// Path is a CSV file, or "-" for Stdin.
	Path  string
	Stdin io.Reader
	// Regions are summed. A file of several regions needs at least one.
	Regions   []string
	DateOrder DateOrder
}

// Read reads CSV as spreadsheets save it. Where a cell could mean two things and no other cell decides, it fails.
func (f TraceFile) Read() (Trace, error) {
	text, err := f.text()
	if err != nil {
		return Trace{}, err
	}
	t, err := openTable(fileName(f.Path), text)
	if err != nil {
		return Trace{}, err
	}
	s := sheet{table: t, regions: map[string]*region{}}
	if err := s.readRows(); err != nil {
		return Trace{}, err
	}
	chosen, err := s.choose(f.Regions)
	if err != nil {
		return Trace{}, err
	}
	matches, err := s.resolve(chosen, f.DateOrder)
	if err != nil {
		return Trace{}, err
	}
	source := t.file
	for _, r := range chosen {
		if r.name != "" {
			source += ", " + r.name
		}
	}
	trace, err := s.trace(source, matches)
	trace.Warnings = append(trace.Warnings, s.misspelt(chosen)...)
	return trace, err
}

func (f TraceFile) text() ([]byte, error) {
	in := f.Stdin
	if f.Path != "-" {
		file, err := os.Open(f.Path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	raw, err := io.ReadAll(io.LimitReader(in, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; keep fewer days or columns", fileName(f.Path), maxFileSize>>20)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf(`%s: %w (in a spreadsheet, as "CSV UTF-8")`, fileName(f.Path), err)
	}
	return text, nil
}
