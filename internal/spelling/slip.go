package spelling

import (
	"strings"
	"unicode"
)

// Slip returns the index of the name that given is most likely a slip of the fingers for, or -1. It is stricter than Hint,
// for places where an unknown name may well be right: "us_east" is a slip for "us-east", and "us-west" and "us-east-2" are not.
func Slip(given string, names []string) int {
	given = Fold(Clip(given))
	most := 0
	switch {
	case len(given) > 10:
		most = 2
	case len(given) > 2:
		most = 1
	}
	best := -1
	for i, name := range names {
		name = Fold(Clip(name))
		if max(len(name)-len(given), len(given)-len(name)) > most || digits(name) != digits(given) {
			continue
		}
		if d := edits(given, name, most); d == 0 {
			return i
		} else if d <= most {
			best, most = i, d-1
		}
	}
	return best
}

func digits(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return r
		}
		return -1
	}, name)
}

// edits counts the bytes to add, drop, change or swap with a neighbour. It gives up past most, and then returns more than that.
func edits(a, b string, most int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a) + len(b)
	case most == 0:
		return 1
	}
	least := min(edits(a[1:], b, most-1), edits(a, b[1:], most-1), edits(a[1:], b[1:], most-1))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		least = min(least, edits(a[2:], b[2:], most-1))
	}
	return least + 1
}
