package simulate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/billet-project/billet/internal/spelling"
)

// sheet is a whole file, before its columns' conventions are known.
type sheet struct {
	*table
	starts, lengths evidence
	// regions are keyed by regionKey. A file without any has one, named "".
	regions map[string]*region
	// Whether some length is written as three plain digits, or as more.
	hundreds, thousands bool
	// marksDiffer means that both 2,023 and 2.023 are among the lengths.
	marksDiffer bool
}

type region struct {
	name string
	rows []readRow
}

func regionKey(name string) string { return spelling.Fold(norm.NFKC.String(name)) }

type readRow struct {
	line          int
	start, length readings
}

// evidence is what a column's cells show of its convention.
type evidence struct {
	// only has the first cell that fits only that convention, and either the first that has another value in each.
	only   [2]cell
	either cell
}

// cell has line 0 for none.
type cell struct {
	line int
	text string
}

func (e *evidence) add(at cell, value readings) {
	switch {
	case value[0] == value[1]:
	case value[1] == unreadable:
		e.only[0] = cmp.Or(e.only[0], at)
	case value[0] == unreadable:
		e.only[1] = cmp.Or(e.only[1], at)
	default:
		e.either = cmp.Or(e.either, at)
	}
}

func (s *sheet) readRows() error {
	for count := 0; ; count++ {
		r, err := s.next()
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return fmt.Errorf("%s has no matches under its header; add a row for each", s.file)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case count == maxMatches:
			return s.errorf(r.line, "the file has more than the limit of %d matches; keep fewer days or regions", maxMatches)
		}
		if err := s.add(r); err != nil {
			return err
		}
	}
}

func (s *sheet) add(r row) error {
	startText, lengthText, name := r.cells[startColumn], r.cells[secondsColumn], r.cells[regionColumn]
	start, err := readStart(startText)
	if err != nil {
		return s.errorf(r.line, "start: %s %v", spelling.Quote(startText), err)
	}
	length, err := readLength(lengthText)
	if err != nil {
		return s.errorf(r.line, "seconds: %s %v", spelling.Quote(lengthText), err)
	}
	s.starts.add(cell{r.line, spelling.Clip(startText)}, start)
	s.lengths.add(cell{r.line, spelling.Clip(lengthText)}, length)
	if strings.Trim(lengthText, "0123456789") == "" {
		s.hundreds, s.thousands = s.hundreds || len(lengthText) == 3, s.thousands || len(lengthText) > 3
	}
	if either := s.lengths.either; length[0] != length[1] && either.line > 0 {
		s.marksDiffer = s.marksDiffer || strings.Contains(lengthText, ".") != strings.Contains(either.text, ".")
	}
	key := regionKey(name)
	if s.regions[key] == nil {
		s.regions[key] = &region{name: spelling.Clip(name)}
	}
	s.regions[key].rows = append(s.regions[key].rows, readRow{r.line, start, length})
	return nil
}

func (s *sheet) choose(asked []string) (chosen []*region, _ error) {
	switch unnamed := s.regions[""]; {
	case unnamed != nil && len(s.regions) > 1:
		return nil, s.errorf(unnamed.rows[0].line, "region: is empty, and other rows have one; fill it in, or remove the row")
	case unnamed != nil && len(asked) > 0:
		return nil, fmt.Errorf("%s names no regions; leave out --region, or head their column with region", s.file)
	case len(asked) == 0 && len(s.regions) > 1:
		return nil, fmt.Errorf("%s has %d regions, and a Fleet serves one: %s; choose with --region, and repeat that to add regions together",
			s.file, len(s.regions), s.listRegions())
	case len(asked) == 0:
		return slices.Collect(maps.Values(s.regions)), nil
	}
	for _, name := range asked {
		r := s.regions[regionKey(name)]
		if r == nil {
			return nil, fmt.Errorf("%s has no region %s; give --region one of %s", s.file, spelling.Quote(name), s.listRegions())
		}
		if !slices.Contains(chosen, r) {
			chosen = append(chosen, r)
		}
	}
	return chosen, nil
}

// misspelt warns of the first row left out whose region is rare, and looks like a chosen one.
func (s *sheet) misspelt(chosen []*region) []string {
	const rare = 10 // times fewer rows
	all := slices.SortedFunc(maps.Values(s.regions), func(a, b *region) int { return cmp.Compare(a.rows[0].line, b.rows[0].line) })
	for _, other := range all {
		for _, r := range chosen {
			if rare*len(other.rows) > len(r.rows) || slices.Contains(chosen, other) {
				continue
			}
			if strings.Contains(regionKey(other.name), regionKey(r.name)) || strings.HasPrefix(spelling.Hint(other.name, []string{r.name}), "did") {
				return []string{fmt.Sprintf("left out %s of the region %q, as on line %d; if that means %s, correct it",
					countMatches(len(other.rows)), other.name, other.rows[0].line, r.name)}
			}
		}
	}
	return nil
}

