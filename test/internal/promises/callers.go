package promises

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/billet-project/billet/client"
)

const (
	callDeadline      = 3 * time.Second
	confirmWithin     = 2 * time.Second
	acknowledgeWithin = time.Second
	maxTries          = 6
	retryPause        = 100 * time.Millisecond
	// Once healing has taken this long, no match begins, or a starved machine would never catch up.
	slowHealing = 10 * time.Second
	// templateGrace is how long after TemplateWindow an unconfirmed server is shut down.
	templateGrace = 5 * time.Second
)

// run is the callers of one Run, and the games that their matches are played on.
type run struct {
	Options
	world    World
	history  *History
	replicas []Replica
	// Each region is the nearest of one plain client and one exact client.
	plain, exact []*client.Client
	allocations  atomic.Int64
	healingSince atomic.Pointer[time.Time]
	// playing counts the callers and their matches.
	playing sync.WaitGroup

	mu sync.Mutex
	// stuck are the calls that had to succeed in the end, and did not.
	stuck []error
}

// startCallers keeps the callers busy until stop is called, which returns when their matches are over.
func (r *run) startCallers(ctx context.Context) (stop func(), err error) {
	asking, stopAsking := context.WithCancel(ctx)
	stop = func() {
		stopAsking()
		r.playing.Wait()
		for _, c := range slices.Concat(r.plain, r.exact) {
			c.Close()
		}
	}
	if len(r.Kinds) == 0 {
		r.Kinds = []Kind{
			Unkeyed, Unkeyed, Keyed, Keyed, Keyed, Confirming, Joining, Releasing, Exact, Exact, GameConfirmed, Acknowledging, Acknowledging,
		}
	}
	if err := r.connectClients(); err != nil {
		stop()
		return nil, err
	}
	for number := range r.Callers {
		r.playing.Go(func() {
			draws := rand.New(rand.NewPCG(r.Seed, uint64(2+number)))
			for n := 0; sleep(asking, between(draws, 0, r.Pause)); n++ {
				if since := r.healingSince.Load(); since != nil && time.Since(*since) > slowHealing {
					continue
				}
				c := r.newCaller(fmt.Sprintf("m-%d-%d-%d", r.Seed, number, n), pick(draws, r.Kinds), draws)
				found := c.find(ctx)
				r.playing.Go(func() {
					if found {
						c.play(ctx)
					}
					c.leave()
				})
			}
		})
	}
	return stop, nil
}

func (r *run) connectClients() error {
	regions := regionsOf(r.replicas)
	for i := range regions {
		for kind, clients := range map[Kind]*[]*client.Client{Releasing: &r.plain, Exact: &r.exact} {
			if !slices.Contains(r.Kinds, kind) {
				continue
			}
			options := client.Options{Exact: kind == Exact, Logger: slog.New(slog.DiscardHandler)}
			c, err := r.world.NewClient(slices.Concat(regions[i:], regions[:i]), options)
			if err != nil {
				return fmt.Errorf("making a client: %w", err)
			}
			*clients = append(*clients, c)
		}
	}
	return nil
}

// caller sees one match through.
type caller struct {
	*run
	*match
	draws *rand.Rand
	// client is set for the kinds that use one.
	client *client.Client
}

func (r *run) newCaller(id string, kind Kind, seeds *rand.Rand) *caller {
	c := &caller{run: r, match: &match{id: id, kind: kind}, draws: rand.New(rand.NewPCG(seeds.Uint64(), 0))}
	switch kind {
	case Keyed, Confirming, Acknowledging:
		c.key = id
	case Releasing:
		c.key, c.client = id, pick(c.draws, r.plain)
	case Exact:
		c.key, c.client = id, pick(c.draws, r.exact)
	}
	return c
}

func (c *caller) oneIn(n int) bool { return c.draws.IntN(n) == 0 }

func (c *caller) leave() {
	c.history.locked(func() { c.history.matches = append(c.history.matches, c.match) })
}

