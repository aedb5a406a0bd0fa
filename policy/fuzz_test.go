package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"EU.example.com", "[::1]:8443", "::1", "https://eu/", "eu:0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if endpoint, ok := parseEndpoint(text); ok {
			again, ok := parseEndpoint(endpoint)
			require.True(t, ok, endpoint)
			require.Equal(t, endpoint, again)
		}
	})
}
