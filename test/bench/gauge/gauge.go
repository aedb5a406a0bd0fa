// Package gauge reads what processes use, and prints figures as Markdown. It needs Linux's /proc.
package gauge

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of /proc's times, on every architecture.
const tick = 10 * time.Millisecond

// CPU is the time that the processes have run so far, between them.
func CPU(pids ...int) (total time.Duration, err error) {
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return 0, err
		}
		afterName := strings.Fields(string(stat)[strings.LastIndexByte(string(stat), ')')+1:])
		var user, system int64
		if _, err := fmt.Sscan(afterName[11]+" "+afterName[12], &user, &system); err != nil {
			return 0, err
		}
		total += time.Duration(user+system) * tick
	}
	return total, nil
}

// Memory is a line of /proc/PID/status.
type Memory string

// The kinds of memory.
const (
	PeakResident Memory = "VmHWM"
	// Private leaves out the program's own file, which the kernel can share and drop.
	Private Memory = "RssAnon"
)

// MB is how many million bytes the process has of this kind.
func (m Memory) MB(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), string(m)+":")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, fmt.Errorf("reading %s of process %d: %w", m, pid, err)
	}
	return kibibytes * 1024 / 1e6, nil
}

// Metric sums the series that start with the given text, in Prometheus's text format.
func Metric(exposition, series string) (sum float64, err error) {
	err = fmt.Errorf("there is no metric %s", series)
	for line := range strings.Lines(exposition) {
		if rest, found := strings.CutPrefix(line, series); found && strings.IndexAny(rest, " {,}") == 0 {
			var value float64
			if value, err = strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndexByte(rest, ' '):]), 64); err != nil {
				break
			}
			sum += value
		}
	}
	return sum, err
}

// Series is one figure, from each repeat.
type Series []float64

// Median is NaN for an empty series.
func (s Series) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Over divides each repeat by the same repeat of another series, so that noise which hit both cancels.
func (s Series) Over(floor Series) Series {
	ratios := make(Series, len(s))
	for i := range s {
		ratios[i] = s[i] / floor[i]
	}
	return ratios
}

// Times scales each repeat.
func (s Series) Times(factor float64) Series {
	scaled := make(Series, len(s))
	for i := range s {
		scaled[i] = s[i] * factor
	}
	return scaled
}

// In is the median with its unit, and then the lowest and highest if they differ.
func (s Series) In(unit string) string {
	if len(s) == 0 {
		return ""
	}
	text := strings.TrimSpace(Number(s.Median()) + " " + unit)
	if low, high := Number(slices.Min(s)), Number(slices.Max(s)); low != high {
		text += " (" + low + "–" + high + ")"
	}
	return text
}

// Number keeps three significant digits, or all of a whole number's.
func Number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

// Table is a Markdown table, whose first row is its head.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

func (t Table) String() string {
	var text strings.Builder
	for i, row := range t {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			text.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return text.String()
}
