package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzParsePortRange checks that whatever is read means the same when written plainly.
func FuzzParsePortRange(f *testing.F) {
	for _, seed := range []string{"voice=9000-9100", " voice = +1 - 2 ", "voice=9000", "=1-2", "a=1--2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if name, span, ok := parsePortRange(text); ok {
			nameAgain, spanAgain, ok := parsePortRange(fmt.Sprintf("%s=%d-%d", name, span.Min, span.Max))
			require.True(t, ok)
			require.Equal(t, name, nameAgain)
			require.Equal(t, span, spanAgain)
		}
	})
}
