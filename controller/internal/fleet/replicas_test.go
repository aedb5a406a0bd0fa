package fleet

import (
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/scalerecord"
)

func recordOf(replicas int32, generation int64) scalerecord.Record {
	return scalerecord.Record{Replicas: replicas, Generation: generation, UID: "uid"}
}

func stating(replicas *int32, record scalerecord.Record) *agonesv1.Fleet {
	fleet := fleetOf("game")
	fleet.Generation, fleet.Spec.Replicas = 20, replicas
	fleet.Annotations = map[string]string{scalerecord.Annotation: record.String()}
	return fleet
}

func TestSettledReplicas(t *testing.T) {
	// The autoscaler set 5, and somebody has since raised the Fleet to 9.
	seen := recordOf(5, 10)
	for name, tc := range map[string]struct {
		onFleet, want scalerecord.Record
		size          int32
	}{
		"a new write counts":                    {recordOf(3, 12), recordOf(3, 12), 3},
		"so does one of zero":                   {recordOf(0, 12), recordOf(0, 12), 0},
		"and a second from the same generation": {recordOf(4, 10), recordOf(4, 10), 4},
		"a write counts only once":              {seen, seen, 9},
		"one from an old export does not":       {recordOf(1, 8), seen, 9},
		"nor one from another cluster":          {scalerecord.Record{Replicas: 1, Generation: 12, UID: "other"}, seen, 9},
		"a replaced Fleet has none":             {scalerecord.Record{}, seen, 9},
	} {
		fleet := stating(new(int32(0)), tc.onFleet)
		set := newSet(fleet)
		(&family{replicas: 9, record: seen}).keepReplicas(set)
		size, record := settledReplicas(fleet, []*agonesv1.GameServerSet{set})
		assert.Equal(t, tc.size, size, name)
		assert.Equal(t, tc.want, record, name)
	}
}

func TestSetsAdoptedFromAgonesSettleAtTheirSum(t *testing.T) {
	fleet := fleetOf("game")
	sets := []*agonesv1.GameServerSet{newSet(fleet), newSet(fleet)}
	sets[0].Spec.Replicas, sets[1].Spec.Replicas = 3, 4
	size, _ := settledReplicas(fleet, sets)
	assert.EqualValues(t, 7, size)
}

func TestLoweredByOthers(t *testing.T) {
	five, two, seen := new(int32(5)), new(int32(2)), recordOf(5, 10)
	before := stating(five, seen)
	for name, tc := range map[string]struct {
		before, after *agonesv1.Fleet
		want          bool
	}{
		"by the autoscaler":            {before, stating(two, recordOf(2, 11)), false},
		"by a patch":                   {before, stating(two, seen), true},
		"by a replacement":             {before, stating(two, scalerecord.Record{}), true},
		"by an old export":             {before, stating(two, recordOf(2, 8)), true},
		"just after the autoscaler":    {before, stating(two, recordOf(4, 11)), true},
		"raised":                       {stating(two, seen), before, false},
		"left out":                     {before, stating(nil, seen), false},
		"while no controller ran":      {nil, stating(two, seen), true},
		"as the autoscaler left it":    {nil, before, false},
		"never touched by autoscalers": {nil, stating(two, scalerecord.Record{}), false},
	} {
		assert.Equal(t, tc.want, loweredByOthers(tc.before, tc.after), name)
	}
}

func TestLoweringUndone(t *testing.T) {
	for name, tc := range map[string]struct {
		putBack int32
		fleet   *agonesv1.Fleet
		want    bool
	}{
		"by the roller":        {200, stating(new(int32(200)), recordOf(150, 10)), true},
		"by the autoscaler":    {0, stating(new(int32(210)), recordOf(210, 15)), true},
		"changed since":        {200, stating(new(int32(100)), recordOf(200, 15)), false},
		"left out since":       {200, stating(nil, recordOf(200, 15)), false},
		"raised again by hand": {0, stating(new(int32(200)), recordOf(200, 10)), false},
	} {
		assert.Equal(t, tc.want, lowering{to: 5, putBack: tc.putBack, generation: 15}.undoneIn(tc.fleet), name)
	}
}
