package hostports

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

var dynamic = agonesv1.Port{PortPolicy: agonesv1.PortDynamic, Range: DefaultRange}

func serverWith(name string, ports ...agonesv1.Port) *agonesv1.GameServer {
	server := &agonesv1.GameServer{Spec: agonesv1.GameServerSpec{Ports: ports}}
	server.Name = name
	return server
}

func TestCheck(t *testing.T) {
	ranges := Ranges{DefaultRange: {7000, 7001}, "overlapping": {7001, 7001}}
	static := func(port int32) agonesv1.Port { return agonesv1.Port{PortPolicy: agonesv1.PortStatic, HostPort: port} }
	require.NoError(t, ranges.Check([]agonesv1.Port{dynamic, dynamic, static(80)}))
	require.ErrorContains(t, ranges.Check([]agonesv1.Port{dynamic, dynamic, static(7000)}), `"default" holds 2 ports but one server needs 3`)
	require.ErrorContains(t, ranges.Check([]agonesv1.Port{dynamic, {PortPolicy: agonesv1.PortDynamic, Range: "overlapping"}}),
		"ports[1].range")
	require.ErrorContains(t, ranges.Check([]agonesv1.Port{{PortPolicy: agonesv1.PortPassthrough, Range: "voice"}}),
		"use one of default, overlapping")
}

func TestOneServersPortsDiffer(t *testing.T) {
	pool := NewPool(Ranges{DefaultRange: {7000, 7002}})
	for i := range 5 {
		server := serverWith(strconv.Itoa(i), dynamic, agonesv1.Port{PortPolicy: agonesv1.PortPassthrough, Range: DefaultRange},
			agonesv1.Port{PortPolicy: agonesv1.PortStatic, HostPort: 7001})
		pool.Assign(server)
		require.ElementsMatch(t, []int32{7000, 7001, 7002}, hostPorts(server))
		require.Equal(t, server.Spec.Ports[1].HostPort, server.Spec.Ports[1].ContainerPort)
	}
}

func TestAlwaysAssignsALeastUsedPort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := Range{65535 - rapid.Int32Range(0, 4).Draw(t, "size"), 65535}
		pool := NewPool(Ranges{DefaultRange: span})
		var unseen, seen []*agonesv1.GameServer
		take := func(t *rapid.T, from *[]*agonesv1.GameServer) *agonesv1.GameServer {
			if len(*from) == 0 {
				t.Skip("there is none")
			}
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
			server := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return server
		}
		made := 0
		t.Repeat(map[string]func(*rapid.T){
			"assign": func(t *rapid.T) {
				users := make([]int, span.Max-span.Min+1)
				for _, server := range slices.Concat(unseen, seen) {
					users[server.Spec.Ports[0].HostPort-span.Min]++
				}
				made++
				server := serverWith(strconv.Itoa(made), dynamic)
				pool.Assign(server)
				require.Equal(t, slices.Min(users), users[server.Spec.Ports[0].HostPort-span.Min])
				unseen = append(unseen, server)
			},
			"the write fails": func(t *rapid.T) { pool.Cancel(take(t, &unseen)) },
			"the cache shows it": func(t *rapid.T) {
				server := take(t, &unseen)
				if rapid.Bool().Draw(t, "reply lost") {
					pool.Cancel(server)
				}
				pool.Observe(nil, server)
				seen = append(seen, server)
			},
			"delete": func(t *rapid.T) { pool.Observe(take(t, &seen), nil) },
			"restart": func(*rapid.T) {
				pool, seen, unseen = NewPool(pool.ranges), append(seen, unseen...), nil
				for _, server := range seen {
					pool.Observe(nil, server)
				}
			},
		})
	})
}
