package crds_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBadPoliciesAreRefused(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	for spec, field := range map[string]string{
		`priority: -1`:                     "priority",
		`weight: null`:                     "weight",
		`connectionInfo: {clusterName: a}`: "connectionInfo.namespace",
		`connectionInfo: {namespace: a, allocationEndpoints: []}`:            "connectionInfo.allocationEndpoints",
		`connectionInfo: {namespace: a, serverCa: "-----BEGIN CERTIFICATE"}`: "connectionInfo.serverCa",
	} {
		requireRefused(t, api.tryCreate(t, policy, "spec: {"+spec+"}"), "spec."+field)
	}
}

func TestAPolicysTimeoutIsAPositiveDuration(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	stored := api.create(t, policy, `metadata: {name: stored}`)
	annotated := func(timeout string) string {
		return `metadata: {annotations: {billet.dev/timeout: ` + strconv.Quote(timeout) + `}}`
	}
	for _, timeout := range []string{"750ms", "1.5s", "1m30s", " 2S ", ""} {
		require.NoError(t, api.tryCreate(t, policy, annotated(timeout)), timeout)
	}
	for _, timeout := range []string{"2", "0s", "-1s", "soon", "2 s"} {
		requireRefused(t, api.tryCreate(t, policy, annotated(timeout)), `metadata.annotations["billet.dev/timeout"]`)
		requireRefused(t, api.tryPatch(t, stored, annotated(timeout)), `metadata.annotations["billet.dev/timeout"]`)
	}
}
