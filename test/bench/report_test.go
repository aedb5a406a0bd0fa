package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRowsAreJudgedByTheirMedian(t *testing.T) {
	r := newReport()
	r.add(allocating, row{"ratio", "ms", series{2, 6, 12}, series{2, 4, 4}, atMost(1.2)})
	r.add(allocating, row{"figure", "MB", series{70}, nil, atMost(75)})
	r.add(allocating, row{"no figure", "", nil, nil, atLeast(0)})
	assert.Equal(t, `
### Allocating

| Work | Billet | Floor | Ratio | Target | Result |
|---|---|---|---|---|---|
| ratio | 6 ms (2–12) | 4 ms (2–4) | 1.5 (1–3) | ≤ 1.2 | **missed** |
| figure | 70 MB |  |  | ≤ 75 MB | met |
| no figure |  |  |  | ≥ 0 | **missed** |
`, r.String())
}

func TestParseBenchmarks(t *testing.T) {
	assert.Equal(t, results{"BenchmarkPlan/regions=200": {"ns/op": {41, 43}, "B/op": {7, 8}}},
		parseBenchmarks("goos: linux\nBenchmarkPlan/regions=200-2 \t 9\t 41 ns/op\t 7 B/op\nBenchmarkPlan/regions=200 9 43 ns/op 8 B/op\nPASS\n"))
}

func TestTheFurthestShareCountsOnEitherSide(t *testing.T) {
	assert.InDelta(t, 0, percentFromEven([]float64{2, 2, 2}), 1e-9)
	assert.InDelta(t, 100, percentFromEven([]float64{4, 1, 1}), 1e-9)
	assert.InDelta(t, 50, percentFromEven([]float64{5, 5, 2}), 1e-9)
}

func TestTheBestRatioLeavesTheAllocatorsOut(t *testing.T) {
	var floor, load runs
	floor.add(cost{apiServer: 5, harness: 1})
	load.add(cost{apiServer: 6, allocators: 100, harness: 2})
	assert.Equal(t, series{0.75}, load.bestRatio(floor))
	assert.Empty(t, load.bestRatio(runs{}))
}
