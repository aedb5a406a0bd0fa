package demand

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func scalerOf(t *testing.T, fleet, name, status string) *autoscalingv1.FleetAutoscaler {
	return parse[autoscalingv1.FleetAutoscaler](t,
		fmt.Sprintf(`{metadata: {namespace: games, name: %s}, spec: {fleetName: %s}, status: {%s}}`, name, fleet, status))
}

func TestAFleetsStatus(t *testing.T) {
	const (
		fleet = `{metadata: {namespace: games, name: arena}, spec: {replicas: 10},
			status: {replicas: 10, allocatedReplicas: 4, reservedReplicas: 1, readyReplicas: 2,
				conditions: [{type: Ready, status: "False", reason: Starting, message: soon}]}}`
		supply  = `fleet: "arena" in_use: 5 ready: 2 starting: 3 reason: "Starting" message: "soon" `
		figures = `demand: {perMinute: "30", startTime: 2s, spare: 9, waiting: 4}`
		scaling = `ableToScale: true, lastAppliedPolicy: Demand, maxReplicas: 10, ` + figures
	)
	for name, tc := range map[string]struct {
		scalers []string
		want    string
	}{
		"no autoscaler": {nil, `wanted: 10`},
		"a Buffer": {
			[]string{`ableToScale: true, lastAppliedPolicy: Buffer, maxReplicas: 20`},
			`wanted: 10 autoscaler {name: "s0" able_to_scale: true max_replicas: 20}`,
		},
		"of two, the one that scales, whose demand is over its maximum": {
			[]string{`conditions: [{type: Ready, reason: FleetTaken}]`, scaling + `, conditions: [{type: Ready, reason: AtMaximum, message: full}]`},
			`wanted: 14 autoscaler {name: "s1" able_to_scale: true max_replicas: 10 reason: "AtMaximum" message: "full"
				demand {per_minute: 30 start_time {seconds: 2} waiting: 4}}`,
		},
		"one that fails has no figures, and its message is cut": {
			[]string{figures + `, conditions: [{type: Ready, reason: ScaleRefused, message: ` + strings.Repeat("é", 1500) + `}]`},
			`wanted: 10 autoscaler {name: "s0" reason: "ScaleRefused" message: "` + strings.Repeat("é", maxMessageRunes) + `"}`,
		},
		"a webhook's address may hold a token": {
			[]string{`conditions: [{type: Ready, reason: Failed, message: 'Post "HTTPS://scaler.test/s3cret?token=s3cret": EOF'}]`},
			`wanted: 10 autoscaler {name: "s0" reason: "Failed" message: 'Post "(URL withheld)": EOF'}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var scalers []*autoscalingv1.FleetAutoscaler
			for i, status := range tc.scalers {
				scalers = append(scalers, scalerOf(t, "arena", fmt.Sprint("s", i), status))
			}
			fleets := NewTally(Config{}).Fleets
			fleets.rebuild([]*fleetResource{parse[fleetResource](t, fleet)}, scalers, false)
			want := new(billetv1.FleetStatus)
			require.NoError(t, prototext.Unmarshal([]byte(supply+tc.want), want))
			got, _ := fleets.Status("games")
			require.Len(t, got, 1)
			assert.True(t, proto.Equal(want, got[0]), "got %v", got[0])
		})
	}
}

func TestStatusLeavesOutAutoscaledFleetsLast(t *testing.T) {
	var all []*fleetResource
	for i := range maxInStatus + 7 {
		all = append(all, parse[fleetResource](t, fmt.Sprintf(`metadata: {namespace: games, name: f%03d}`, i)))
	}
	fleets, last := NewTally(Config{}).Fleets, all[len(all)-1].Name
	fleets.rebuild(all, []*autoscalingv1.FleetAutoscaler{scalerOf(t, last, "scaler", "")}, false)
	got, omitted := fleets.Status("games")
	require.Len(t, got, maxInStatus)
	assert.Equal(t, 7, omitted)
	assert.Equal(t, []string{last, "f000"}, []string{got[0].GetFleet(), got[1].GetFleet()})
}

func TestStatusSaysThatMatchesKeepCrashing(t *testing.T) {
	fleets := NewTally(Config{}).Fleets
	fleets.rebuild([]*fleetResource{parse[fleetResource](t, `{metadata: {namespace: games, name: arena},
		status: {conditions: [{type: Ready, status: "True"}, {type: MatchesFailing, status: "True", message: 6 of 6 crashed}]}}`)}, nil, false)
	got, _ := fleets.Status("games")
	require.Len(t, got, 1)
	assert.Equal(t, "6 of 6 crashed", got[0].GetMatchesFailing())
}

func TestADescriptionSaysWhenItMayLackFleets(t *testing.T) {
	var fleets Fleets
	many := make([]*fleetResource, maxDescribed+1)
	for i := range many {
		many[i] = &fleetResource{ObjectMeta: metav1.ObjectMeta{Namespace: "games", Name: fmt.Sprint("fleet-", i)}}
	}
	incomplete := func(listed []*fleetResource, unreadable bool) []bool {
		fleets.rebuild(listed, nil, unreadable)
		return []bool{fleets.Describe("games").GetIncomplete(), fleets.Describe("empty").GetIncomplete()}
	}
	assert.Equal(t, []bool{true, false}, incomplete(many, false))
	assert.Equal(t, []bool{true, true}, incomplete(many[1:], true))
	assert.Equal(t, []bool{false, false}, incomplete(many[1:], false))
}
