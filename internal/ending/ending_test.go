package ending

import (
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestOfMatch(t *testing.T) {
	const shutdown, unhealthy = agonesv1.StateShutdown, agonesv1.StateUnhealthy
	for _, tc := range []struct {
		state           agonesv1.State
		reason, message string
		want            billetv1.MatchEnd_Reason
	}{
		{agonesv1.StateReserved, "", "", billetv1.MatchEnd_BACK_TO_READY},
		{shutdown, "", "", billetv1.MatchEnd_FINISHED},
		{shutdown, "TakenBack", "", billetv1.MatchEnd_TAKEN_BACK},
		{shutdown, "ScaledDown", "", billetv1.MatchEnd_BACK_TO_READY},
		{shutdown, "DeleteRefused", "", billetv1.MatchEnd_REASON_UNSPECIFIED},
		{unhealthy, "HealthPingsMissed", "", billetv1.MatchEnd_CRASHED},
		{unhealthy, "GameExited", "container game exited with code 137 (OOMKilled)", billetv1.MatchEnd_CRASHED},
		{unhealthy, "GameExited", "container game exited with code 255 (Unknown)", billetv1.MatchEnd_NODE_LOST},
		{unhealthy, "DeletionByTaintManager", "", billetv1.MatchEnd_NODE_LOST},
	} {
		got, _ := OfMatch(&agonesv1.GameServerStatus{State: tc.state, Reason: tc.reason, Message: tc.message})
		assert.Equal(t, tc.want, got, "%+v", tc)
	}
}

func TestContinues(t *testing.T) {
	claimed := func(claim uint64, at int64) *peerv1.Lineage {
		return &peerv1.Lineage{Claim: claim, AllocatedAt: at, HasRecord: true, ValidRecord: true}
	}
	bare := func(at int64) *peerv1.Lineage { return &peerv1.Lineage{AllocatedAt: at} }
	for name, tc := range map[string]struct {
		earlier, later *peerv1.Lineage
		want           bool
	}{
		"a join":                             {claimed(7, 1), claimed(7, 2), true},
		"a join by Agones":                   {claimed(7, 1), &peerv1.Lineage{AllocatedAt: 2, HasRecord: true}, true},
		"a join after Agones's":              {claimed(7, 1), claimed(0, 3), true},
		"a record removed by hand":           {claimed(7, 1), bare(1), true},
		"SDK Allocate, twice":                {bare(1), bare(2), true},
		"another claim":                      {claimed(7, 1), claimed(9, 2), false},
		"a claim after the game's own match": {bare(1), claimed(9, 2), false},
		"Ready, and then SDK Allocate":       {claimed(7, 1), bare(2), false},
		"another server of the same name":    {bare(1), &peerv1.Lineage{Uid: "new", AllocatedAt: 1}, false},
	} {
		assert.Equal(t, tc.want, Continues(tc.earlier, tc.later), name)
	}
}
