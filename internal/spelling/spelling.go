// Package spelling matches names as people type them, and suggests the one they meant.
package spelling

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Fold drops what never tells two names apart: letter case, underscores, hyphens and spaces.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// Find returns the index of the name that given spells, or -1.
func Find(given string, names []string) int {
	if i := slices.Index(names, given); i >= 0 {
		return i
	}
	given = Fold(given)
	return slices.IndexFunc(names, func(name string) bool { return Fold(name) == given })
}

// Hint is the cure for a name that Find did not know: the nearest name, or else all of them.
func Hint(given string, names []string) string {
	if best := Nearest(given, names); best != "" {
		return "did you mean " + strconv.Quote(best) + "?"
	}
	return "use one of " + strings.Join(names, ", ")
}

// Nearest returns the name that is most like one that is surely wrong, or "" if none is much like it.
func Nearest(given string, names []string) string {
	given = Fold(Clip(given))
	best, least := "", len(given)/3+2
	for _, name := range names {
		if d := distance(given, Fold(name)); d < least {
			best, least = name, d
		}
	}
	if best == "" && len(given) > 3 {
		for _, name := range names {
			if strings.Contains(Fold(name), given) && (best == "" || len(name) < len(best)) {
				best = name
			}
		}
	}
	return best
}

// Clip shortens a caller's text for a message.
func Clip(text string) string {
	const most = 80
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// Quote clips a caller's text and keeps it on one line.
func Quote(text string) string { return strconv.Quote(Clip(text)) }

// distance counts the single-byte edits between two strings.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// QuoteFew quotes the first few values for a message, and counts the rest.
func QuoteFew(values []string) string {
	const most = 8
	quoted := make([]string, min(len(values), most))
	for i := range quoted {
		quoted[i] = Quote(values[i])
	}
	if len(values) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(values)-most)
	}
	return strings.Join(quoted, ", ")
}
