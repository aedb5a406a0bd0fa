package sizing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// FuzzTimetable checks that a schedule never asks to be looked at again in the past, which would spin the controller.
func FuzzTimetable(f *testing.F) {
	f.Add("0 18 * * 5", "4h", "Europe/Paris")
	f.Add("@every 1s", "-1h", "")
	f.Add("0 0 30 2 *", "1h", "UTC")
	f.Fuzz(func(t *testing.T, start, duration, zone string) {
		var schedule autoscalingv1.Schedule
		schedule.ActivePeriod.StartCron, schedule.ActivePeriod.Duration, schedule.ActivePeriod.Timezone = start, duration, zone
		if table, err := parseTimetable(&schedule); err == nil {
			now := time.Date(2030, time.March, 31, 1, 0, 0, 0, time.UTC)
			_, until := table.at(now)
			require.True(t, until.IsZero() || until.After(now), until)
		}
	})
}

func FuzzBufferSize(f *testing.F) {
	f.Add("25%", uint32(7))
	f.Add("100%", uint32(1))
	f.Fuzz(func(t *testing.T, text string, used uint32) {
		if size, err := ParseBufferSize(intstr.Parse(text)); err == nil {
			require.Positive(t, size.spare(int64(used)+1))
		}
	})
}
