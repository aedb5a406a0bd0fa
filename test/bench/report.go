package main

import (
	"cmp"
	"log"
	"strings"

	"github.com/billet-project/billet/test/bench/gauge"
)

type series = gauge.Series

// A section is a table's title.
type section string

const (
	allocating   section = "Allocating"
	sinceRelease section = "Against the release"
	scaling      section = "Scaling out"
	logging      section = "The allocation log"
	bursts       section = "Bursts"
	starting     section = "Starting servers"
	repairing    section = "Repairs"
	failover     section = "Routing"
	overloaded   section = "Overload"
	cpuTime      section = "Where the time goes"
	floors       section = "Bare writes"
	entryPoint   section = "The entry point alone"
	sizes        section = "Cost by size"
)

var layout = []struct {
	section
	head []string
}{
	{allocating, judgedHead},
	{sinceRelease, []string{"The allocators' CPU time, under 64 callers", "Today", "The release", "Ratio", "Target", "Result"}},
	{scaling, []string{"Load", "Three replicas", "One alone", "Ratio", "Target", "Result"}},
	{logging, []string{"The allocators' CPU time for each request", "With the line", "Without", "Ratio", "Target", "Result"}},
	{starting, judgedHead},
	{repairing, judgedHead},
	{failover, judgedHead},
	{overloaded, judgedHead},
	{bursts, []string{"Callers at once", "API server", "Served", "Refused", "Failed otherwise", "Last answer", "Peak RSS", "Target",
		"Result"}},
	{cpuTime, []string{"CPU time for one, under 64 callers", "API server", "Allocators", "etcd and the callers",
		"Best ratio of rates, if allocators cost nothing"}},
	{floors, []string{"Conditional write, 64 callers", "Rate", "API server's CPU time"}},
	{entryPoint, []string{"Regions", "Allocations a second per core", "With keys", "With keys, on gRPC's own transport", "Cores when idle",
		"Peak RSS"}},
	{sizes, []string{"What grows", "Usual size", "Usual", "Ten times", "Ratio", "Target", "Result", "Refusal past the limit"}},
}

var judgedHead = []string{"Work", "Billet", "Floor", "Ratio", "Target", "Result"}

// A target is a bound on a median. The zero target judges nothing.
type target struct {
	sign  string
	bound float64
}

func atMost(bound float64) target  { return target{"≤", bound} }
func atLeast(bound float64) target { return target{"≥", bound} }

// judge returns the cells for the target and the result.
func (t target) judge(figure series, unit string) (goal, result string) {
	if t == (target{}) {
		return "", ""
	}
	goal, result = strings.TrimSpace(t.sign+" "+gauge.Number(t.bound)+" "+unit), "**missed**"
	if median := figure.Median(); t.sign == "≤" && median <= t.bound || t.sign == "≥" && median >= t.bound {
		result = "met"
	}
	return goal, result
}

// A row's target applies to its ratio or, if it has no floor, to the figure itself.
type row struct {
	work, unit    string
	billet, floor series
	target        target
}

type report map[section]*gauge.Table

func newReport() report {
	r := report{}
	for _, table := range layout {
		r[table.section] = &gauge.Table{table.head}
	}
	return r
}

func (r report) add(in section, row row) {
	var ratio series
	goal, result := row.target.judge(row.billet, row.unit)
	if row.floor != nil {
		ratio = row.billet.Over(row.floor)
		goal, result = row.target.judge(ratio, "")
	}
	r.addCells(in, row.work, row.billet.In(row.unit), row.floor.In(row.unit), ratio.In(""), goal, result)
}

func (r report) addCells(in section, cells ...string) {
	log.Println("  ", strings.Join(cells, " | "))
	r[in].Add(cells...)
}

func (r report) String() string {
	var text string
	for _, table := range layout {
		if rows := *r[table.section]; len(rows) > 1 {
			text += "\n### " + string(table.section) + "\n\n" + rows.String()
		}
	}
	return cmp.Or(text, "Nothing was measured.\n")
}
