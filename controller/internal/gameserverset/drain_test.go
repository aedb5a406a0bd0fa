package gameserverset

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/scaledown"
)

// draining is serversOf, where a capital is on a leaving Node, 'w' waits for a Node, and 'P' is Ready and pinned.
func draining(text string) ([]*agonesv1.GameServer, drain) {
	servers := serversOf(strings.NewReplacer("w", "s", "p", "r").Replace(strings.ToLower(text)))
	d := drain{onLeavingNode: map[string]bool{}, pinned: map[string]string{}}
	for i, letter := range text {
		server := servers[i]
		server.Name, server.Status.NodeName = fmt.Sprintf("%c%d", letter, i), "new"
		if unicode.IsUpper(letter) {
			d.onLeavingNode[server.Name], server.Status.NodeName = true, "old"
		}
		switch letter {
		case 'w':
			server.Status.State, server.Status.NodeName = agonesv1.StateStarting, ""
		case 'P':
			d.pinned[server.Name] = "it is pinned"
		}
	}
	return servers, d
}

func planDrain(replicas int, servers []*agonesv1.GameServer, d drain) plan {
	set := &agonesv1.GameServerSet{Spec: agonesv1.GameServerSetSpec{Replicas: int32(replicas), Scheduling: agonesv1.Distributed}}
	return decide(set, servers, func() scaledown.NodeLoad { return nil }, d)
}

func TestDecideInADrain(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas int
		servers  string
		replaced map[string]string
		create   int
		shutDown string
	}{
		"new comes before old":                      {replicas: 4, servers: "Rrrr", create: 1},
		"the surge is a quarter, rounded up":        {replicas: 5, servers: "RRRRR", create: 2},
		"a shortage is made up beside the surge":    {replicas: 4, servers: "RR", create: 3},
		"old waits while new starts":                {replicas: 4, servers: "Rrrrs", replaced: map[string]string{"R0": "s4"}},
		"old goes once new is Ready":                {replicas: 4, servers: "RRrrr", replaced: map[string]string{"R1": "r4"}, shutDown: "R1"},
		"also after a restart":                      {replicas: 4, servers: "RRrrr", shutDown: "R0"},
		"a restart adds no second surge":            {replicas: 4, servers: "RRrrs"},
		"a busy set does not wait for its number":   {replicas: 6, servers: "Rssssar", replaced: map[string]string{"R0": "a5"}, shutDown: "R0"},
		"an ordinary new server replaces nothing":   {replicas: 6, servers: "Rssssar", replaced: map[string]string{"R0": "s4"}},
		"a failed replacement is made again":        {replicas: 1, servers: "Ru", replaced: map[string]string{"R0": "u1"}, create: 1},
		"one in Error replaces nothing":             {replicas: 1, servers: "Se", replaced: map[string]string{"S0": "e1"}},
		"nor does one whose own Node is leaving":    {replicas: 2, servers: "RRS", replaced: map[string]string{"R0": "S2"}, shutDown: "S2"},
		"claimed servers stay, with no replacement": {replicas: 2, servers: "AV"},
		"one allocated meanwhile stays":             {replicas: 1, servers: "Ar", replaced: map[string]string{"A0": "r1"}},
		"its replacement serves an idle one first":  {replicas: 2, servers: "ARr", replaced: map[string]string{"A0": "r2"}, shutDown: "R1"},
		"or goes with an uncordon":                  {replicas: 1, servers: "ar", replaced: map[string]string{"a0": "r1"}, shutDown: "r1"},
		"or when the set is emptied":                {replicas: 0, servers: "Ar", replaced: map[string]string{"A0": "r1"}, shutDown: "r1"},
		"and is not made again":                     {replicas: 1, servers: "Au", replaced: map[string]string{"A0": "u1"}},
		"a starting server waits for a Node":        {replicas: 1, servers: "Sw", replaced: map[string]string{"S0": "w1"}},
		"and no longer":                             {replicas: 1, servers: "Ss", shutDown: "S0"},
		"a shrinking set gives them up first":       {replicas: 2, servers: "rrRP", shutDown: "R2P3"},
		"but not for servers that have no room":     {replicas: 2, servers: "RRwww", shutDown: "w4w3"},
		"a pinned server is not replaced":           {replicas: 2, servers: "PP"},
		"an uncordon drops the replacement":         {replicas: 2, servers: "rrw", replaced: map[string]string{"r0": "w2"}, shutDown: "w2"},
	} {
		servers, d := draining(tc.servers)
		d.replacements = tc.replaced
		p := planDrain(tc.replicas, servers, d)
		assert.Equal(t, tc.create, p.create, name)
		assert.Equal(t, tc.shutDown, names(p.shutDown), name)
	}
}

