package access

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzParse checks that a file gives whole rules or an error with its line, whatever its line ends.
func FuzzParse(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"rules:\n- identities: [lobby]\n  namespaces: ['*']\n  verbs: [allocate]\n  rate: 5\n  burst: 9\n", "rules: []"},
		Bad: []string{
			"", "rules: &a [*a]\n---\n", "rules:\n- identities: [lobby]\n  verbs: [allocate]\n",
			"rules: [{identities: a, namespaces: b, verbs: allocate, rate: NaN}]",
		},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse([]byte(text))
		verdict(t, text, err)
		require.NotEqual(t, rules == nil, err == nil, "a file gives rules or an error, never both")
		windows, windowsErr := Parse([]byte(fuzztest.CRLF(text)))
		fuzztest.SameVerdict(t, err, windowsErr, fuzztest.CRLF(text))
		if err != nil {
			require.Regexp(t, `^(line [1-9]\d*: |the file is empty)`, err.Error())
			return
		}
		require.Equal(t, rules, windows)
		for _, r := range rules.rules {
			require.NotEmpty(t, r.verbs)
			require.Subset(t, verbs, r.verbs)
			require.True(t, r.rate == 0 || r.rate > 0 && r.rate <= maxRate && r.burst > 0, "rate %v, burst %d", r.rate, r.burst)
			if !strings.ContainsAny(text, `*\!`) { // a star can also be written as an escape, or under a tag
				stranger := strings.Repeat("x", len(text))
				require.False(t, r.identities.MatchString(stranger) || r.namespaces.MatchString(stranger), "only a star matches what is not named")
			}
		}
	})
}
