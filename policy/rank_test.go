package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRanksAsHigh(t *testing.T) {
	measured := Request{Allocate: players(map[string]uint32{"eu": 1})}
	at := func(worst, mean uint32, priority int32) Step {
		return Step{distance: distance{worst, mean}, priority: priority}
	}
	for name, tc := range map[string]struct {
		step, other Step
		request     Request
		want        bool
	}{
		"an earlier priority":                 {at(0, 0, 1), at(0, 0, 2), Request{}, true},
		"the same priority":                   {at(0, 0, 1), at(0, 0, 1), Request{}, true},
		"a later priority":                    {at(0, 0, 2), at(0, 0, 1), Request{}, false},
		"later in the caller's order":         {at(1, 0, 1), at(0, 0, 2), Request{}, false},
		"nearer, at a later priority":         {at(20, 20, 2), at(80, 80, 1), measured, true},
		"as near, at a later priority":        {at(20, 20, 2), at(25, 25, 1), measured, false},
		"as near at worst, but not in a mean": {at(80, 70, 1), at(80, 30, 2), measured, false},
		"not measured":                        {at(unmeasured, 0, 1), at(80, 80, 2), measured, false},
	} {
		require.Equal(t, tc.want, tc.step.RanksAsHigh(tc.other, tc.request), name)
	}
}
