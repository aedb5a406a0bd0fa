package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestARegionsNameMatchesInAnyLetterCase(t *testing.T) {
	byPlayers := ruler{players: []*billetv1.Player{
		{LatencyMs: map[string]uint32{"US-East": 10}},
		{LatencyMs: map[string]uint32{"US-EAST": 20}},
		{LatencyMs: map[string]uint32{"US-EAST": 500, "us-east": 30}},
	}}
	assert.Equal(t, distance{worst: 30, mean: 20}, byPlayers.measure("us-east"))
	assert.Equal(t, distance{worst: unmeasured}, byPlayers.measure("us-west"))

	byOrder := ruler{order: []string{"eu", "US-East"}}
	assert.Equal(t, distance{worst: 1}, byOrder.measure("us-east"))
}
