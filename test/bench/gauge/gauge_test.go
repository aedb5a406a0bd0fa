package gauge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMetric(t *testing.T) {
	const exposition = "# HELP keys Keys.\nkeys{table=\"a b\"} 2\nkeys{table=\"c\"} 3e2\nkeys_total 7\n"
	for series, want := range map[string]float64{"keys": 302, `keys{table="c"`: 300, "keys_total": 7} {
		got, err := Metric(exposition, series)
		require.NoError(t, err)
		assert.Equal(t, want, got, series)
	}
	_, err := Metric(exposition, "key")
	assert.Error(t, err, "a missing metric must not read as a flat zero")
}

func TestSeries(t *testing.T) {
	assert.Equal(t, "2.5 ms (1–1235)", Series{3, 1234.6, 1, 2}.In("ms"))
	assert.Equal(t, "0.333", Series{1, 2}.Over(Series{3, 6}).In(""))
}
