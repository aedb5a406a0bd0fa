package waiting

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/admission"
)

func TestTurnsGoInOrderAndNeverExceedRoom(t *testing.T) {
	eu, us := peers.Place{Cluster: "eu"}, peers.Place{Cluster: "us"}
	room := map[peers.Place]int{}
	l := newLine()
	join := func(places ...peers.Place) *Waiter {
		return l.join(func() (openings []Opening) {
			for _, place := range places {
				openings = append(openings, Opening{Place: place, Room: room[place]})
			}
			return openings
		}, func() {})
	}
	waiters := []*Waiter{join(eu), join(eu), join(eu, us), join(eu, us)}
	turns := func() []string {
		l.giveTurns()
		got := make([]string, len(waiters))
		for i, waiter := range waiters {
			select {
			case place := <-waiter.Turns():
				got[i] = place.Cluster
			default:
			}
		}
		return got
	}

	assert.Equal(t, []string{"", "", "", ""}, turns())
	room[eu] = 1
	assert.Equal(t, []string{"eu", "", "", ""}, turns())
	assert.Equal(t, []string{"", "", "", ""}, turns(), "the server is spoken for")
	waiters[0].Rest()
	assert.Equal(t, []string{"eu", "", "", ""}, turns(), "a fruitless turn loses no place")
	room[us] = 1
	assert.Equal(t, []string{"", "", "us", ""}, turns(), "nobody waits behind those who cannot use the room")
	waiters[0].Leave()
	room[eu] = 2
	assert.Equal(t, []string{"", "eu", "", "eu"}, turns())
	assert.Equal(t, 3, l.waiters.Len())
}

func TestRoomThatAppearsMidDealGoesToTheFirstInLine(t *testing.T) {
	const waiters = 3
	for appearsAfter := range waiters {
		l, looks := newLine(), 0
		var line []*Waiter
		for range waiters {
			line = append(line, l.join(func() []Opening {
				if looks++; looks <= appearsAfter {
					return nil
				}
				return []Opening{{Room: 1}}
			}, func() {}))
		}
		l.giveTurns()
		assert.Len(t, line[0].Turns(), 1, "after %d looks", appearsAfter)
	}
}

func TestOneNamespacesLineHoldsUpNoOther(t *testing.T) {
	lines, busy, quiet := New(8), admission.Client{Namespace: "busy"}, admission.Client{Namespace: "quiet"}
	nothing := func() []Opening { return nil }
	var waiters []*Waiter
	for range 3 {
		waiters = append(waiters, lines.Join(busy, 0, nothing))
	}
	looking, resume := make(chan struct{}), make(chan struct{})
	waiters = append(waiters, lines.Join(busy, 0, sync.OnceValue(func() []Opening {
		close(looking)
		<-resume
		return nil
	})))
	require.Nil(t, lines.Join(busy, 0, nothing), "the line is bounded")

	<-looking
	served := lines.Join(quiet, 0, func() []Opening { return []Opening{{Room: 1}} })
	lines.Wake()
	<-served.Turns()
	assert.Equal(t, 5, lines.Len())

	close(resume)
	for _, waiter := range append(waiters, served) {
		waiter.Leave()
	}
	assert.Eventually(t, func() bool {
		lines.mu.Lock()
		defer lines.mu.Unlock()
		return len(lines.lines) == 0
	}, time.Minute, time.Millisecond, "an empty line is forgotten")
}
