package takeback

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzDecode checks that no item is lost or changed when a batch that was read is stored again.
func FuzzDecode(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{versionOne, `{"v":1,"duties":[{"heldNothing":true},null]}`},
		Bad:  []string{"", "null", `{"v":2,"duties":[{}]}`, versionOne[:len(versionOne)-1], `{"v":1,"duties":[{},{"attempt":5}]}`},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := decode(&corev1.ConfigMap{Data: map[string]string{field: text}})
		verdict(t, text, err)
		if err != nil {
			require.ErrorContains(t, err, field)
			require.Zero(t, first, "no part of an unreadable batch is taken back")
			return
		}
		require.Equal(t, version, first.Version)
		second, err := decode(encode("name", first.Destination, first.Items))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%q", first.Destination), fmt.Sprintf("%q", second.Destination)) // an empty list may come back as none
		require.Len(t, second.Items, len(first.Items))
		for i, item := range first.Items {
			require.True(t, item.NotBefore.Equal(second.Items[i].NotBefore))
			item.NotBefore = second.Items[i].NotBefore
			require.Equal(t, item, second.Items[i])
		}
	})
}
