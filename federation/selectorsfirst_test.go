package federation

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func withSeats(_ int, server *agonesv1.GameServer) {
	server.Status.Lists = map[string]agonesv1.List{"players": {Capacity: 4, Values: []string{}}}
}

// seatedRegion has Ready servers with a list of players.
func (w *world) seatedRegion(name string, servers int) *region {
	return w.region(name, 0, func(r *region) { r.seed(servers, withSeats) })
}

// rejoinElseNew asks for the player's match, or else seats the player in a new one.
func rejoinElseNew(player string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) {
		request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{
			GameServerState: allocation.GameServerSelector_ALLOCATED,
			Lists:           map[string]*allocation.ListSelector{"players": {ContainsValue: player}},
		}, {}}
		request.Allocation.Lists = map[string]*allocation.ListAction{"players": {AddValues: []string{player}}}
	}
}

func selectorsFirst(request *billetv1.AllocateRequest) { request.SelectorsFirst = true }

func TestSelectorsFirstFindsThePlayersMatch(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 4), w.seatedRegion("us", 1)
	eu.use(eu, 1)
	path := eu.use(us, 2)
	match := nameOf(us.mustAllocate(hereOnly, rejoinElseNew("ann")))

	waits := func(r *billetv1.AllocateRequest) { r.Wait = durationpb.New(time.Minute) }
	for name, edit := range map[string]func(*billetv1.AllocateRequest){"plain": selectorsFirst, "keyed": key("again"), "waiting": waits} {
		reply := eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst, edit)
		assert.Equal(t, match, nameOf(reply), name)
		assert.Equal(t, []string{"us allocated"}, story(reply.GetAttempts()), name)
	}
	assert.True(t, eu.mustAllocate(rejoinElseNew("ann"), key("again")).GetReplayed(), "the option is no part of the key's request")

	checks, claims := us.checks.Load(), us.claims.Load()
	reply := eu.mustAllocate(rejoinElseNew("bob"), selectorsFirst)
	assert.Equal(t, []string{"eu allocated"}, story(reply.GetAttempts()))
	assert.Empty(t, reply.GetWarnings())
	assert.Equal(t, []int32{checks + 1, claims}, []int32{us.checks.Load(), us.claims.Load()})
	assert.Equal(t, "eu", eu.mustAllocate(rejoinElseNew("cat"), selectorsFirst, waits).GetCluster())

	path.Close()
	eu.awaitReason("us", "Unreachable")
	reply = eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst)
	assert.Equal(t, "eu", reply.GetCluster())
	require.Len(t, reply.GetWarnings(), 1)
	assert.Contains(t, reply.GetWarnings()[0], `cluster "us" may have a server for gameServerSelectors[0]`)
}

func TestAMatchThatIsFoundIsNeverReplaced(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 1), w.seatedRegion("us", 1)
	eu.use(eu, 1)
	eu.use(us, 2)
	us.mustAllocate(hereOnly, rejoinElseNew("ann"))
	us.refuseWrites(http.StatusForbidden)

	_, err := eu.allocate(rejoinElseNew("ann"), selectorsFirst, key("again"))
	w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	require.ErrorContains(t, err, `cluster "us" has the match`)
	assert.Zero(t, eu.count(agonesv1.StateAllocated))
}

func TestSelectorsFirstAsksStockAgonesOneSelectorAtATime(t *testing.T) {
	w := newWorld(t)
	eu := w.seatedRegion("eu", 1)
	eu.use(eu, 1)
	var asked sync.Map
	eu.useAgones("old", 2, func(_ context.Context, r *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		player := r.GetGameServerSelectors()[0].GetLists()["players"].GetContainsValue()
		asked.Store(player, len(r.GetGameServerSelectors()))
		if player == "ann" {
			return &allocation.AllocationResponse{GameServerName: "anns"}, nil
		}
		return nil, status.Error(codes.ResourceExhausted, "none")
	})

	assert.Equal(t, "old", eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst).GetCluster())
	assert.Equal(t, []string{"old full", "eu allocated"}, story(eu.mustAllocate(rejoinElseNew("bob"), selectorsFirst).GetAttempts()))
	selectors, _ := asked.Load("bob")
	assert.Equal(t, 1, selectors)
}

