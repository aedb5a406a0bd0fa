package advice

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/policy"
)

// tableOf reads words such as paris=eu, for a cluster and its region.
func tableOf(text string) *policy.Table {
	var policies []*multiclusterv1.GameServerAllocationPolicy
	for word := range strings.FieldsSeq(text) {
		name, region, _ := strings.Cut(word, "=")
		p := &multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{multiclusterv1.RegionLabel: region}},
		}
		p.Spec.Weight, p.Spec.ConnectionInfo.ClusterName = 1, name
		policies = append(policies, p)
	}
	return policy.NewTable(policies, "")
}

func parse(t *testing.T, fields string) *billetv1.AllocateRequest {
	request := &billetv1.AllocateRequest{}
	require.NoError(t, protojson.Unmarshal([]byte("{"+fields+"}"), request))
	return request
}

func TestRegions(t *testing.T) {
	table := tableOf("paris=eu us-east")
	const slip, regions = `no policy has the region "us_east"; did you mean "us-east"?`, `; the regions are "eu", "us-east"`
	const mars, paris = `no policy has the region "mars\n"` + regions, `no policy has the region "paris"; did you mean "eu"?`
	for fields, want := range map[string]string{
		`"players": [{"latencyMs": {"EU": 1, "us-east": 1, "us_east": 1}}]`:         "",
		`"players": [{"latencyMs": {"eu": 1, "us-west": 1, "asia": 1}}, {}]`:        "",
		`"players": [{"latencyMs": {"us_east": 1}}, {"latencyMs": {"us_east": 2}}]`: "players[0].latencyMs: " + slip,
		`"players": [{"latencyMs": {"eu": 1}}, {"latencyMs": {"mars\n": 1}}]`:       "players[1].latencyMs: " + mars,
		`"regionOrder": ["eu", "us_east"]`:                                          "regionOrder: " + slip,
		`"regionOrder": ["paris", "us-east"]`:                                       "regionOrder: " + paris,
		`"regionOrder": ["mars", "eu"]`:                                             "",
	} {
		assert.Equal(t, want, strings.Join(Regions(parse(t, fields), table, false), "\n"), fields)
	}
	assert.Equal(t, []string{`regionOrder: no policy has the region "mars"` + regions},
		Regions(parse(t, `"regionOrder": ["mars", "eu"]`), table, true))
}

func TestWarningsAreBounded(t *testing.T) {
	request := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{}}
	for i := range 100 {
		name := fmt.Sprint(i, strings.Repeat("x", 250))
		request.Players = append(request.Players, &billetv1.Player{LatencyMs: map[string]uint32{name: 1}})
		request.Allocation.GameServerSelectors = append(request.Allocation.GameServerSelectors, selectorOf(name))
	}
	warnings := append(Regions(request, tableOf("eu"), true),
		Fleets(request.GetAllocation().GetGameServerSelectors(), "", slices.Values([]Cluster{clusterWith("arena")}))...)
	assert.Len(t, warnings, 2*maxWarnings)
	assert.Less(t, len(strings.Join(warnings, "")), 1200)
}

func TestUnmeasured(t *testing.T) {
	const players = `"players": [{"latencyMs": {"eu": 1}}, {}, {}]`
	assert.Empty(t, Unmeasured(parse(t, `"players": [{"latencyMs": {"eu": 1}}]`)))
	assert.Equal(t, []string{"players[1] and 1 more: no measurements, so left out of the ordering"}, Unmeasured(parse(t, players)))
	assert.Contains(t, Unmeasured(parse(t, players+`, "latencyCaps": [{"maxMs": 80}]`))[0], "no latency cap admits any region")
}

func selectorOf(fleet string) *allocation.GameServerSelector {
	return &allocation.GameServerSelector{MatchLabels: map[string]string{agonesv1.FleetLabel: fleet}}
}

func clusterWith(fleet string, edits ...func(*Cluster)) Cluster {
	c := Cluster{Name: "us", Capacity: &peerv1.Capacity{}}
	c.Fleets = &peerv1.Fleets{Fleets: []*peerv1.Fleet{{Template: &peerv1.Offer{Fleet: fleet}}}}
	for _, edit := range edits {
		edit(&c)
	}
	return c
}

