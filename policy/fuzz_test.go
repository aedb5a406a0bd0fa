package policy

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

func FuzzParseEndpoint(f *testing.F) {
	seeds := map[string]string{
		"EU.example.com": "eu.example.com:443", "eu:65535": "eu:65535", "[::1]:8443": "[::1]:8443", "::1": "[::1]:443",
		"https://eu/": "", "eu:0": "", "eu:65536": "", "eu,us": "", "": "",
	}
	for text := range seeds {
		f.Add(text)
	}
	plain := regexp.MustCompile(`^([a-zA-Z0-9]{1,20}(?:[.-][a-zA-Z0-9]{1,20}){0,5})(?::([1-9]\d{0,8}))?$`)
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, ok := parseEndpoint(text)
		require.Equal(t, ok, endpoint != "")
		if want, known := seeds[text]; known {
			require.Equal(t, want, endpoint)
		}
		if parts := plain.FindStringSubmatch(text); parts != nil {
			port, _ := strconv.Atoi(cmp.Or(parts[2], "443"))
			require.Equal(t, port <= 65535, ok)
			require.True(t, !ok || endpoint == fmt.Sprint(strings.ToLower(parts[1]), ":", port), endpoint)
		}
		_, raised := parseEndpoint(fuzztest.Upper(text))
		require.Equal(t, ok, raised, "letter case does not count")
		if ok {
			_, _, err := net.SplitHostPort(endpoint)
			require.NoError(t, err)
			again, _ := parseEndpoint(endpoint)
			require.Equal(t, endpoint, again)
		}
	})
}
