package spelling

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlip(t *testing.T) {
	names := []string{"eu", "us-east", "us-east-1", "arenas", "arena", "battle-royale"}
	for given, want := range map[string]string{
		"us_east": "us-east", "US East": "us-east", "useast1": "us-east-1", "us-eats": "us-east", "arnea": "arena", "aren": "arena",
		"batle-royael": "battle-royale", "E_U": "eu",
		"us-west": "", "us-east-2": "", "au": "", "lobby": "", "": "",
	} {
		got := ""
		if i := Slip(given, names); i >= 0 {
			got = names[i]
		}
		assert.Equal(t, want, got, given)
	}
}
