//go:build promtool

package observability_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPromtool(t *testing.T) {
	path, err := exec.Command("../../hack/tool", "promtool").Output()
	require.NoError(t, err, "run hack/tool promtool to see why")
	promtool := func(args ...string) {
		output, err := exec.Command(strings.TrimSpace(string(path)), args...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	promtool("check", "rules", alertsFile)
	promtool("test", "rules", "testdata/alerts_test.yaml")

	// promtool parses only rules, so the dashboard's queries pose as some.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "1m"))
	}
	file := filepath.Join(t.TempDir(), "dashboard.yaml")
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o600))
	promtool("check", "rules", file)
}
