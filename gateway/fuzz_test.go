package gateway

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseTimeout(f *testing.F) {
	for _, seed := range []string{"2S", "500m", "1.5s", "1m30s", "m", "-1S", "99999999999H"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text == "" { // no header
			return
		}
		if timeout, err := parseTimeout(text); err == nil {
			require.Positive(t, timeout)
			again, err := parseTimeout(timeout.String())
			require.NoError(t, err)
			require.Equal(t, timeout, again)
		}
	})
}
