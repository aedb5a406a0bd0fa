package certs

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzParseRoots checks that no certificate is passed over in silence.
func FuzzParseRoots(f *testing.F) {
	authority, err := NewAuthority("fuzz")
	require.NoError(f, err)
	f.Add(bytes.Repeat(authority.CertPEM(), 2))
	f.Add(append(authority.CertPEM(), "\ufeff-----BEGIN CERTIFICATE-----\r\n"...))
	f.Fuzz(func(t *testing.T, text []byte) {
		if roots, err := parseRoots(CAFile, text); err == nil {
			require.GreaterOrEqual(t, len(roots), bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----\n")))
		}
	})
}
