package cli

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzParsePortRange holds the parser to the flag's grammar.
func FuzzParsePortRange(f *testing.F) {
	for _, seed := range []string{"voice=9000-9100", " voice = +1 - 2 ", "voice=9000", "=1-2", "a=1--2", "a=1-4294967298"} {
		f.Add(seed)
	}
	const space = `[[:space:]\pZ\x{85}]*`
	grammar := regexp.MustCompile(`^([^=]*)=` + space + `(\+?\d+)` + space + `-` + space + `([+-]?\d+)` + space + `$`)
	f.Fuzz(func(t *testing.T, text string) {
		name, span, ok := parsePortRange(text)
		parts := grammar.FindStringSubmatch(text)
		if parts == nil {
			require.False(t, ok)
			return
		}
		low, lowErr := strconv.ParseInt(parts[2], 10, 32)
		high, highErr := strconv.ParseInt(parts[3], 10, 32)
		wantName := strings.TrimSpace(parts[1])
		require.Equal(t, wantName != "" && lowErr == nil && highErr == nil, ok)
		if ok {
			require.Equal(t, []any{wantName, low, high}, []any{name, int64(span.Min), int64(span.Max)})
		}
	})
}
