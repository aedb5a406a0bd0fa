package admission

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var hog, other = Client{Caller: "hog"}, Client{Caller: "other"}

// load sends requests through one queue, on synctest's clock.
type load struct {
	*Queues[string]
	sync.WaitGroup
	served, late, refused, refusedAtOnce atomic.Int32
}

func (l *load) send(t *testing.T, client Client, deadline, takes time.Duration) {
	l.Go(func() {
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		defer cancel()
		slot, retryAfter := l.Enter(ctx, "eu", client)
		if slot == nil {
			assert.GreaterOrEqual(t, retryAfter, ShortestPause)
			assert.NoError(t, ctx.Err(), "a refusal must still reach its caller")
			if l.refused.Add(1); time.Since(began) == 0 {
				l.refusedAtOnce.Add(1)
			}
			return
		}
		defer slot.Leave()
		if time.Sleep(takes); ctx.Err() != nil {
			l.late.Add(1)
		} else {
			l.served.Add(1)
		}
	})
}

func TestABurstThatFitsItsDeadlineIsServedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &load{Queues: NewQueues[string](Fixed(64))}
		for i := range 10_000 { // 320 a second, but for a first few seconds at a tenth of that
			takes := 200 * time.Millisecond
			if i < 128 {
				takes *= 10
			}
			l.send(t, hog, time.Minute, takes)
			time.Sleep(500 * time.Microsecond)
		}
		l.Wait()
		assert.EqualValues(t, 10_000, l.served.Load())
		assert.Empty(t, l.queues)
	})
}

func TestLastingOverloadWastesNoSlotAndIsRefusedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, random := &load{Queues: NewQueues[string](Fixed(64))}, rand.New(rand.NewPCG(1, 1))
		for range 640 * 30 { // twice the 320 a second that it can serve
			l.send(t, hog, 2*time.Second, 150*time.Millisecond+time.Duration(random.Int64N(int64(100*time.Millisecond))))
			time.Sleep(time.Second / 640)
		}
		l.Wait()
		assert.GreaterOrEqual(t, l.served.Load(), int32(320*30))
		assert.Zero(t, l.late.Load())
		assert.Greater(t, l.refusedAtOnce.Load(), l.refused.Load()*3/4)
	})
}

// The requests share a server that finishes one every so often, so more at once each take longer.
func TestFewRequestsAreStartedThatCannotFinish(t *testing.T) {
	for _, each := range []time.Duration{time.Millisecond, 3 * time.Millisecond, 15 * time.Millisecond, 50 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			const deadline, lasts = 500 * time.Millisecond, 10 * time.Second
			q, server := NewQueues[string](Slots{Least: 4, First: 16, Most: 64}), make(chan struct{}, 1)
			var served, late atomic.Int32
			var requests sync.WaitGroup
			for range lasts / (500 * time.Microsecond) {
				requests.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					slot, _ := q.Enter(ctx, "eu", hog)
					if slot == nil {
						return
					}
					defer slot.Leave()
					server <- struct{}{}
					time.Sleep(each)
					if <-server; ctx.Err() == nil {
						served.Add(1)
					} else {
						late.Add(1)
					}
				})
				time.Sleep(500 * time.Microsecond)
			}
			requests.Wait()
			assert.GreaterOrEqual(t, served.Load(), int32(lasts/each*9/10), "at %v each", each)
			assert.LessOrEqual(t, late.Load(), 16+served.Load()/50, "at %v each", each)
		})
	}
}

func TestTheEndOfAStallRefusesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &load{Queues: NewQueues[string](Fixed(64))}
		for range 64 {
			l.send(t, hog, 10*time.Second, 4*time.Second)
		}
		synctest.Wait()
		for range 1000 {
			l.send(t, hog, 10*time.Second, 100*time.Millisecond)
		}
		l.Wait()
		assert.EqualValues(t, 1064, l.served.Load())
	})
}

func TestClientsTakeTurnsEachInItsOwnOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueues[string](Fixed(1))
		first := q.TryEnter(t.Context(), "eu", hog)
		var order []string
		for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "b2"} {
			go func() {
				slot, _ := q.Enter(t.Context(), "eu", Client{Caller: name[:1]})
				order = append(order, name)
				slot.Leave()
			}()
			synctest.Wait()
		}
		assert.Equal(t, []int{6, 3}, []int{q.Waiting(), q.Ahead("eu", Client{Caller: "a"})})
		first.Leave()
		synctest.Wait()
		assert.Equal(t, []string{"a1", "b1", "c1", "a2", "b2", "a3"}, order)
		assert.Empty(t, q.queues)
	})
}

func TestStalledRequestsHoldUpOnlyTheirOwnClientAndKey(t *testing.T) {
	q := NewQueues[string](Fixed(4))
	for range 4 {
		require.NotNil(t, q.TryEnter(t.Context(), "eu", hog))
	}
	assert.Nil(t, q.TryEnter(t.Context(), "eu", hog))
	assert.NotNil(t, q.TryEnter(t.Context(), "us", hog))
	assert.NotNil(t, q.TryEnter(t.Context(), "eu", other))
	assert.NotNil(t, q.TryEnter(t.Context(), "eu", other))
	assert.Nil(t, q.TryEnter(t.Context(), "eu", other), "it has its half")
}

func TestASlotLeftWithAPauseStaysEmptyForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, began := NewQueues[string](Fixed(1)), time.Now()
		q.TryEnter(t.Context(), "eu", hog).LeaveAfter(3 * time.Second)
		slot, _ := q.Enter(t.Context(), "eu", hog)
		require.NotNil(t, slot)
		assert.Equal(t, 3*time.Second, time.Since(began))
	})
}

func TestNoSlotIsLostWhateverRequestsDo(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := &load{Queues: NewQueues[string](Fixed(1 + random.IntN(8)))}
			millis := func(most int) time.Duration { return time.Duration(1+random.IntN(most)) * time.Millisecond }
			for range 200 {
				client := Client{OnBehalfOf: random.Uint64N(5)}
				l.send(t, client, millis(300), millis(50))
				leaving, leave := context.WithCancel(t.Context())
				time.AfterFunc(millis(50), leave)
				l.Go(func() {
					if slot, _ := l.Enter(leaving, "eu", client); slot != nil {
						slot.Leave()
					}
				})
				time.Sleep(millis(5))
			}
			l.Wait()
			require.Empty(t, l.queues, "seed %d", seed)
			require.Zero(t, l.Waiting())
		})
	}
}
