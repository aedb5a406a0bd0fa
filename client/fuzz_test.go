package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{" EU.example.com", "[::1]:8443", "::1", "https://eu/", "eu:0", "eu,us", "0[0", "[\teu]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if endpoint, err := parseEndpoint(text); err == nil {
			again, err := parseEndpoint(endpoint)
			require.NoError(t, err)
			require.Equal(t, endpoint, again)
		}
	})
}
