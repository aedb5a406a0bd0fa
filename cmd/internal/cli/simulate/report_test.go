package simulate

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLengthsInAnotherUnitAreWarnedOf(t *testing.T) {
	for length, warned := range map[time.Duration]bool{23 * time.Millisecond: true, 33 * time.Minute: false, 33 * time.Hour: true} {
		report, err := Run(t.Context(), nil, Trace{Matches: []Match{{Start: time.Unix(2e9, 0), Length: length}}}, time.Minute)
		require.NoError(t, err)
		assert.Equal(t, warned, strings.Contains(strings.Join(report.Warnings, "\n"), "another unit"), length)
	}
}
