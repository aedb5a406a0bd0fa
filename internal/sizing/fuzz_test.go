package sizing

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// FuzzTimetable checks that a schedule never asks to be looked at again in the past, which would spin the controller,
// that it does not start sooner than it says, and that a mistake names its field.
func FuzzTimetable(f *testing.F) {
	accepted := map[[3]string]bool{
		{"0 18 * * 5", "4h", "Europe/Paris"}: true, {"@every 1s", "-1h", ""}: true, {"", "", ""}: true,
		{"0 0 30 2 *", "1h", "UTC"}: false, {"0 18 * * 5", "4", ""}: false, {"0 18 * * 5", "4h", "Paris"}: false, {"TZ=UTC", "", ""}: false,
	}
	for seed := range accepted {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, start, duration, zone string) {
		var schedule autoscalingv1.Schedule
		schedule.ActivePeriod.StartCron, schedule.ActivePeriod.Duration, schedule.ActivePeriod.Timezone = start, duration, zone
		table, err := parseTimetable(&schedule)
		if want, known := accepted[[3]string{start, duration, zone}]; known {
			require.Equal(t, want, err == nil, err)
		}
		if err != nil {
			require.Regexp(t, `^activePeriod\.(startCron|duration|timezone): `, err.Error())
			return
		}
		now := time.Date(2030, time.March, 31, 1, 0, 0, 0, time.UTC) // as Europe's clocks go forward
		active, until := table.at(now)
		require.True(t, until.IsZero() || until.After(now), until)
		require.True(t, active || start != "" && duration != "", "with no periods, it always applies")
		if !until.IsZero() && !strings.HasPrefix(start, "@every") { // which counts from whenever it is asked
			still, _ := table.at(until.Add(-time.Nanosecond))
			require.Equal(t, active, still, "it changed before %v", until)
		}
	})
}

// FuzzBufferSize checks that a percentage gives the fewest spare servers that make up that share of all.
func FuzzBufferSize(f *testing.F) {
	for _, seed := range []string{"25%", "1%", "99%", "100%", "0%", "5", "0", "-1", "2.5%"} {
		f.Add(seed, uint32(7))
	}
	plain := regexp.MustCompile(`^(-?\d{1,9})(%?)$`)
	f.Fuzz(func(t *testing.T, text string, inUse uint32) {
		given := intstr.Parse(text)
		size, err := ParseBufferSize(given)
		if parts := plain.FindStringSubmatch(text); parts != nil {
			value, _ := strconv.ParseInt(parts[1], 10, 64)
			want := BufferSize{Value: value, Percent: parts[2] != ""}
			require.Equal(t, value > 0 && (!want.Percent || value < 100), err == nil, err)
			require.True(t, err != nil || size == want, size)
		}
		if err != nil {
			require.ErrorContains(t, err, strconv.Quote(given.String()))
			return
		}
		used := int64(inUse) + 1
		spare := size.spare(used)
		require.Positive(t, spare)
		if !size.Percent {
			require.Equal(t, size.Value, spare)
			return
		}
		enough := func(spare int64) bool { return 100*spare >= size.Value*(used+spare) }
		require.True(t, enough(spare) && !enough(spare-1), "%d spare beside %d in use", spare, used)
	})
}
