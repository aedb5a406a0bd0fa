package reaper

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestJudge(t *testing.T) {
	const (
		ended   = `{terminated: {}}`
		running = `{running: {}}`
		waiting = `{waiting: {}}`
	)
	graceEnd := time.Unix(1000, 0)
	pod := func(phase, sidecar, game string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{Time: graceEnd}}}
		require.NoError(t, yaml.Unmarshal([]byte(`{spec: {nodeName: n1, initContainers: [{name: sdk}], containers: [{name: game}]},
			status: {phase: `+phase+`,
			initContainerStatuses: [{name: sdk, state: `+sidecar+`}], containerStatuses: [{name: game, state: `+game+`}]}}`), pod))
		return pod
	}
	assert.Equal(t, Action{Patience: time.Second}, Judge(pod("Failed", ended, ended), time.Minute, graceEnd.Add(59*time.Second)))

	held := pod("Failed", ended, ended)
	held.Finalizers, held.DeletionGracePeriodSeconds = []string{"example.com/audit"}, new(int64(0))
	for name, tc := range map[string]struct {
		pod      *corev1.Pod
		waitsFor string
	}{
		"all ended":                   {pod("Running", ended, ended), ""},
		"failed before it started":    {pod("Failed", ended, waiting), ""},
		"the game runs":               {pod("Running", ended, running), "Node n1 to report the end of container game;"},
		"the sidecar runs":            {pod("Running", running, ended), "container sdk;"},
		"may have started since":      {pod("Pending", waiting, "{}"), "container sdk, game;"},
		"called failed, yet it runs":  {pod("Failed", ended, running), "container game;"},
		"held by another's finalizer": {held, "finalizer example.com/audit"},
	} {
		action := Judge(tc.pod, time.Minute, graceEnd.Add(72*time.Hour))
		assert.Equal(t, tc.waitsFor == "", action.Force, name)
		assert.Contains(t, action.WaitsFor, tc.waitsFor, name)
	}
}
