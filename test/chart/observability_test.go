//go:build chart

package chart

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestConsoleIsOnAndNotExposed(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	manifest := shell.Run(t, template+variants["everything"])
	require.Contains(t, manifest, "--console-port=8452")
	require.Equal(t, 1, strings.Count(manifest, "8452"), "no container port, Service or NetworkPolicy names it")
	require.NotContains(t, shell.Run(t, template+"--set allocator.console=false"), "--console-port")
}

func TestAllocationLogIsTurnedOffByAVariable(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	require.NotContains(t, shell.Run(t, template), "LOG_ALLOCATIONS")
	manifest := shell.Run(t, template+"--set allocator.logAllocations=false")
	require.Regexp(t, `name: LOG_ALLOCATIONS\s+value: "false"`, manifest)
	require.NotContains(t, manifest, "--log-allocations", "a released image would refuse the flag")
}

func TestAlertsAndDashboardArriveWhole(t *testing.T) {
	t.Parallel()
	file := func(name string) []byte {
		text, err := os.ReadFile("../../charts/billet/files/" + name)
		require.NoError(t, err)
		return text
	}
	objects := decode(t, newShell(t).Run(t, template+variants["everything"]+" -s templates/monitoring.yaml"))
	require.Len(t, objects, 2)
	for _, object := range objects {
		if object.GetKind() == "ConfigMap" {
			require.Equal(t, "1", object.GetLabels()["grafana_dashboard"])
			require.JSONEq(t, string(file("dashboard.json")), object.Object["data"].(map[string]any)["billet.json"].(string))
			continue
		}
		spec, err := yaml.Marshal(object.Object["spec"])
		require.NoError(t, err)
		require.YAMLEq(t, string(file("alerts.yaml")), string(spec))
		require.Equal(t, "prometheus", object.GetLabels()["release"])
	}
}
