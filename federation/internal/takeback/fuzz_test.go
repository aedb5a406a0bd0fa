package takeback

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// FuzzDecode checks that no duty is lost or changed when a batch that was read is stored again.
func FuzzDecode(f *testing.F) {
	f.Add(versionOne)
	f.Add(`{"v":1,"duties":[{},null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := decode(&corev1.ConfigMap{Data: map[string]string{field: text}})
		if err != nil {
			return
		}
		second, err := decode(encode("name", first.Destination, first.Duties))
		require.NoError(t, err)
		require.Len(t, second.Duties, len(first.Duties))
		for i, duty := range first.Duties {
			require.Equal(t, duty.Attempt, second.Duties[i].Attempt)
			require.True(t, duty.NotBefore.Equal(second.Duties[i].NotBefore))
		}
	})
}