// listRegions puts the largest first.
func (s *sheet) listRegions() string {
	var names []string
	for _, r := range slices.SortedFunc(maps.Values(s.regions), func(a, b *region) int {
		return cmp.Or(cmp.Compare(len(b.rows), len(a.rows)), cmp.Compare(a.name, b.name))
	}) {
		if len(names) == regionsListed {
			return strings.Join(names, ", ") + " and more"
		}
		names = append(names, fmt.Sprintf("%s (%s)", r.name, countMatches(len(r.rows))))
	}
	return strings.Join(names, ", ")
}

func (s *sheet) dateConvention(order DateOrder) (int, error) {
	days, months := s.starts.only[dayFirst], s.starts.only[monthFirst]
	switch {
	case days.line > 0 && months.line > 0:
		return 0, s.errorf(days.line, "start: %q has the day first, and %q on line %d the month; write every date as yyyy-mm-dd",
			days.text, months.text, months.line)
	case days.line > 0 && order == MonthDayYear, months.line > 0 && order == DayMonthYear:
		against := cmp.Or(days, months)
		return 0, s.errorf(against.line, "start: %q is not in the order %s; leave out --date-order", against.text, order)
	case months.line > 0 || order == MonthDayYear:
		return monthFirst, nil
	case days.line == 0 && order == "" && s.starts.either.line > 0:
		return 0, s.errorf(s.starts.either.line, "start: %q could have the day or the month first, and no other row shows which; "+
			"pass --date-order dmy or mdy, or write the dates as yyyy-mm-dd", s.starts.either.text)
	}
	return dayFirst, nil
}

func (s *sheet) numberConvention() (int, error) {
	points, commas, either := s.lengths.only[decimalPoint], s.lengths.only[decimalComma], s.lengths.either
	const cure = "format the column as whole numbers, with no thousands separator"
	switch {
	case points.line > 0 && commas.line > 0:
		return 0, s.errorf(points.line, "seconds: %q and %q on line %d use the point and the comma differently; %s",
			points.text, commas.text, commas.line, cure)
	case commas.line > 0:
		return decimalComma, nil
	case points.line > 0 || either.line == 0:
		return decimalPoint, nil
	case !s.hundreds || s.thousands || s.marksDiffer:
		return 0, s.errorf(either.line, "seconds: %q could be thousands or a fraction, and no other row shows which; %s", either.text, cure)
	case strings.Contains(either.text, "."): // beside 945, which shows no decimals, 2.023 is thousands
		return decimalComma, nil
	}
	return decimalPoint, nil
}

// located is a match and its line.
type located struct {
	Match
	line int
}

// resolve reads each column by its convention, and sorts the matches. The order of the rows changes nothing.
func (s *sheet) resolve(chosen []*region, order DateOrder) (matches []located, _ error) {
	dates, err := s.dateConvention(order)
	if err != nil {
		return nil, err
	}
	numbers, err := s.numberConvention()
	if err != nil {
		return nil, err
	}
	for _, region := range chosen {
		for _, r := range region.rows {
			match := Match{time.Unix(0, r.start[dates]).UTC(), time.Duration(r.length[numbers])}
			if match.Length > maxLength {
				return nil, s.errorf(r.line, "seconds: is over the limit of %d days; if the column is in milliseconds, divide it by 1000",
					maxLength/day)
			}
			matches = append(matches, located{match, r.line})
		}
	}
	slices.SortFunc(matches, func(a, b located) int { return a.compare(b.Match) })
	return matches, nil
}

// trace checks the matches as a whole.
func (s *sheet) trace(source string, matches []located) (Trace, error) {
	first, last := matches[0], matches[len(matches)-1]
	if last.Start.Sub(first.Start) > maxSpan {
		return Trace{}, s.errorf(last.line, "start: %s is more than the limit of %d days after %s on line %d; correct a date, or keep fewer days",
			last.Start.Format(time.DateOnly), maxSpan/day, first.Start.Format(time.DateOnly), first.line)
	}
	trace := Trace{Source: source, Matches: make([]Match, len(matches))}
	afterGap, gap := 0, time.Duration(0)
	for i, match := range matches {
		trace.Matches[i] = match.Match
		if since := match.Start.Sub(matches[max(i-1, 0)].Start); since > gap {
			afterGap, gap = i, since
		}
	}
	if gap > day {
		trace.Warnings = append(trace.Warnings, fmt.Sprintf("no match starts in the %s between lines %d and %d, and spare hours count through "+
			"that time; check those dates, or replay each part alone", spell(gap), matches[afterGap-1].line, matches[afterGap].line))
	}
	return trace, nil
}
