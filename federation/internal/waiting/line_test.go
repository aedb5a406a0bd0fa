package waiting

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/federation/internal/peers"
)

func TestTurnsGoInOrderAndNeverExceedRoom(t *testing.T) {
	eu, us := peers.Place{Cluster: "eu"}, peers.Place{Cluster: "us"}
	room := map[peers.Place]int{}
	l := New(4)
	join := func(places ...peers.Place) *Waiter {
		return l.Join(func() (openings []Opening) {
			for _, place := range places {
				openings = append(openings, Opening{Place: place, Room: room[place]})
			}
			return openings
		})
	}
	waiters := []*Waiter{join(eu), join(eu), join(eu, us), join(eu, us)}
	require.Nil(t, join(eu), "the queue is bounded")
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
	assert.Equal(t, 3, l.Len())
}

func TestRoomThatAppearsMidDealGoesToTheFirstInLine(t *testing.T) {
	const waiters = 3
	for appearsAfter := range waiters {
		l, looks := New(waiters), 0
		var line []*Waiter
		for range waiters {
			line = append(line, l.Join(func() []Opening {
				if looks++; looks <= appearsAfter {
					return nil
				}
				return []Opening{{Room: 1}}
			}))
		}
		l.giveTurns()
		assert.Len(t, line[0].Turns(), 1, "after %d looks", appearsAfter)
	}
}
