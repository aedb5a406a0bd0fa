package offers

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

func TestRoom(t *testing.T) {
	type selector = allocation.GameServerSelector
	capacity := &peerv1.Capacity{Offers: []*peerv1.Offer{
		{Servers: 3, Labels: []*peerv1.LabelValues{{Key: "fleet", Values: []string{"duel"}, OnAll: true}, {Key: "map", More: true}}},
		{Servers: 10, Labels: []*peerv1.LabelValues{{Key: "fleet", Values: []string{"arena"}, OnAll: true}}},
		{
			Servers: 100, State: allocation.GameServerSelector_ALLOCATED, MoreLabels: true,
			Counters: []*peerv1.Room{{Key: "rooms", Most: 2}}, Lists: []*peerv1.Room{{Key: "players"}},
		},
	}}
	labelled := func(key, value string) *selector { return &selector{MatchLabels: map[string]string{key: value}} }
	where := func(key string, operator allocation.LabelMatchExpressions_Operator, values ...string) *selector {
		return &selector{MatchExpressions: []*allocation.LabelMatchExpressions{{Key: key, Operator: operator, Values: values}}}
	}
	joining := func(s *selector) *selector {
		s.GameServerState = allocation.GameServerSelector_ALLOCATED
		return s
	}
	counter := func(key string, available int64) *selector {
		return joining(&selector{Counters: map[string]*allocation.CounterSelector{key: {MinAvailable: available}}})
	}
	for name, tc := range map[string]struct {
		selector *selector
		want     int
	}{
		"any Ready server":    {&selector{}, 13},
		"by fleet":            {labelled("fleet", "duel"), 3},
		"another fleet":       {labelled("fleet", "race"), 0},
		"an unlisted value":   {labelled("map", "dunes"), 3},
		"an unlisted key":     {joining(labelled("mode", "ctf")), 100},
		"In":                  {where("fleet", allocation.LabelMatchExpressions_In, "race", "arena"), 10},
		"NotIn":               {where("fleet", allocation.LabelMatchExpressions_NotIn, "arena"), 3},
		"Exists":              {where("map", allocation.LabelMatchExpressions_Exists), 3},
		"DoesNotExist":        {where("fleet", allocation.LabelMatchExpressions_DoesNotExist), 0},
		"absent on some":      {where("map", allocation.LabelMatchExpressions_DoesNotExist), 13},
		"room on a counter":   {counter("rooms", 2), 100},
		"too little room":     {counter("rooms", 3), 0},
		"no such counter":     {counter("seats", 0), 0},
		"no room on the list": {joining(&selector{Lists: map[string]*allocation.ListSelector{"players": {MinAvailable: 1}}}), 0},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, Room(capacity, NewWants([]*selector{tc.selector})))
		})
	}
	assert.Equal(t, 13, Room(capacity, NewWants(nil)), "no selector means any Ready server")
	assert.Equal(t, 1, Room(nil, NewWants(nil)), "a cluster that does not say is worth asking")
	assert.Equal(t, 1, Room(&peerv1.Capacity{Truncated: true}, NewWants(nil)))
}
