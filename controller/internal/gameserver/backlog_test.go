package gameserver

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

func TestASetsPodsAreHeldOnlyWhileTheSchedulerWorksThroughThem(t *testing.T) {
	var backlog schedulerBacklog
	server := func(i int) types.NamespacedName { return types.NamespacedName{Name: strconv.Itoa(i)} }
	now := time.Now()
	for i := range maxBacklog + 1 {
		require.Equal(t, i < maxBacklog, backlog.admit(server(i), "big", now))
	}
	require.True(t, backlog.admit(server(100), "small", now))
	require.True(t, backlog.admit(server(101), "", now))

	now = now.Add(schedulerPatience - 1)
	next, found := backlog.remove(server(0), now)
	require.True(t, found)
	require.Equal(t, server(maxBacklog), next)
	require.True(t, backlog.admit(next, "big", now))
	require.False(t, backlog.admit(server(102), "big", now.Add(schedulerPatience-1)), "the scheduler has just taken one")
	require.True(t, backlog.admit(server(102), "big", now.Add(schedulerPatience)), "the scheduler is away")

	for i := range 103 {
		backlog.remove(server(i), now)
	}
	require.Empty(t, backlog.bySet)
	require.Empty(t, backlog.byServer)
}
