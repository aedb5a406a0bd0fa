package textfile_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/textfile"
)

func wide(order binary.AppendByteOrder, text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

func TestDecode(t *testing.T) {
	const clean = "map: Café 🎲 \ufffd\r\nmode: duel\n"
	for name, raw := range map[string]string{
		"clean":           clean,
		"byte-order mark": "\ufeff" + clean,
		"UTF-16 LE":       wide(binary.LittleEndian, "\ufeff"+clean),
		"UTF-16 BE":       wide(binary.BigEndian, "\ufeff"+clean),
	} {
		for _, decode := range []func([]byte) ([]byte, error){textfile.Decode, textfile.DecodeBody} {
			text, err := decode([]byte(raw))
			require.NoError(t, err, name)
			assert.Equal(t, clean, string(text), name)
		}
	}
}

func TestOnlyABodyMayBeUTF16WithNoMark(t *testing.T) {
	const clean = `{"map": "Café 🎲"}`
	for _, raw := range []string{wide(binary.LittleEndian, clean), wide(binary.BigEndian, clean)} {
		text, err := textfile.DecodeBody([]byte(raw))
		require.NoError(t, err)
		assert.Equal(t, clean, string(text))
		_, err = textfile.Decode([]byte(raw))
		assert.ErrorContains(t, err, "line 1 is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8")
	}
}

func TestABodyMayHaveTwoMarks(t *testing.T) {
	text, err := textfile.DecodeBody([]byte("\ufeff\ufeff{}"))
	require.NoError(t, err)
	assert.Equal(t, "{}", string(text))
}

func TestDecodeRefusesWhatItWouldHaveToGuess(t *testing.T) {
	for raw, want := range map[string]string{
		"a: b\nmap: Caf\xe9\n":          "line 2",
		"\xff\xfea\x00b":                "half a character",
		"\xff\xfea\x00\x3c\xd8":         "half a character",
		"\xff\xfe\x3c\xd8a\x00":         "half a character",
		"\xff\xfe\x00\x00a\x00\x00\x00": "line 1",
	} {
		_, err := textfile.Decode([]byte(raw))
		assert.ErrorContains(t, err, want, "%q", raw)
	}
}

func TestReadHasALimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big.yaml")
	require.NoError(t, os.WriteFile(path, make([]byte, textfile.MaxSize+1), 0o600))
	_, err := textfile.Read(path)
	assert.ErrorContains(t, err, "big.yaml is larger than the limit of 8 MiB")
}
