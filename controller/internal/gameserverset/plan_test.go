package gameserverset

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/scaledown"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

var letters = map[rune]agonesv1.State{
	's': agonesv1.StateScheduled, 'r': agonesv1.StateReady, 'v': agonesv1.StateReserved,
	'a': agonesv1.StateAllocated, 'm': agonesv1.StateAllocated,
	'x': agonesv1.StateShutdown, 'u': agonesv1.StateUnhealthy, 'e': agonesv1.StateError, 'd': agonesv1.StateReady,
}

var marks = map[string]string{"old": "yes"}

// serversOf makes a server for each letter, oldest first. 'm' is marked as overflow, and 'd' is being deleted.
func serversOf(text string) (servers []*agonesv1.GameServer) {
	for i, letter := range text {
		server := &agonesv1.GameServer{Status: agonesv1.GameServerStatus{State: letters[letter]}}
		server.Name, server.CreationTimestamp = string(letter)+strconv.Itoa(i), metav1.Unix(int64(i), 0)
		switch letter {
		case 'm':
			server.Labels = marks
		case 'd':
			server.DeletionTimestamp = &metav1.Time{}
		}
		servers = append(servers, server)
	}
	return servers
}

func planFor(replicas int32, superseded bool, servers []*agonesv1.GameServer) plan {
	set := &agonesv1.GameServerSet{Spec: agonesv1.GameServerSetSpec{
		Replicas: replicas, Scheduling: agonesv1.Distributed, AllocationOverflow: &agonesv1.AllocationOverflow{Labels: marks},
	}}
	if superseded {
		set.Annotations = map[string]string{SupersededAnnotation: "true"}
	}
	return decide(set, servers, func() scaledown.NodeLoad { return nil }, drain{})
}

func names(servers []*agonesv1.GameServer) (all string) {
	for _, server := range servers {
		all += server.Name
	}
	return all
}

func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas           int32
		superseded         bool
		servers            string
		create             int
		shutDown, overflow string
	}{
		"claimed servers fill places":         {replicas: 4, servers: "avrs"},
		"ended servers are replaced":          {replicas: 4, servers: "xudr", create: 3},
		"an error holds its place":            {replicas: 1, servers: "e"},
		"claimed servers are passed over":     {replicas: 3, servers: "avrrs", shutDown: "s4r2"},
		"an old set keeps its Ready servers":  {replicas: 3, superseded: true, servers: "avrrs", shutDown: "s4r2"},
		"the excess is marked":                {replicas: 1, servers: "aaar", shutDown: "r3", overflow: "a0a1"},
		"those marked count towards it":       {replicas: 1, servers: "aam", overflow: "a0"},
		"Reserved servers are not the excess": {replicas: 1, servers: "avv"},
	} {
		p := planFor(tc.replicas, tc.superseded, serversOf(tc.servers))
		assert.Equal(t, tc.create, p.create, name)
		assert.Equal(t, tc.shutDown, names(p.shutDown), name)
		assert.Equal(t, tc.overflow, names(p.overflow), name)
	}
}

func TestOnePlanIsEnoughAndSparesClaimedServers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		servers := serversOf(rapid.StringMatching(`[srvamxued]{0,12}`).Draw(t, "servers"))
		replicas, superseded := rapid.Int32Range(0, 14).Draw(t, "replicas"), rapid.Bool().Draw(t, "superseded")
		p := planFor(replicas, superseded, servers)
		for _, server := range p.shutDown {
			require.False(t, serverindex.Claimed(server.Status.State))
			server.Status.State = agonesv1.StateShutdown
		}
		for _, server := range p.overflow {
			server.Labels = marks
		}
		for range p.create {
			servers = append(servers, serversOf("s")...)
		}
		claimed := filter(servers, func(s *agonesv1.GameServer) bool { return serverindex.Claimed(s.Status.State) })
		require.Len(t, filter(servers, counts), max(int(replicas), len(claimed)))
		require.True(t, planFor(replicas, superseded, servers).empty())
	})
}

func TestExpectations(t *testing.T) {
	at := func(version string) []*agonesv1.GameServer {
		return []*agonesv1.GameServer{{ObjectMeta: metav1.ObjectMeta{Name: "one", ResourceVersion: version}}}
	}
	var e expectations
	now := time.Now()
	e.awaitArrival("one", now)
	assert.False(t, e.satisfiedBy(nil))
	assert.Empty(t, e.overdue(now.Add(time.Second), 2*time.Second))
	assert.Equal(t, []string{"one"}, e.overdue(now.Add(2*time.Second), 2*time.Second))
	assert.False(t, e.satisfiedBy(nil), "time alone clears nothing")
	assert.True(t, e.satisfiedBy(at("9")))

	e.awaitVersion("one", 10)
	assert.False(t, e.satisfiedBy(at("9")))
	assert.True(t, e.satisfiedBy(at("10")))

	e.awaitVersion("one", gone)
	assert.False(t, e.satisfiedBy(at("11")))
	assert.True(t, e.satisfiedBy(nil))
}

func BenchmarkDecideAndTallyASettledSetOf3400(b *testing.B) {
	servers := serversOf(strings.Repeat("ra", 1700))
	b.ReportAllocs()
	for b.Loop() {
		planFor(3400, false, servers)
		serverindex.Tally(&agonesv1.GameServerSpec{}, servers)
	}
}