func TestFleets(t *testing.T) {
	const unsure = `no cluster has reported a Fleet "arnea", though "us" may have it; did you mean "arena"?`
	for name, tc := range map[string]struct {
		fleet string
		edit  func(*Cluster)
		want  string
	}{
		"a Fleet of zero exists": {"lobby", func(*Cluster) {}, ""},
		"a slip":                 {"arnea", func(*Cluster) {}, `no such Fleet "arnea"; did you mean "arena"?`},
		"a likeness":             {"arena-2", func(*Cluster) {}, `no such Fleet "arena-2"; did you mean "arena"?`},
		"no resemblance":         {"chess", func(*Cluster) {}, `no such Fleet "chess"; the Fleets are "arena", "lobby"`},
		"servers with no Fleet":  {"arnea", func(c *Cluster) { c.Capacity.Offers = []*peerv1.Offer{{Fleet: "arnea"}} }, ""},
		"an older cluster":       {"arnea", func(c *Cluster) { c.Fleets = nil }, unsure},
		"a list cut short":       {"arnea", func(c *Cluster) { c.Fleets.Incomplete = true }, unsure},
		"a summary cut short":    {"arnea", func(c *Cluster) { c.Capacity.Truncated = true }, unsure},
		"a cluster that is down": {"arnea", func(c *Cluster) { c.Stale = true }, unsure},
		"unsure, and no slip":    {"chess", func(c *Cluster) { c.Fleets = nil }, ""},
	} {
		clusters := slices.Values([]Cluster{clusterWith("arena"), clusterWith("lobby", tc.edit)})
		byExpression := &allocation.GameServerSelector{MatchExpressions: []*allocation.LabelMatchExpressions{
			{Key: agonesv1.FleetLabel, Operator: allocation.LabelMatchExpressions_In, Values: []string{"arena", tc.fleet}},
		}}
		for _, selector := range []*allocation.GameServerSelector{selectorOf(tc.fleet), byExpression} {
			got := strings.Join(Fleets([]*allocation.GameServerSelector{selector}, "", clusters), "\n")
			assert.Equal(t, tc.want, strings.TrimPrefix(got, "gameServerSelectors[0]: "), name)
		}
	}
}

func TestSelectorOrder(t *testing.T) {
	const join = `{"gameServerState": "ALLOCATED"}`
	for _, tc := range []struct {
		clusters, selectors, more string
		warns                     bool
	}{
		{"eu us", join + ", {}", "", true},
		{"eu us", "{}, " + join + ", {}", "", true},
		{"eu us", join + ", {}", `, "selectorsFirst": true`, false},
		{"eu", join + ", {}", "", false},
		{"eu us", "{}, " + join, "", false},
		{"eu us", "{}, {}", "", false},
	} {
		request := parse(t, `"allocation": {"gameServerSelectors": [`+tc.selectors+`]}`+tc.more)
		plan := tableOf(tc.clusters).Plan(policy.Request{Allocate: request}, nil)
		assert.Equal(t, tc.warns, len(SelectorOrder(request, plan)) > 0, "%+v", tc)
	}
}

func TestStatelessRejoin(t *testing.T) {
	const ann = `"lists": {"players": {"containsValue": "ann"}}`
	for selector, warnings := range map[string]int{ann: 1, ann + `, "gameServerState": "ALLOCATED"`: 0, `"lists": {"players": {}}`: 0} {
		request := parse(t, `"selectorsFirst": true, "allocation": {"gameServerSelectors": [{`+selector+`}, {}]}`)
		assert.Len(t, StatelessRejoin(request), warnings, selector)
	}
}

func TestRooms(t *testing.T) {
	seated := clusterWith("arena", func(c *Cluster) { c.Fleets.Fleets[0].Template.Lists = []*peerv1.Room{{Key: "players"}} })
	const slip = `lists: no Fleet has reported a list "palyers"; did you mean "players"?`
	for _, tc := range []struct {
		fields string
		unsure bool
		want   string
	}{
		{`"lists": {"players": {}}`, false, ""},
		{`"lists": {"palyers": {}}`, true, slip},
		{`"gameServerSelectors": [{}, {"lists": {"palyers": {}}}], "lists": {"palyers": {}}`, false, "gameServerSelectors[1]." + slip},
		{`"lists": {"teams": {}}`, false, `lists: no Fleet has reported a list "teams"; the lists are "players"`},
		{`"lists": {"teams": {}}`, true, ""},
		{`"counters": {"a": {}}`, false, `counters: no Fleet has reported a counter "a", nor any other; add it to the Fleet's template`},
	} {
		clusters := slices.Values([]Cluster{seated, clusterWith("lobby", func(c *Cluster) { c.Stale = tc.unsure })})
		got := Rooms(parse(t, `"allocation": {`+tc.fields+`}`).GetAllocation(), true, clusters)
		assert.Equal(t, tc.want, strings.Join(got, "\n"), "%+v", tc)
	}
}
