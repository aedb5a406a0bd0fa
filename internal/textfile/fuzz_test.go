package textfile

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzDecode checks that text comes back unchanged from every encoding, and that nothing but text comes back.
func FuzzDecode(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"", "a\r\nb\r", "é\n🎮\ufffd", "\ufeffa", "\xff\xfea\x00", "a\x00b\x00"},
		Bad:  []string{"\x00a\xd8\x00", "caf\xe9", "ab\x00", "\xff\xfea"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, raw string) {
		if fuzztest.Plain(raw) {
			for _, saved := range append(fuzztest.Encodings(raw), raw) {
				for _, decode := range []func([]byte) ([]byte, error){Decode, DecodeBody} {
					text, err := decode([]byte(saved))
					require.NoError(t, err, "%q", saved)
					require.Equal(t, raw, string(text))
				}
			}
		}
		text, err := DecodeBody([]byte(raw))
		verdict(t, raw, err)
		if err != nil {
			require.ErrorContains(t, err, "save it as UTF-8")
			return
		}
		require.True(t, utf8.Valid(text))
		require.NotContains(t, string(text), "\x00")
		again, err := DecodeBody(text)
		require.NoError(t, err)
		require.Equal(t, string(text), string(again))
	})
}
