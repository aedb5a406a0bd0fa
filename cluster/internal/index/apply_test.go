package index_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/cluster/internal/index/indextest"
)

func TestCounterActions(t *testing.T) {
	act := func(word string, amount int64, capacity *wrapperspb.Int64Value) *allocation.CounterAction {
		return &allocation.CounterAction{Action: wrapperspb.String(word), Amount: wrapperspb.Int64(amount), Capacity: capacity}
	}
	for name, tc := range map[string]struct {
		action          *allocation.CounterAction
		count, capacity int64
		skipped         bool
	}{
		"increment":                   {act("Increment", 2, nil), 6, 10, false},
		"increment stops at capacity": {act("Increment", 20, nil), 10, 10, true},
		"increment cannot overflow":   {act("Increment", math.MaxInt64, nil), 10, 10, true},
		"increment to the capacity":   {act("Increment", 6, nil), 10, 10, false},
		"decrement":                   {act("Decrement", 1, nil), 3, 10, false},
		"decrement stops at 0":        {act("Decrement", math.MaxInt64, nil), 0, 10, true},
		"capacity cuts the count":     {&allocation.CounterAction{Capacity: wrapperspb.Int64(0)}, 0, 0, true},
		"capacity comes first":        {act("Decrement", 1, wrapperspb.Int64(2)), 1, 2, true},
		"an unknown word is skipped":  {act("Double", 1, wrapperspb.Int64(5)), 4, 5, true},
		"a negative amount":           {act("Increment", -1, nil), 4, 10, true},
		"a negative capacity":         {act("Increment", 1, wrapperspb.Int64(-1)), 5, 10, true},
		"nothing":                     {nil, 4, 10, false},
	} {
		t.Run(name, func(t *testing.T) {
			plain := indextest.Server{Counters: map[string]agonesv1.Counter{"rooms": {Count: 4, Capacity: 10}}}
			before := plain.Compact()
			after, skipped := before.After(&allocation.AllocationRequest{Counters: map[string]*allocation.CounterAction{"rooms": tc.action}})
			require.Equal(t, agonesv1.Counter{Count: tc.count, Capacity: tc.capacity}, after.Counters[0].Counter)
			require.Equal(t, tc.skipped, len(skipped) == 1)
			require.Equal(t, plain.Compact(), before)
		})
	}
}

func TestListActions(t *testing.T) {
	type values = []string
	for name, tc := range map[string]struct {
		action   *allocation.ListAction
		values   values
		capacity int64
		skipped  bool
	}{
		"duplicates are skipped": {&allocation.ListAction{AddValues: values{"a", "c", "c"}}, values{"a", "b", "c"}, 4, false},
		"the tail is cut":        {&allocation.ListAction{AddValues: values{"c", "d", "e"}}, values{"a", "b", "c", "d"}, 4, true},
		"a delete makes no room": {
			&allocation.ListAction{AddValues: values{"c", "d", "e"}, DeleteValues: values{"a", "z"}}, values{"b", "c", "d"}, 4, true,
		},
		"capacity comes first": {&allocation.ListAction{Capacity: wrapperspb.Int64(1), AddValues: values{"c"}}, values{"a"}, 1, true},
		"too much capacity": {
			&allocation.ListAction{Capacity: wrapperspb.Int64(1001), AddValues: values{"c"}}, values{"a", "b", "c"}, 4, true,
		},
		"an emptied list is not null": {&allocation.ListAction{DeleteValues: values{"a", "b"}}, values{}, 4, false},
	} {
		t.Run(name, func(t *testing.T) {
			before := indextest.Server{Lists: map[string]agonesv1.List{"players": {Values: values{"a", "b"}, Capacity: 4}}}.Compact()
			after, skipped := before.After(&allocation.AllocationRequest{Lists: map[string]*allocation.ListAction{"players": tc.action}})
			require.Equal(t, agonesv1.List{Values: tc.values, Capacity: tc.capacity}, after.Lists[0].List)
			require.Equal(t, tc.skipped, len(skipped) == 1)
			require.Equal(t, values{"a", "b"}, before.Lists[0].Values)
		})
	}
}

func TestLabelsAreMerged(t *testing.T) {
	plain := indextest.Server{Labels: map[string]string{"b": "old", "d": "kept"}}
	before := plain.Compact()
	metadata := &allocation.MetaPatch{Labels: map[string]string{"a": "1", "b": "new", "c": "2"}}
	after, _ := before.After(&allocation.AllocationRequest{Metadata: metadata})
	want := indextest.Server{Allocated: true, Labels: map[string]string{"a": "1", "b": "new", "c": "2", "d": "kept"}}
	require.Equal(t, want.Compact(), after)
	require.Equal(t, plain.Compact(), before)
}
