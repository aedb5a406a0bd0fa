// Package textfile turns the bytes of a file or a request into UTF-8 text.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest file that Read accepts.
const MaxSize = 8 << 20

// Read returns a file's decoded text. Its errors name the file.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readFrom(file, path)
}

// ReadArgument is Read for a path from a command line, where "-" means standard input.
func ReadArgument(path string, stdin io.Reader) ([]byte, error) {
	if path == "-" {
		return readFrom(stdin, "standard input")
	}
	return Read(path)
}

func readFrom(file io.Reader, path string) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxSize>>20)
	}
	text, err := Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// NewReader decodes a stream of any size, such as a log. Unlike Decode, it passes over damage.
func NewReader(raw io.Reader) io.Reader {
	return transform.NewReader(raw, unicode.BOMOverride(transform.Nop))
}

// Decode accepts UTF-8, and UTF-16 that starts with a byte-order mark. It refuses other encodings, which cannot be told apart.
func Decode(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8", number)
		}
	}
	// The decoder reports no damage: it writes U+FFFD in its place.
	if countReplacements(text, "\ufffd") > countReplacements(raw, "\ufffd", "\xfd\xff", "\xff\xfd") {
		return nil, errors.New("the text starts as UTF-16 but holds half a character; save it as UTF-8")
	}
	return text, nil
}

func countReplacements(data []byte, encodings ...string) (count int) {
	for _, encoded := range encodings {
		count += bytes.Count(data, []byte(encoded))
	}
	return count
}

// DecodeBody is Decode for a REST body, which released clients may also send as UTF-16 with no mark, or with several marks.
// A body starts with an ASCII character, so a zero byte gives away the byte order.
func DecodeBody(raw []byte) ([]byte, error) {
	switch {
	case len(raw) < 2:
	case raw[0] != 0 && raw[1] == 0:
		raw = append([]byte("\xff\xfe"), raw...)
	case raw[0] == 0 && raw[1] != 0:
		raw = append([]byte("\xfe\xff"), raw...)
	}
	text, err := Decode(raw)
	return bytes.TrimLeft(text, "\ufeff"), err
}