func (p countingPeer) ReportDemand(ctx context.Context, request *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	for _, fleet := range request.GetFleets() {
		p.region.demand.Store(fleet, nil)
	}
	return p.PeerServer.ReportDemand(ctx, request)
}

// unserved sums the requests that were reported as spilled or missed, for each Fleet.
func (r *region) unserved() (spilled, missed map[string]uint32) {
	spilled, missed = map[string]uint32{}, map[string]uint32{}
	for report := range r.demand.Range {
		fleet := report.(*peerv1.FleetDemand)
		spilled[fleet.GetFleet()] += fleet.GetSpilled()
		missed[fleet.GetFleet()] += fleet.GetMissed()
	}
	return spilled, missed
}

func (r *region) createFleet(name string) {
	fleet := &unstructured.Unstructured{}
	require.NoError(r, yaml.Unmarshal([]byte(`{apiVersion: agones.dev/v1, kind: Fleet, spec: {replicas: 0, template: {spec: {`+
		`ports: [{containerPort: 7654}], template: {spec: {containers: [{name: game, image: game}]}}}}}}`), fleet))
	fleet.SetNamespace(r.namespace)
	fleet.SetName(name)
	require.NoError(r, r.cluster.Client.Create(r.Context(), fleet))
}

func TestDemandFollowsSelectorsFirst(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 0), w.seatedRegion("us", 1)
	us.mustAllocate(hereOnly, rejoinElseNew("ann"))
	us.seed(1, inFleet("metal"))
	eu.createFleet("metal")
	eu.createFleet("spot")
	us.createFleet("metal")
	entry.use(eu, 1)
	entry.use(us, 2)
	entry.awaitAvailable("us", 1)
	entry.eventually("the Fleets are described", func() bool {
		routes := entry.federation.directory.Table(entry.namespace).Routes
		return len(routes[0].Endpoints[0].Cluster().Fleets("").GetFleets())+len(routes[1].Endpoints[0].Cluster().Fleets("").GetFleets()) == 3
	})

	entry.mustAllocate(rejoinElseNew("ann"), selectorsFirst)
	entry.mustAllocate(selectorsFirst, fleet("metal"), func(r *billetv1.AllocateRequest) {
		spot := &allocation.GameServerSelector{MatchLabels: map[string]string{agonesv1.FleetLabel: "spot"}}
		r.Allocation.GameServerSelectors = append(r.Allocation.GameServerSelectors, spot)
	})
	_, err := entry.allocate(fleet("spot"))
	assert.Empty(t, w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER).GetWarnings(), "a Fleet of zero exists")

	entry.eventually("the last request is reported", func() bool { _, missed := eu.unserved(); return missed["spot"] == 1 })
	spilled, _ := eu.unserved()
	assert.Equal(t, map[string]uint32{"metal": 1, "spot": 0}, spilled, "a rejoin is no demand, and metal elsewhere comes before spot here")
}

func TestARejoinWithNoRoomForAllWarns(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 2), w.seatedRegion("us", 2)
	eu.use(eu, 1)
	eu.use(us, 2)
	eu.awaitAvailable("us", 2)
	match := nameOf(us.mustAllocate(hereOnly, party("kim", "lee")))

	reply := eu.mustAllocate(rejoinElseNew("kim"), party("kim", "max"), selectorsFirst, allOrNothing)
	assert.Equal(t, match, nameOf(reply))
	assert.Empty(t, reply.GetWarnings())
	assert.Empty(t, eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst, allOrNothing).GetWarnings(), "her new match is her only one")

	for _, reply := range []*billetv1.AllocateResponse{
		eu.mustAllocate(rejoinElseNew("kim"), party("kim", "bo", "cy"), selectorsFirst, allOrNothing),
		us.mustAllocate(hereOnly, rejoinElseNew("lee"), party("lee", "di", "ed"), selectorsFirst, allOrNothing),
	} {
		require.Len(t, reply.GetWarnings(), 1)
		assert.Contains(t, reply.GetWarnings()[0], `two matches, as one in cluster "us" was found and not joined`)
	}
}
