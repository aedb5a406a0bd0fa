package access

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	f.Add("rules:\n- identities: [lobby]\n  namespaces: ['*']\n  verbs: [allocate]\n  rate: 5\n  burst: 9\n")
	f.Add("rules: &a [*a]\n---\n")
	f.Add("rules: []")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse([]byte(text))
		require.NotEqual(t, rules == nil, err == nil, "a file gives rules or an error, never both")
	})
}
