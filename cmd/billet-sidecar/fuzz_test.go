package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzParseGates checks that gates mean the same however they are written, and that none is passed over.
func FuzzParseGates(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"", "SidecarContainers=false&PlayerTracking=true", " a = TRUE ,b=0,", "=1"},
		Bad:  []string{"a", "a=yes", "a=true;b=true"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		gates, err := parseGates(text)
		verdict(t, text, err)
		retyped, _ := parseGates(" " + strings.ReplaceAll(fuzztest.Upper(text), "&", ",") + "\r\n")
		require.Equal(t, gates, retyped)
		if err != nil {
			var blamed string
			_, scanErr := fmt.Sscanf(err.Error(), "--feature-gates: %q", &blamed)
			require.NoError(t, scanErr, err)
			require.Contains(t, text, blamed)
			return
		}
		_, err = parseGates(strings.TrimSpace(text) + "&Last")
		require.ErrorContains(t, err, `"Last"`)

		var plain []string
		for name, on := range gates {
			plain = append(plain, fmt.Sprint(name, "=", on))
		}
		again, err := parseGates(strings.Join(plain, "&") + "&Last=true")
		require.NoError(t, err)
		gates["last"] = true
		require.Equal(t, gates, again)
	})
}