// insist repeats a step that must succeed once the faults are healed.
func (c *caller) insist(ctx context.Context, what string, step func(context.Context) error) {
	if err := await(ctx, retryPause, step); err != nil && ctx.Err() == nil {
		c.giveUp(fmt.Errorf("%s could not %s in %v: %w", c.id, what, patience, err))
	}
}

func (r *run) giveUp(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stuck = append(r.stuck, err)
}

// find reports whether the caller got a server.
func (c *caller) find(ctx context.Context) bool {
	if c.kind == Exact {
		c.allocateExactly(ctx)
	} else {
		tries := maxTries
		if c.key == "" || c.oneIn(5) { // a key's server is then taken back after the grace
			tries = 1
		}
		for try := 1; c.allocate(ctx).worthRepeating() && try < tries; try++ {
			sleep(ctx, retryPause)
		}
	}
	if len(c.grants) > 0 {
		c.allocations.Add(1)
	}
	return len(c.grants) > 0
}

// play runs the match for longer than anything that could wrongly end it takes to, and then ends it.
func (c *caller) play(ctx context.Context) {
	margin := between(c.draws, 1500*time.Millisecond, 3*time.Second)
	length := max(confirmWithin, c.TakeBackGrace) + margin
	switch c.kind {
	case Joining:
		return
	case Confirming:
		c.confirmOrNot(ctx)
	case GameConfirmed:
		arrival := between(c.draws, 0, TemplateWindow)
		if !c.oneIn(10) && sleep(ctx, arrival) {
			c.firstPlayerArrives(ctx)
		}
		length = max(length, TemplateWindow+templateGrace-arrival+margin)
	}
	// Asking again seals the record, and so would hide a wrong take-back if it always came early.
	early := pick(c.draws, []time.Duration{0, between(c.draws, 0, length), length})
	sleep(ctx, early)
	c.askAgain(ctx)
	sleep(ctx, length-early)
	if c.kind == Releasing && !c.reused && c.releaseServer(ctx) {
		c.reuseKey(ctx)
		return
	}
	c.finishGames(ctx)
}

func (c *caller) confirmOrNot(ctx context.Context) {
	if c.oneIn(10) {
		return
	}
	if c.oneIn(10) { // to race with the window's end
		sleep(ctx, confirmWithin+between(c.draws, -50*time.Millisecond, 250*time.Millisecond))
	}
	named := c.namedOrNot()
	for try := 1; c.useKey(ctx, confirm, named).worthRepeating() && try < maxTries; try++ {
		sleep(ctx, retryPause)
	}
}

func (c *caller) askAgain(ctx context.Context) {
	switch {
	case c.kind == Exact:
		c.allocateExactly(ctx)
	case c.kind != Keyed && c.kind != Acknowledging:
	case c.oneIn(3):
		c.useKey(ctx, lookup, c.namedOrNot())
	default:
		c.allocate(ctx)
	}
}

func (c *caller) namedOrNot() serverID { return pick(c.draws, []serverID{{}, c.grants[0].serverID}) }

// releaseServer reports whether the match's server is gone, and no Release without its name can still be on its way.
func (c *caller) releaseServer(ctx context.Context) (keyIsFree bool) {
	keyIsFree = c.oneIn(2) || c.releaseByKeyAlone(ctx).succeeded()
	c.insist(ctx, "release its server", func(ctx context.Context) error {
		answer := c.useKey(ctx, release, c.grants[0].serverID)
		if answer.worthRepeating() {
			return errors.New(answer.message)
		}
		keyIsFree = keyIsFree && !answer.shared()
		return nil
	})
	return keyIsFree
}

// reuseKey plays the key's next match, and repeats the Release of the last one during it.
func (c *caller) reuseKey(ctx context.Context) {
	next := c.newCaller(c.id+"-next", Releasing, c.draws)
	next.key, next.reused = c.key, true
	defer next.leave()
	if next.find(ctx) {
		c.useKey(ctx, release, c.grants[0].serverID)
		next.play(ctx)
	}
}
