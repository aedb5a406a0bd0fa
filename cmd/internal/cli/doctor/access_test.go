package doctor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestRulesAreReadAsTheAllocatorSeesThem(t *testing.T) {
	const text = "rules:\r\n- {identities: [open], namespaces: [team-a], verbs: [allocate]}\r\n"
	wide := "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
	volume := &corev1.ConfigMapVolumeSource{Items: []corev1.KeyToPath{{Key: "stored", Path: "rules.yaml"}}}
	for name, stored := range map[string]*corev1.ConfigMap{
		"byte-order mark": {Data: map[string]string{"stored": "\ufeff" + text}},
		"UTF-16":          {BinaryData: map[string][]byte{"stored": []byte(wide)}},
	} {
		rules, err := mountedRules(stored, volume, "rules.yaml")
		require.NoError(t, err, name)
		require.Equal(t, []string{`on line 2, for "open",`}, rules.Unconfined(), name)
	}
}
