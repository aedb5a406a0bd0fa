package crds_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryExampleIsAccepted(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for pattern, manifests := range map[string]*regexp.Regexp{
		"../../examples/*.yaml":     regexp.MustCompile(`(?s)(.+)`),
		"../../docs/resources/*.md": regexp.MustCompile("(?s)```yaml\n(.*?)```"),
	} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, files, pattern)
		for _, file := range files {
			t.Run(filepath.Base(file), func(t *testing.T) {
				text, err := os.ReadFile(file)
				require.NoError(t, err)
				found := manifests.FindAllStringSubmatch(string(text), -1)
				require.NotEmpty(t, found, "it has no example")
				for _, match := range found {
					for document := range strings.SplitSeq(match[1], "\n---\n") {
						require.NoError(t, api.tryCreate(t, document), document)
					}
				}
			})
		}
	}
}
