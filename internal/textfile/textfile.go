// Package textfile reads text as editors and shells save it, and returns plain UTF-8 with LF line ends.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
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

// Decode accepts UTF-8 and UTF-16, with or without a byte-order mark, and any line ends.
// It refuses other encodings, which cannot be told apart.
func Decode(raw []byte) ([]byte, error) {
	text := raw
	if order := utf16Order(raw); order != nil {
		var err error
		if text, err = fromUTF16(raw, order); err != nil {
			return nil, err
		}
	}
	text = bytes.TrimLeft(text, "\ufeff")
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save it as UTF-8", number)
		}
	}
	return text, nil
}

// utf16Order returns nil unless raw starts with a UTF-16 byte-order mark or ASCII character.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(raw []byte, order binary.ByteOrder) ([]byte, error) {
	damaged := errors.New("the text starts as UTF-16 but holds half a character; save it as UTF-8")
	if len(raw)%2 != 0 {
		return nil, damaged
	}
	text := make([]byte, 0, len(raw)/2)
	for ; len(raw) > 0; raw = raw[2:] {
		char := rune(order.Uint16(raw))
		if utf16.IsSurrogate(char) {
			if raw = raw[2:]; len(raw) == 0 {
				return nil, damaged
			}
			if char = utf16.DecodeRune(char, rune(order.Uint16(raw))); char == utf8.RuneError {
				return nil, damaged
			}
		}
		text = utf8.AppendRune(text, char)
	}
	return text, nil
}
