package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

// results are what Go benchmarks reported, by name and then by unit.
type results map[string]map[string]series

var coreCount = regexp.MustCompile(`-\d+$`)

func parseBenchmarks(output string) results {
	all := results{}
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		if len(fields) < 4 || !strings.HasPrefix(line, "Benchmark") {
			continue
		}
		name := coreCount.ReplaceAllString(fields[0], "")
		if all[name] == nil {
			all[name] = map[string]series{}
		}
		for i := 2; i+1 < len(fields); i += 2 {
			if value, err := strconv.ParseFloat(fields[i], 64); err == nil {
				all[name][fields[i+1]] = append(all[name][fields[i+1]], value)
			}
		}
	}
	return all
}

func (r results) of(name, unit string) series {
	if len(r[name][unit]) == 0 {
		check(fmt.Errorf("%s reported no %s", name, unit))
	}
	return r[name][unit]
}

func (l *lab) goBench(pkg, pattern, benchtime string) results {
	output, err := exec.CommandContext(l.ctx, "go", "test", pkg, "-vet=off", "-run=^$", "-bench="+pattern,
		"-benchtime="+benchtime, fmt.Sprint("-count=", l.repeats)).CombinedOutput()
	if err != nil {
		check(fmt.Errorf("go test %s: %w\n%s", pkg, err, output))
	}
	return parseBenchmarks(string(output))
}

// choosing reports the plainest kind of request, and the kind that grows most with the pool.
func choosing(l *lab) {
	r := l.goBench("./cluster/internal/index", "^BenchmarkChoose$/././^and-update$", "100ms")
	var plainest, steepest row
	for _, kind := range []string{"fleet", "distributed", "rare-label", "list-value", "counter-priority"} {
		micros := func(servers int) series {
			return r.of(fmt.Sprintf("BenchmarkChoose/%s/servers=%d/and-update", kind, servers), "ns/op").Times(1e-3)
		}
		this := row{"The same, for the worst of five kinds of request (" + kind + ")", "µs", micros(100_000), micros(1000), atMost(2)}
		if plainest.billet == nil {
			plainest, steepest = this, this
		} else if this.billet.Over(this.floor).Median() > steepest.billet.Over(steepest.floor).Median() {
			steepest = this
		}
	}
	plainest.work = "Choosing a server and updating the index, 100,000 in the pool against 1,000"
	l.report.add(allocating, plainest)
	l.report.add(allocating, steepest)
}

func planning(l *lab) {
	r := l.goBench("./policy", "^BenchmarkPlan$/=200$", "300ms")
	l.report.add(failover, row{"A plan over 200 regions", "µs", r.of("BenchmarkPlan/regions=200", "ns/op").Times(1e-3), nil, atMost(50)})
}

func sidecar(l *lab) {
	r := l.goBench("./test/sidecar", "^Benchmark(Ready|Memory)$", "40x")
	l.report.add(starting, row{"SDK Ready call to state Ready, against one write", "ms", r.of("BenchmarkReady", "ready-ms"),
		r.of("BenchmarkReady", "write-ms"), atMost(5)})
	l.report.add(starting, row{"Sidecar's peak RSS over 40 matches", "MiB", r.of("BenchmarkMemory", "peak-MiB"), nil, atMost(25)})
}

func startup(l *lab) {
	const name = "BenchmarkZeroTo500Ready"
	r := l.goBench("./test/controller", "^"+name+"$", "1x")
	l.report.add(starting, row{"From 0 to 500 Ready, with simulated Pods", "s", r.of(name, "ms").Times(1e-3), nil, target{}})
	l.report.add(starting, row{"GameServer writes for each start", "", r.of(name, "writes/server"), nil, atMost(4)})
	l.report.add(starting, row{"Conflicts for each start", "", r.of(name, "conflicts/server"), nil, atMost(0)})
	l.report.add(starting, row{"Events for each start", "", r.of(name, "events/server"), nil, atMost(1)})

	const behind = "BenchmarkSmallFleetBehind1000"
	r = l.goBench("./test/controller", "^"+behind+"$", "1x")
	l.report.add(starting, row{"A one-server Fleet is Ready, during another's scale-up to 1,000", "s", r.of(behind, "ms").Times(1e-3),
		nil, target{}})
	l.report.add(starting, row{"That scale-up", "s", r.of(behind, "large-ms").Times(1e-3), nil, target{}})
}

func repairs(l *lab) {
	r := l.goBench("./test/controller", "^Benchmark(FailedPod|LostPool|AllocationReaches|Takeover)", "1x")
	for _, repair := range []struct {
		work, benchmark string
		target          target
	}{
		{"A server whose Pod failed leaves service", "FailedPodLeavesService", atMost(2000)},
		{"50 servers on lost Nodes are replaced and Ready, from the controller's return", "LostPoolIsReplacedAfterControllerReturns",
			atMost(5000)},
		{"An autoscaler reacts to an allocation", "AllocationReachesAutoscaler", atMost(1000)},
		{"A standby controller acts, after a crash", "Takeover/crash", atMost(20_000)},
		{"The same, after a clean stop", "Takeover/clean_stop", target{}},
	} {
		l.report.add(repairing, row{repair.work, "ms", r.of("Benchmark"+repair.benchmark, "ms"), nil, repair.target})
	}
}
