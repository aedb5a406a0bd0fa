package fleet

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
	"github.com/billet-project/billet/controller/internal/podspec"
)

var standard = podspec.Standard{Pool: hostports.NewPool(nil)}

func fleetOf(image string) *agonesv1.Fleet {
	fleet := &agonesv1.Fleet{}
	fleet.Name, fleet.UID = "game", "uid"
	fleet.Spec.Template.Spec.Template.Raw = []byte(`{"spec":{"containers":[{"name":"game","image":"` + image + `"}]}}`)
	return fleet
}

func TestSetEditedOnAdmissionIsStillCurrent(t *testing.T) {
	set := newSet(fleetOf("game"))
	set.Spec.Template = fleetOf("mirror.example/game").Spec.Template
	assert.NotNil(t, arrange(fleetOf("game"), []agonesv1.GameServerSet{*set}, standard).current)
	assert.Nil(t, arrange(fleetOf("game:2"), []agonesv1.GameServerSet{*set}, standard).current)
}

// Agones makes a new set for a template that is only spelt differently.
func TestAmongEqualSetsTheOneInUseIsCurrent(t *testing.T) {
	sets := []agonesv1.GameServerSet{*newSet(fleetOf("game")), *newSet(fleetOf("game")), *newSet(fleetOf("game"))}
	sets[1].Spec.Replicas = 5
	sets[2].Spec.Replicas, sets[2].OwnerReferences = 9, nil
	f := arrange(fleetOf("game"), sets, standard)
	require.NotNil(t, f.current)
	assert.Equal(t, sets[1].Name, f.current.Name)
	assert.Len(t, f.old, 1, "a set of no Fleet is left alone")
	assert.EqualValues(t, 5, f.replicas, "a Fleet without replicas keeps its size")
}