// Servers start in any order, shutdowns are put off, and the controller restarts.
func TestDrainEndsAndKeepsSupply(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		servers, d := draining(rapid.StringMatching(`[RRRSAVPrswa]{1,14}`).Draw(t, "servers"))
		replicas := rapid.IntRange(0, 14).Draw(t, "replicas")
		count := func(eligible func(*agonesv1.GameServer) bool) int { return len(filter(servers, eligible)) }
		claimed, most := len(servers)-count(idle), len(servers)
		wanted := max(replicas-claimed, 0)
		floor := min(count(ready), wanted)
		var known replacements
		for step := 0; ; step++ {
			require.Less(t, step, 200, "the drain does not end")
			troubled := func(what string) bool { return step < 30 && rapid.Bool().Draw(t, what) }
			if troubled("restart") {
				known.reset(nil)
			}
			d.replacements = known.read()
			p, readyBefore := planDrain(replicas, servers, d), count(ready)
			known.reset(p.replacements)
			if p.empty() && p.starting == 0 {
				break
			}
			replaced := 0
			for _, server := range p.shutDown {
				require.True(t, idle(server))
				replaced += count(func(s *agonesv1.GameServer) bool { return s.Name == d.replacements[server.Name] && ready(s) })
				if !troubled("put off") {
					server.Status.State = agonesv1.StateShutdown
				}
			}
			require.GreaterOrEqual(t, count(ready), max(floor, min(readyBefore, wanted)-replaced))
			for range p.create {
				created, _ := draining("w")
				created[0].Name = fmt.Sprint("new", len(servers))
				known.assign(created[0].Name)
				servers = append(servers, created...)
			}
			require.LessOrEqual(t, count(counts), max(most, claimed+wanted+surge(replicas)))
			for _, server := range filter(filter(servers, idle), notReady) {
				switch {
				case troubled("slow"):
				case onNode(server):
					server.Status.State = agonesv1.StateReady
				default:
					server.Status.NodeName = "new"
				}
			}
		}
		require.Zero(t, count(d.movable))
		require.Equal(t, wanted, count(ready))
	})
}

// At every turn each Ready server elsewhere is allocated and the set is raised, so it never has its number.
func TestDrainEndsInASetThatIsAlwaysShort(t *testing.T) {
	servers, d := draining("RRRRssssssss")
	var known replacements
	for turn := 0; slices.ContainsFunc(filter(servers, counts), d.movable); turn++ {
		require.Less(t, turn, 10, "the drain does not end")
		for _, server := range filter(servers, notReady) {
			server.Status.State = agonesv1.StateAllocated
		}
		d.replacements = known.read()
		p := planDrain(len(filter(servers, counts))-len(filter(servers, idle))+12, servers, d)
		known.reset(p.replacements)
		require.True(t, turn > 0 || len(p.shutDown) == 0, "no replacement exists yet")
		for _, server := range p.shutDown {
			server.Status.State = agonesv1.StateShutdown
		}
		for range p.create {
			created := serversOf("s")[0]
			created.Name = fmt.Sprint("new", len(servers))
			known.assign(created.Name)
			servers = append(servers, created)
		}
	}
}

