package textfile

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a\r\nb\r", "\ufeffa", "\xff\xfea\x00", "\x00a\xd8\x00", "caf\xe9"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if text, err := DecodeBody(raw); err == nil {
			require.True(t, utf8.Valid(text))
			again, err := DecodeBody(text)
			require.NoError(t, err)
			require.Equal(t, string(text), string(again))
		}
	})
}
