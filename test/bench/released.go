package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/billet-project/billet/internal/bench"
)

// buildRelease builds the released billet with this run's GOFLAGS, and returns its path.
func (l *lab) buildRelease() string {
	unpack := exec.CommandContext(l.ctx, "hack/released")
	unpack.Stderr = os.Stderr
	dir := strings.TrimSpace(string(must(unpack.Output())))
	build := exec.CommandContext(l.ctx, "go", "-C", dir, "build", "-buildvcs=false", "-o", "bin/", "./cmd/billet")
	if output, err := build.CombinedOutput(); err != nil {
		check(fmt.Errorf("building the release: %w\n%s", err, output))
	}
	return filepath.Join(dir, "bin", "billet")
}

// A build is one version of Billet, as a region with the stock and an entry point in front of it.
type build struct {
	serving, entry *allocator
	local, keyed   runs
}

func (l *lab) startBuild(program string, s *stock) *build {
	defer func(usual string) { l.billet = usual }(l.billet)
	l.billet = program
	serving := l.startAllocator("serving", s.namespace)
	return &build{serving: serving, entry: l.startEntry(serving.route("near", serving.addr, 0))}
}

// againstRelease has today's build and the released one take turns at the same servers, and compares their CPU time.
func againstRelease(l *lab) {
	released, s := l.buildRelease(), l.theStock()
	today, release := l.startBuild(l.billet, s), l.startBuild(released, s)
	order := []*build{today, release}
	local := func(b *build) bench.Call { return s.taking(b.serving.asking(request(s.namespace, false), false)) }
	keyed := func(b *build) bench.Call { return s.taking(b.entry.asking(b.entry.via("near"), true)) }
	for _, b := range order {
		s.awaitKnown(b.serving)
		l.each(2*crowd, keyed(b)) // new processes open their connections
	}
	for range l.repeats {
		s.putBack()
		for _, b := range order {
			s.awaitKnown(today.serving, release.serving)
			b.local.add(l.rush(l.batch()/4, local(b), b.serving))
		}
		for _, b := range order {
			s.awaitKnown(today.serving, release.serving)
			b.keyed.add(l.rush(l.batch()/4, keyed(b), b.serving, b.entry))
		}
		slices.Reverse(order)
	}
	l.report.add(sinceRelease, row{"An allocation, local", "ms", today.local.allocators, release.local.allocators, atMost(0.5)})
	l.report.add(sinceRelease,
		row{"An allocation through a second cluster, with keys", "ms", today.keyed.allocators, release.keyed.allocators, atMost(0.5)})
}