// The old server is allocated again before its replacement has started.
func TestDrainEndsInAFullSetThatReusesItsServers(t *testing.T) {
	set := &agonesv1.GameServerSet{Spec: agonesv1.GameServerSetSpec{Replicas: 4, Scheduling: agonesv1.Distributed}}
	set.Spec.AllocationOverflow = &agonesv1.AllocationOverflow{Labels: map[string]string{"outdated": "true"}}
	servers, d := draining("Raaa")
	var known replacements
	turn := func() plan {
		d.replacements = known.read()
		p := decide(set, servers, func() scaledown.NodeLoad { return nil }, d)
		known.reset(p.replacements)
		return p
	}
	require.Equal(t, 1, turn().create)
	old, created := servers[0], serversOf("s")[0]
	known.assign(created.Name)
	servers = append(servers, created)

	old.Status.State = agonesv1.StateAllocated
	for _, state := range []agonesv1.State{agonesv1.StateStarting, agonesv1.StateReady, agonesv1.StateAllocated} {
		created.Status.State = state
		require.True(t, turn().empty(), "with the replacement %s", state)
	}
	old.Status.State = agonesv1.StateReady
	p := turn()
	assert.Equal(t, "R0", names(p.shutDown))
	assert.Zero(t, p.create)
}

func TestWhyPinned(t *testing.T) {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	spot := corev1.Taint{Key: "spot", Value: "soon", Effect: corev1.TaintEffectNoExecute}
	soft := corev1.Taint{Key: "soft", Effect: corev1.TaintEffectPreferNoSchedule}
	everything, ofSpot := corev1.Toleration{Operator: corev1.TolerationOpExists}, corev1.Toleration{Key: "spot", Value: "soon"}
	for name, tc := range map[string]struct {
		namesNode  bool
		toleration corev1.Toleration
		taints     []corev1.Taint
		want       string
	}{
		"a cordon repels":                  {false, ofSpot, []corev1.Taint{cordon}, "^$"},
		"one taint that repels is enough":  {false, ofSpot, []corev1.Taint{soft, spot, cordon}, "^$"},
		"another value is not tolerated":   {false, corev1.Toleration{Key: "spot", Value: "later"}, []corev1.Taint{spot}, "^$"},
		"the taint is tolerated":           {false, ofSpot, []corev1.Taint{spot}, "tolerates spot"},
		"everything is tolerated":          {false, everything, []corev1.Taint{cordon}, "tolerates node.kubernetes.io/unschedulable"},
		"a preference does not repel":      {false, ofSpot, []corev1.Taint{soft}, "PreferNoSchedule"},
		"nodeName goes past the scheduler": {true, ofSpot, []corev1.Taint{cordon}, "nodeName"},
	} {
		assert.Regexp(t, tc.want, whyPinned(tc.namesNode, []corev1.Toleration{tc.toleration}, tc.taints), name)
	}
}

func TestDrainingCondition(t *testing.T) {
	var sets []*agonesv1.GameServerSet
	var conditions []metav1.Condition
	for _, tc := range []struct{ servers, obstacle, reason, message string }{
		{"rAV", "Unschedulable", "MatchesRunning", "Allocated or Reserved servers on leaving Nodes: 2, such as A1 on old"},
		{"ARs", ctrlutil.ReasonStarting, "Replacing", "idle servers on leaving Nodes: 1, such as R1 on old"},
		{"RPs", ctrlutil.ReasonStarting, "Pinned", "such as P1 on old. A replacement could land on the same Node, as it is pinned"},
		{"RPw", "Unschedulable", "ReplacementBlocked", "such as R0 on old. They cannot be replaced yet (Unschedulable): no room"},
	} {
		servers, d := draining(tc.servers)
		cause := d.cause(servers, func() ctrlutil.Cause { return ctrlutil.Cause{Reason: tc.obstacle, Message: "no room"} })
		set := &agonesv1.GameServerSet{ObjectMeta: metav1.ObjectMeta{Name: tc.servers}}
		set.Status.Conditions = withDraining(nil, cause, 1)
		sets = slices.Insert(sets, len(sets)/2, set)

		conditions = WithDrainingOf(conditions, sets, 1)
		require.Len(t, conditions, 1)
		assert.Equal(t, tc.reason, conditions[0].Reason)
		assert.Contains(t, conditions[0].Message, "set "+tc.servers+" has ")
		assert.Contains(t, conditions[0].Message, tc.message)
	}
	assert.Empty(t, WithDrainingOf(conditions, []*agonesv1.GameServerSet{{}}, 1))
}
