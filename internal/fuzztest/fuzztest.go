// Package fuzztest holds what the fuzz targets share. `make fuzz` runs them.
package fuzztest

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// Seeds are texts that a reader must accept, and texts that it must refuse.
// They keep a reader that refuses everything, or nothing, from passing.
type Seeds struct{ Good, Bad []string }

// Add gives the seeds to a fuzz target, and returns the check of the reader's verdict on a text.
func (s Seeds) Add(f *testing.F) func(t *testing.T, text string, err error) {
	for _, text := range slices.Concat(s.Good, s.Bad) {
		f.Add(text)
	}
	return func(t *testing.T, text string, err error) {
		t.Helper()
		if slices.Contains(s.Good, text) {
			require.NoError(t, err, "%q", text)
		}
		if slices.Contains(s.Bad, text) {
			require.Error(t, err, "%q", text)
		}
	}
}

// Plain reports that text is UTF-8 with no byte-order mark, carriage return or zero byte.
func Plain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsAny(text, "\ufeff\r\x00")
}

// CRLF gives plain text the line ends of Windows. It leaves other text as it is.
func CRLF(text string) string {
	if !Plain(text) {
		return text
	}
	return strings.ReplaceAll(text, "\n", "\r\n")
}

// Encodings returns plain text as UTF-8 and as both kinds of UTF-16, each with its byte-order mark. For other text it returns none.
func Encodings(text string) []string {
	if !Plain(text) {
		return nil
	}
	return encodings(text)
}

// Resaved is Encodings with the line ends of Windows.
func Resaved(text string) []string {
	if !Plain(text) {
		return nil
	}
	return encodings(CRLF(text))
}

func encodings(text string) []string {
	var little, big []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		little, big = binary.LittleEndian.AppendUint16(little, unit), binary.BigEndian.AppendUint16(big, unit)
	}
	return []string{"\ufeff" + text, string(little), string(big)}
}

// Upper raises only ASCII letters, since some others do not come back when lowered.
func Upper(text string) string {
	raised := []byte(text)
	for i, b := range raised {
		if 'a' <= b && b <= 'z' {
			raised[i] -= 'a' - 'A'
		}
	}
	return string(raised)
}

// SameVerdict requires that two forms of one input were both accepted or both refused.
func SameVerdict(t *testing.T, err, other error, form string) {
	t.Helper()
	require.Equal(t, err == nil, other == nil, "as given: %v\nas %q: %v", err, form, other)
}
