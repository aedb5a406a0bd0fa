package sizing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

func TestOffSchedule(t *testing.T) {
	const (
		always  = `{type: Buffer, buffer: {bufferSize: 1, maxReplicas: 9}}`
		open    = `{type: Schedule, schedule: {activePeriod: {startCron: "0 11 * * *", duration: 2h}}}`
		closed  = `{type: Schedule, schedule: {activePeriod: {startCron: "0 18 * * *", duration: 2h}}}`
		ended   = `{type: Schedule, schedule: {between: {end: "2020-01-01T00:00:00Z"}}}`
		garbled = `{type: Schedule, schedule: {activePeriod: {startCron: "at dusk", duration: 2h}}}`
	)
	for text, want := range map[string]bool{
		always: false, open: false, closed: true, ended: true, garbled: false,
		`{type: Chain, chain: [` + closed + `,` + ended + `]}`:  true,
		`{type: Chain, chain: [` + closed + `,` + open + `]}`:   false,
		`{type: Chain, chain: [` + closed + `,` + always + `]}`: false,
	} {
		var policy autoscalingv1.Policy
		require.NoError(t, yaml.UnmarshalStrict([]byte(text), &policy))
		require.Equal(t, want, OffSchedule(&policy, time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)), text)
	}
}
