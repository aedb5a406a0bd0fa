package certs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzParseRoots checks that no certificate is passed over in silence, whatever stands between two of them.
func FuzzParseRoots(f *testing.F) {
	authority, err := NewAuthority("fuzz")
	require.NoError(f, err)
	root := string(authority.CertPEM())
	verdict := fuzztest.Seeds{
		Good: []string{"", root + root, "# ours\n" + root},
		Bad:  []string{"text", root + "\ufeff-----BEGIN CERTIFICATE-----\r\n", root + root[:len(root)/2]},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		if around, err := parseRoots(CAFile, []byte(root+text+"\n"+root)); err == nil {
			require.GreaterOrEqual(t, len(around), 2)
			require.Equal(t, around[0].Raw, around[len(around)-1].Raw)
		}
		roots, err := parseRoots(CAFile, []byte(text))
		verdict(t, text, err)
		for _, saved := range fuzztest.Resaved(text) {
			same, sameErr := parseRoots(CAFile, []byte(saved))
			fuzztest.SameVerdict(t, err, sameErr, saved)
			require.Equal(t, roots, same)
		}
		if err != nil {
			require.ErrorContains(t, err, CAFile)
			return
		}
		require.GreaterOrEqual(t, len(roots), strings.Count(text, "-----BEGIN CERTIFICATE-----\n"))
	})
}
