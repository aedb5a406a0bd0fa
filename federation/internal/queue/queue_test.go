package queue

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTurnsGoInOrderAndNeverExceedRoom(t *testing.T) {
	eu, us := Place{Cluster: "eu"}, Place{Cluster: "us"}
	room := map[Place]int{}
	q := New(4)
	join := func(places ...Place) *Ticket {
		return q.Join(func() (openings []Opening) {
			for _, place := range places {
				openings = append(openings, Opening{Place: place, Room: room[place]})
			}
			return openings
		})
	}
	tickets := []*Ticket{join(eu), join(eu), join(eu, us), join(eu, us)}
	require.Nil(t, join(eu), "the queue is bounded")
	turns := func() []string {
		q.deal()
		got := make([]string, len(tickets))
		for i, ticket := range tickets {
			select {
			case place := <-ticket.Turns():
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
	tickets[0].Rest()
	assert.Equal(t, []string{"eu", "", "", ""}, turns(), "a fruitless turn loses no place")
	room[us] = 1
	assert.Equal(t, []string{"", "", "us", ""}, turns(), "nobody waits behind those who cannot use the room")
	tickets[0].Leave()
	room[eu] = 2
	assert.Equal(t, []string{"", "eu", "", "eu"}, turns())
	assert.Equal(t, 3, q.Len())
}

func TestRoomThatAppearsMidDealGoesToTheFirstInLine(t *testing.T) {
	const waiters = 3
	for appearsAfter := range waiters {
		q, looks := New(waiters), 0
		var line []*Ticket
		for range waiters {
			line = append(line, q.Join(func() []Opening {
				if looks++; looks <= appearsAfter {
					return nil
				}
				return []Opening{{Room: 1}}
			}))
		}
		q.deal()
		assert.Len(t, line[0].Turns(), 1, "after %d looks", appearsAfter)
	}
}
