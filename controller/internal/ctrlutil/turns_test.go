package ctrlutil

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

var (
	arrivals = strings.Fields("a/big-1 a/big-2 a/big-3 a/big-4 a/small-1 a/alone b/big-1 b/big-2")
	inTurn   = strings.Fields("a/big-1 b/big-1 a/small-1 b/big-2 a/alone a/big-2 a/big-3 a/big-4")
)

func named(text string) types.NamespacedName {
	namespace, name, _ := strings.Cut(text, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

func TestNamespacesAndParentsTakeTurnsInAQueue(t *testing.T) {
	options := Workers(1)
	queue := options.NewQueue("", options.RateLimiter)
	defer queue.ShutDown()
	for _, name := range append(arrivals, arrivals...) {
		queue.Add(reconcile.Request{NamespacedName: named(name)})
	}
	var order []string
	for queue.Len() > 0 {
		request, _ := queue.Get()
		order = append(order, request.String())
	}
	require.Equal(t, inTurn, order)
}

func TestSlotsGoInTurnToThoseStillWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(1)
		require.True(t, slots.Acquire(t.Context(), named("a/first")))
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.False(t, slots.Acquire(brief, named("c/impatient")))

		var order []string
		for _, name := range arrivals {
			go func() {
				if slots.Acquire(t.Context(), named(name)) {
					order = append(order, name)
					slots.Release()
				}
			}()
			synctest.Wait()
		}
		require.Empty(t, order)
		slots.Release()
		synctest.Wait()
		require.Equal(t, inTurn, order)
		require.Equal(t, 1, slots.free)
	})
}

func TestOneFleetsEventsLeaveRoomForAnothers(t *testing.T) {
	budget, now := newEventBudget(), time.Now()
	allowed := func(fleet string, tries int) (count int) {
		server := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{agonesv1.FleetLabel: fleet}}}
		for range tries {
			if budget.allow(server, now) {
				count++
			}
		}
		return count
	}
	require.Equal(t, 55, allowed("big", 1000))
	require.Equal(t, 3, allowed("small", 3))
	var rest int
	for range 100 {
		rest += allowed(ChildName("fleet"), 10)
	}
	require.Equal(t, 100-55-3, rest, "the total is bounded, however many Fleets there are")
}
