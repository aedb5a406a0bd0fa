package promises

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// patience bounds every wait for something that must happen.
const patience = 3 * time.Minute

// Options describe a run.
type Options struct {
	// Seed fixes the faults and the callers' choices, but not their timing. Two runs in one world need two seeds.
	Seed uint64
	// Namespace holds the Fleets and the policies.
	Namespace string
	// Local is for a single region without policies.
	Local bool
	// TakeBackGrace is the allocators'. Matches outlast it, so a short one needs fewer servers.
	TakeBackGrace time.Duration
	// NewsTime is how long news of a claim may take to reach another region while nothing is in its way. Unset, it is a second.
	NewsTime time.Duration
	// EndTime is how long news of a match's end may take to reach a watcher while nothing is in its way. Unset, it is a second.
	EndTime time.Duration
	// ClockAhead is how far ahead some regions' clocks are made to look, by shifting the times that cross their links.
	ClockAhead map[string]time.Duration

	// The run goes on until it has had this many of both.
	Allocations, Faults int
	// Troubles are those that the world can inflict. Without any, there are no faults.
	Troubles []Trouble

	// Callers each ask for one match after another, without waiting for it to end.
	Callers int
	// Pause is the longest between a caller's matches. The mean is half of it.
	Pause time.Duration
	// Kinds are drawn from evenly. Unset, all are.
	Kinds []Kind
	// Watchers follow the matches through the Go client.
	Watchers int

	// Logf hears of each round of faults, if it is set.
	Logf func(format string, args ...any)
}

// Run drives callers through faults, heals the world, waits for it to settle, and judges what happened.
// An error means that the world failed or did not recover. The Report then says nothing of stranded servers or watchers.
func Run(ctx context.Context, world World, options Options) (Report, error) {
	options.NewsTime, options.EndTime = cmp.Or(options.NewsTime, time.Second), cmp.Or(options.EndTime, time.Second)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{Options: options, world: world, history: newHistory(), replicas: world.Replicas()}
	if err := world.Observe(ctx, r.history); err != nil {
		return Report{}, fmt.Errorf("observing the servers: %w", err)
	}
	stopWatchers, err := r.startWatchers(ctx)
	if err != nil {
		return Report{}, err
	}
	defer stopWatchers()
	stopGames := r.startGames(ctx)
	defer stopGames()
	stopCallers, err := r.startCallers(ctx)
	if err != nil {
		return Report{}, err
	}
	if err = r.inflictFaults(ctx); err != nil {
		cancel()
	}
	if stopCallers(); err == nil {
		err = r.settle(ctx)
	}
	stopGames()
	stopWatchers()
	err = errors.Join(err, errors.Join(r.stuck...))
	report := r.history.check(options)
	if err != nil { // matches were cut short, and nothing had time to be taken back
		report.Stranded = nil
		unsettled := func(f Finding) bool { return f.Promise == NothingStranded || f.Promise == EndsAreSeen }
		report.Findings = slices.DeleteFunc(report.Findings, unsettled)
	}
	return report, err
}

func (r *run) inflictFaults(ctx context.Context) error {
	plan := schedule{draws: rand.New(rand.NewPCG(r.Seed, 0)), troubles: r.Troubles, replicas: r.replicas}
	victims := rand.New(rand.NewPCG(r.Seed, 1)) // apart, since how often it is drawn from depends on timing
	for faults := 0; faults < r.Faults || int(r.allocations.Load()) < r.Allocations; {
		before := r.allocations.Load()
		sleep(ctx, between(plan.draws, 300*time.Millisecond, time.Second))
		err := await(ctx, 100*time.Millisecond, func(context.Context) error {
			if r.allocations.Load() == before {
				return errors.New("nothing is being allocated, though every fault is healed")
			}
			return nil
		})
		if err != nil {
			return err
		}
		if len(r.Troubles) == 0 {
			continue
		}
		round, err := r.inflictRound(ctx, &plan, victims)
		if err != nil {
			return err
		}
		if faults += len(round); r.Logf != nil {
			r.Logf("%d allocations and %d faults, the last %v", r.allocations.Load(), faults, round)
		}
	}
	return nil
}

func (r *run) inflictRound(ctx context.Context, plan *schedule, victims *rand.Rand) (round []Fault, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var outages []outage
	for _, f := range plan.round() {
		pause := between(plan.draws, 0, 300*time.Millisecond)
		if (f.Trouble.hitsPod() || f.Trouble.hitsNode()) && !r.history.aim(&f, victims) {
			continue
		}
		began := time.Now()
		if err := r.world.Inflict(ctx, f); err != nil {
			return nil, fmt.Errorf("%v: %w", f, err)
		}
		round, outages = append(round, f), append(outages, outage{Fault: f, span: span{from: began}, inflicted: time.Now()})
		sleep(ctx, pause)
	}
	// One round in four outlasts the callers' deadline, the confirm window and the grace.
	length := between(plan.draws, 300*time.Millisecond, 2500*time.Millisecond)
	if plan.draws.IntN(4) == 0 {
		length += max(callDeadline, r.TakeBackGrace)
	}
	sleep(ctx, length)
	r.healingSince.Store(new(time.Now()))
	if err = r.world.Heal(ctx); err != nil {
		err = fmt.Errorf("healing after %v: %w", round, err)
	}
	r.healingSince.Store(nil)
	healed := time.Now()
	r.history.locked(func() {
		for _, o := range outages {
			o.to = healed
			r.history.outages = append(r.history.outages, o)
		}
	})
	return round, err
}

// settle waits until no take-back is pending and the history is whole. While a server that should go is still
// Allocated, it waits on for a time, after which the checker reports that server.
func (r *run) settle(ctx context.Context) error {
	giveUp := time.Now().Add(TemplateWindow + r.TakeBackGrace + 20*time.Second)
	return await(ctx, time.Second, func(ctx context.Context) error {
		for _, replica := range r.replicas {
			seen, err := r.world.Entry(replica).Status(ctx, &billetv1.StatusRequest{Namespace: r.Namespace})
			if err != nil {
				return fmt.Errorf("asking %v for its status: %w", replica, err)
			}
			if pending := seen.GetPendingTakeBacks(); pending > 0 {
				return fmt.Errorf("%v has %d take-backs pending", replica, pending)
			}
		}
		if time.Now().Before(giveUp) && r.history.unsettled() {
			return errors.New("some servers have yet to be shut down")
		}
		for _, region := range regionsOf(r.replicas) {
			if err := r.caughtUp(ctx, region); err != nil {
				return err
			}
		}
		if time.Now().Before(giveUp) && r.history.watchersBehind() {
			return errors.New("some watchers have yet to catch up")
		}
		return nil
	})
}

// caughtUp fails unless the history has seen every server as its API server now has it.
func (r *run) caughtUp(ctx context.Context, region string) error {
	servers, err := r.world.Servers(ctx, region)
	r.history.locked(func() {
		for i := range servers {
			if id := (serverID{region, servers[i].Name}); r.history.versions[id] != servers[i].ResourceVersion {
				err = fmt.Errorf("the history is behind on %v", id)
			}
		}
	})
	return err
}

// await repeats a step until it succeeds. Once out of patience, it returns the last error.
func await(ctx context.Context, every time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := step(ctx); err == nil || !sleep(ctx, every) {
			return err
		}
	}
}

// sleep reports whether the pause ended before ctx did.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
