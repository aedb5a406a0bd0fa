package display_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/cmd/internal/cli/display"
)

func TestTextStaysTextAndScriptsGetItBack(t *testing.T) {
	runes := rapid.OneOf(rapid.RuneFrom([]rune("a '\"\\\t\n\x1b\u009b\u202e\u2028é")), rapid.RuneFrom(nil, unicode.Cc))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(runes).Draw(t, "text")
		for _, format := range []display.Format{"", display.JSON, display.YAML} {
			var out strings.Builder
			require.NoError(t, format.Print(&out, []string{text}, func(page *display.Page) {
				page.Linef("%s", text)
				page.Table([][]string{{text, text}})
			}))
			require.NotRegexp(t, `[^\P{Cc}\n]|[\x{202e}\x{2028}]`, out.String())
			if format == "" {
				require.Equal(t, 2, strings.Count(out.String(), "\n"))
				continue
			}
			var back []string
			require.NoError(t, yaml.Unmarshal([]byte(out.String()), &back))
			require.Equal(t, []string{text}, back)
		}
	})
}

func TestPercent(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1e-6: "<0.1%", 1. / 3: "33.3%", 0.7: "70%", 0.99999: ">99.9%", 1: "100%"} {
		require.Equal(t, want, display.Percent(share))
	}
}
