package client

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

func FuzzParseEndpoint(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{" EU.example.com", "eu:65535", "[::1]:8443", "::1", "https://eu/"},
		Bad:  []string{"", "eu:0", "eu:65536", "eu,us", "0[0", "[\teu]", "http://eu"},
	}.Add(f)
	plain := regexp.MustCompile(`^([a-z0-9.-]+)(?::([1-9]\d{0,8}))?$`)
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := parseEndpoint(text)
		verdict(t, text, err)
		pasted, _ := parseEndpoint("\t" + fuzztest.Upper(text) + " \r\n")
		require.Equal(t, endpoint, pasted, "letter case and spaces around it do not count")
		if parts := plain.FindStringSubmatch(text); parts != nil {
			port, _ := strconv.Atoi(cmp.Or(parts[2], "443"))
			require.Equal(t, port <= 65535, err == nil, err)
			require.True(t, err != nil || endpoint == fmt.Sprint(parts[1], ":", port), endpoint)
		}
		if err != nil {
			require.ErrorContains(t, err, strconv.Quote(text))
			return
		}
		_, _, err = net.SplitHostPort(endpoint)
		require.NoError(t, err)
		again, err := parseEndpoint(endpoint)
		require.NoError(t, err)
		require.Equal(t, endpoint, again)
	})
}
