package podspec

import (
	"testing"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// FuzzRead checks that a bad template, which no schema has seen, is blamed on a field and stops nothing else.
func FuzzRead(f *testing.F) {
	f.Add(`{"spec":{"containers":[{"name":"game","image":"game"}]}}`)
	f.Add(`{"spec":{"containers":[{"resources":{"limits":{"cpu":"much"}}}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var spec agonesv1.GameServerSpec
		spec.Template.Raw = []byte(text)
		if _, err := Read(&spec, nil, standard()); err != nil {
			require.Regexp(t, `^spec\.(template|container)`, err.Error())
		}
	})
}
