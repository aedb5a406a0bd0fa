package index_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/index/indextest"
)

func drawActions(t *rapid.T, request *allocation.AllocationRequest) {
	key, capacity := rapid.SampledFrom([]string{"a", "b"}), rapid.SampledFrom([]*wrapperspb.Int64Value{nil, nil, {Value: 1}, {Value: 4}})
	request.Counters = rapid.MapOfN(key, rapid.Custom(func(t *rapid.T) *allocation.CounterAction {
		return &allocation.CounterAction{
			Action: wrapperspb.String(rapid.SampledFrom([]string{"Increment", "Decrement"}).Draw(t, "action")),
			Amount: wrapperspb.Int64(rapid.Int64Range(0, 3).Draw(t, "amount")), Capacity: capacity.Draw(t, "capacity"),
		}
	}), 0, 1).Draw(t, "counters")
	request.Lists = rapid.MapOfN(key, rapid.Custom(func(t *rapid.T) *allocation.ListAction {
		values := rapid.SliceOfN(rapid.SampledFrom([]string{"x", "y", "z"}), 0, 4)
		return &allocation.ListAction{AddValues: values.Draw(t, "add"), Capacity: capacity.Draw(t, "capacity")}
	}), 0, 2).Draw(t, "lists")
}

func TestFittingChoosesTheBestServerThatSkipsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x, request := index.New(index.Nodes{}), indextest.Request.Draw(t, "request")
		x.ScanUpTo(0)
		request.Scheduling = allocation.AllocationRequest_Packed // which leaves nothing to chance
		fits := func(server *index.Server) bool {
			_, skipped := server.After(request)
			return len(skipped) == 0
		}
		for range 60 {
			name := fmt.Sprint("s", rapid.IntRange(0, 24).Draw(t, "name"))
			x.Set(name, indextest.DrawServer(t, name).Compact())
			drawActions(t, request)
			want, _ := x.ChooseAmong(index.NewQuery(request), fits)
			got, _ := x.Choose(index.NewQuery(request).Fitting(request))
			require.Equal(t, want, got)
		}
	})
}

func TestPartiesOfOneSizeShareAView(t *testing.T) {
	x := index.New(index.Nodes{})
	x.ScanUpTo(0)
	for _, name := range []string{"a", "b"} {
		x.Set(name, indextest.Server{Name: name, Lists: map[string]agonesv1.List{"players": {Capacity: 2}}}.Compact())
	}
	for i := range 10 {
		request := &allocation.AllocationRequest{Lists: map[string]*allocation.ListAction{"players": {AddValues: []string{fmt.Sprint(i), "z"}}}}
		chosen, _ := x.Choose(index.NewQuery(request).Fitting(request))
		require.Equal(t, "a", chosen.Name)
	}
	views, _ := x.Held()
	require.Equal(t, 1, views)
}
