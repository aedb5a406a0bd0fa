//go:build compat

package compat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestChartSchema(t *testing.T) {
	t.Parallel()
	const values, valuesSchema = "charts/billet/values.yaml", "charts/billet/values.schema.json"
	before, after := parseSchema(t, read(t, released(t, valuesSchema))), parseSchema(t, read(t, today(t, valuesSchema)))
	require.NotEmpty(t, before.child("properties"))
	require.Empty(t, narrowings("values", before, after, parseSchema(t, read(t, today(t, values)))))
}

// The installation has the released defaults spelt out, as in a copy of values.yaml, and every option of the released chart's tests.
func TestChartUpgrade(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{Manifest: []byte(read(t, released(t, "test/chart/testdata/cluster.yaml")))})
	helm := func(args ...string) string {
		return run(t, "", tool(t, "helm"), append(args, "--kubeconfig", cluster.Kubeconfig, "--namespace", "billet-system")...)
	}
	defaults, everything := released(t, "charts/billet/values.yaml"), released(t, "test/chart/testdata/everything.yaml")
	helm("install", "billet", released(t, "charts/billet"), "-f", defaults, "-f", everything, "--set", "clusterName=eu")
	helm("upgrade", "billet", today(t, "charts/billet"), "--reset-then-reuse-values")
	require.Contains(t, helm("get", "manifest", "billet"), "--take-back=false", "the installation's values are kept")

	// Some mistakes are refused by the templates, and only in some modes.
	before := parseSchema(t, read(t, released(t, "charts/billet/values.schema.json")))
	for _, path := range []string{"mode", "tls.mode"} {
		field := before
		for name := range strings.SplitSeq(path, ".") {
			field = field.child("properties").child(name)
		}
		require.NotEmpty(t, field.list("enum"), path)
		for _, value := range field.list("enum") {
			helm("template", "billet", today(t, "charts/billet"), "-f", defaults, "--set", "clusterName=eu,"+path+"="+value.(string))
		}
	}
}
