package takeback

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// FuzzDecode checks that no item is lost or changed when a batch that was read is stored again.
func FuzzDecode(f *testing.F) {
	f.Add(versionOne)
	f.Add(`{"v":1,"duties":[{},null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := decode(&corev1.ConfigMap{Data: map[string]string{field: text}})
		if err != nil {
			return
		}
		second, err := decode(encode("name", first.Destination, first.Items))
		require.NoError(t, err)
		require.Len(t, second.Items, len(first.Items))
		for i, item := range first.Items {
			require.Equal(t, item.Attempt, second.Items[i].Attempt)
			require.True(t, item.NotBefore.Equal(second.Items[i].NotBefore))
		}
	})
}
