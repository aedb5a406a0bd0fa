package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzParseGates checks that whatever is read means the same when written plainly.
func FuzzParseGates(f *testing.F) {
	for _, seed := range []string{"", "SidecarContainers=false&PlayerTracking=true", " a = TRUE ,b=0,", "a", "=1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		gates, err := parseGates(text)
		if err != nil {
			return
		}
		var plain []string
		for name, on := range gates {
			plain = append(plain, fmt.Sprint(name, "=", on))
		}
		again, err := parseGates(strings.Join(plain, "&"))
		require.NoError(t, err)
		require.Equal(t, gates, again)
	})
}
