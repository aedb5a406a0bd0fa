package podspec

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzRead checks that a template, which no schema has seen, gives a game container or is blamed on a field.
func FuzzRead(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{`{"spec":{"containers":[{"name":"game","image":"game"}]}}`},
		Bad: []string{
			"", "{}", `{"spec":{"containers":[{"resources":{"limits":{"cpu":"much"}}}]}}`,
			`{"spec":{"containers":[{"name":"game","Image":"game"}]}}`,
		},
	}.Add(f)
	read := func(t *testing.T, text string) (Spec, error) {
		var spec agonesv1.GameServerSpec
		spec.Template.Raw = []byte(text)
		before := spec.DeepCopy()
		read, err := Read(&spec, nil, standard())
		require.Equal(t, before, &spec, "the spec belongs to a shared cache")
		return read, err
	}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := read(t, text)
		verdict(t, text, err)
		spaced, spacedErr := read(t, " "+text+"\r\n")
		fuzztest.SameVerdict(t, err, spacedErr, "with spaces around it")
		if err != nil {
			require.Regexp(t, `^spec\.(template|container)`, err.Error())
			return
		}
		require.True(t, json.Valid([]byte(text)))
		require.Equal(t, spec.pod, spaced.pod)
		require.True(t, slices.ContainsFunc(spec.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == spec.spec.Container }))
	})
}
