package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/test/bench/gauge"
)

const pendingTakeBacks = "billet_take_backs_pending"

// A quantity is something that must not grow.
type quantity struct {
	name, metric string
	scale        float64
	// slack is the growth that is only noise, beside a tenth of the earlier value.
	slack float64
	// ceiling is set for a table that holds a minute or two of work by design. It must stay under that instead.
	ceiling float64
}

// A trend is one quantity of one process, over time.
type trend struct {
	process string
	quantity
	values gauge.Series
}

func quantities(rate float64) (ofAll, ofAllocators []quantity) {
	// Outages hold up some matches, and with them their keys and goroutines.
	held := 5 * rate
	ofAll = []quantity{
		{name: "goroutines", metric: "go_goroutines", scale: 1, slack: held},
		{name: "heap goal, MB", metric: "go_memstats_next_gc_bytes", scale: 1e-6, slack: 3},
		{name: "RSS, MB", metric: "process_resident_memory_bytes", scale: 1e-6, slack: 3},
		{name: "open files", metric: "process_open_fds", scale: 1, slack: 3},
	}
	return ofAll, slices.Concat(ofAll, []quantity{
		{name: "keys held here", metric: "billet_pool_keys", scale: 1, slack: held},
		{name: "keys held by peers", metric: `billet_keys{table="peers"`, scale: 1, slack: held},
		{name: "keys lately answered", metric: `billet_keys{table="recent"`, scale: 1, ceiling: rate * 130},
		{name: "pending take-backs", metric: pendingTakeBacks, scale: 1, ceiling: rate * 60},
	})
}

// follow reads every process until ctx ends. A frozen one answers when it thaws.
func follow(ctx context.Context, federation *sandbox.Federation, every time.Duration, rate float64) ([]*trend, error) {
	var all []*trend
	byService := map[*sandbox.Service][]*trend{}
	watch := func(process string, service *sandbox.Service, quantities []quantity) {
		for _, q := range quantities {
			t := &trend{process: process, quantity: q}
			all, byService[service] = append(all, t), append(byService[service], t)
		}
	}
	ofAll, ofAllocators := quantities(rate)
	for _, name := range []string{"eu", "us", "asia"} {
		region := federation.Region(name)
		for i, allocator := range region.Allocators {
			watch(fmt.Sprint(name, " allocator ", i+1), allocator, ofAllocators)
		}
		watch(name+" controller", region.Controller, ofAll)
	}
	started := map[*sandbox.Service]int{}
	for service := range byService {
		started[service] = service.PID()
	}
	for sleep(ctx, every) {
		for service, trends := range byService {
			exposition, err := service.Metrics(context.WithoutCancel(ctx))
			if err != nil || service.PID() != started[service] {
				return nil, errors.Join(fmt.Errorf("%s has crashed:\n%s", trends[0].process, federation.LastWords(ctx)), err)
			}
			for _, t := range trends {
				value, err := gauge.Metric(exposition, t.metric)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", t.process, err)
				}
				t.values = append(t.values, value*t.scale)
			}
		}
	}
	return all, nil
}

// awaitTakeBacks fails unless every take-back ends once the outages have.
func awaitTakeBacks(ctx context.Context, entry *sandbox.Region) error {
	return sandbox.Await(ctx, "the last take-backs", func(ctx context.Context) error {
		for _, allocator := range entry.Allocators {
			exposition, err := allocator.Metrics(ctx)
			if pending, missing := gauge.Metric(exposition, pendingTakeBacks); err != nil || missing != nil || pending > 0 {
				return errors.Join(fmt.Errorf("%v are pending", pending), err, missing)
			}
		}
		return nil
	})
}

const fifths = 5

// fifth is the median of one fifth of the run.
func (t *trend) fifth(i int) float64 {
	return t.values[i*len(t.values)/fifths : (i+1)*len(t.values)/fifths].Median()
}

// flat compares the last fifth with the second and third. The first is for warming up.
func (t *trend) flat() bool {
	if t.ceiling > 0 {
		return slices.Max(t.values) <= t.ceiling
	}
	return t.fifth(fifths-1) <= 1.1*max(t.fifth(1), t.fifth(2))+t.slack
}

func judge(trends []*trend) (table gauge.Table, err error) {
	table.Add("Process", "Median of", "First fifth", "Second", "Third", "Fourth", "Last", "Result")
	for _, t := range trends {
		cells := []string{t.process, t.name}
		for i := range fifths {
			cells = append(cells, gauge.Number(t.fifth(i)))
		}
		result := "flat"
		if !t.flat() {
			result, err = "**grows**", errors.Join(err, fmt.Errorf("%s: %s: it grows", t.process, t.name))
		} else if t.ceiling > 0 {
			result = "under " + gauge.Number(t.ceiling)
		}
		table.Add(append(cells, result)...)
	}
	return table, err
}
