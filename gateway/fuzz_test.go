package gateway

import (
	"math"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzParseTimeout checks that gRPC's form means what gRPC says, and that a mistake names the header.
func FuzzParseTimeout(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"2S", "500m", "3M", "1H", "7u", "9n", "1.5s", "1m30s"},
		Bad:  []string{"m", "5", "0S", "-1S", "99999999H", "99999999999H"},
	}.Add(f)
	grpcForm := regexp.MustCompile(`^(\d{1,8})([HMSmun])$`)
	units := map[string]time.Duration{"H": time.Hour, "M": time.Minute, "S": time.Second, "m": time.Millisecond, "u": time.Microsecond, "n": 1}
	f.Fuzz(func(t *testing.T, text string) {
		if text == "" { // no header
			return
		}
		timeout, err := parseTimeout(text)
		verdict(t, text, err)
		if parts := grpcForm.FindStringSubmatch(text); parts != nil {
			count, _ := strconv.ParseInt(parts[1], 10, 64)
			unit := int64(units[parts[2]])
			require.Equal(t, count > 0 && count <= math.MaxInt64/unit, err == nil, err)
			require.True(t, err != nil || int64(timeout) == count*unit, timeout)
		}
		if err != nil {
			require.ErrorContains(t, err, timeoutHeader)
			require.Less(t, len(err.Error()), 2000)
			return
		}
		require.Positive(t, timeout)
		again, err := parseTimeout(timeout.String())
		require.NoError(t, err)
		require.Equal(t, timeout, again)
	})
}
