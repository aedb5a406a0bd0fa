package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

type status = rolloutv1.FleetRolloutStatus

func at(phase rolloutv1.Phase, step int32, edits ...func(*status)) status {
	s := status{Paused: phase == rolloutv1.Paused}
	s.Progress = rolloutv1.Progress{Phase: phase, Release: "v2", Template: "two", LastGoodTemplate: "one", Step: step, Steps: 2}
	for _, edit := range edits {
		edit(&s)
	}
	return s
}

func pending(action rolloutv1.Action) func(*status) {
	return func(s *status) { s.Command = new(Wish{Action: action}.command(*s)) }
}

func newer(s *status) { s.Release, s.Template = "v3", "three" }

// Each command was made at step 1 of v2, and meets the status given.
func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		action            rolloutv1.Action
		status            status
		needless, refusal string
	}{
		"pause":                    {rolloutv1.Pause, at(rolloutv1.Complete, 2, newer), "", ""},
		"pause again":              {rolloutv1.Pause, at(rolloutv1.Paused, 1), "already paused", ""},
		"resume again":             {rolloutv1.Resume, at(rolloutv1.Canary, 1), "not paused", ""},
		"resume before a pause":    {rolloutv1.Resume, at(rolloutv1.Canary, 1, pending(rolloutv1.Pause)), "", "earlier pause"},
		"promote":                  {rolloutv1.Promote, at(rolloutv1.Canary, 1), "", ""},
		"promote that is pending":  {rolloutv1.Promote, at(rolloutv1.Canary, 1, pending(rolloutv1.Promote)), "", ""},
		"promote that has moved":   {rolloutv1.Promote, at(rolloutv1.Canary, 2), "past step 1", ""},
		"promote too early":        {rolloutv1.Promote, at(rolloutv1.Waiting, 0), "", "at step 0, not 1"},
		"promote another release":  {rolloutv1.Promote, at(rolloutv1.Canary, 1, newer), "", "v3"},
		"promote a failure":        {rolloutv1.PromoteFully, at(rolloutv1.RolledBack, 1), "", "rollout retry"},
		"promote when complete":    {rolloutv1.Promote, at(rolloutv1.Complete, 2), "already complete", ""},
		"fully, again":             {rolloutv1.PromoteFully, at(rolloutv1.Canary, 3), "past its last step", ""},
		"fully, to end a pause":    {rolloutv1.PromoteFully, at(rolloutv1.Paused, 3), "", ""},
		"abort over a promote":     {rolloutv1.Abort, at(rolloutv1.Canary, 1, pending(rolloutv1.Promote)), "", ""},
		"abort over a retry":       {rolloutv1.Abort, at(rolloutv1.RolledBack, 1, pending(rolloutv1.Retry)), "", ""},
		"abort again":              {rolloutv1.Abort, at(rolloutv1.RolledBack, 1), "already rolled back", ""},
		"abort when complete":      {rolloutv1.Abort, at(rolloutv1.Complete, 2), "", "revert"},
		"abort a first release":    {rolloutv1.Abort, at(rolloutv1.Canary, 3, func(s *status) { s.LastGoodTemplate = "" }), "", "first"},
		"retry":                    {rolloutv1.Retry, at(rolloutv1.RolledBack, 1), "", ""},
		"retry again":              {rolloutv1.Retry, at(rolloutv1.Waiting, 0), "not rolled back", ""},
		"retry an invalid one":     {rolloutv1.Retry, at(rolloutv1.RolledBack, 0, func(s *status) { s.Reason = "InvalidSpec" }), "", "mend"},
		"one that governs nothing": {rolloutv1.Pause, status{}, "", "governs no Fleet"},
	} {
		t.Run(name, func(t *testing.T) {
			needless, err := decide(Wish{Action: tc.action}.command(at(rolloutv1.Canary, 1)), tc.status)
			if tc.refusal != "" {
				require.ErrorContains(t, err, tc.refusal)
				return
			}
			require.NoError(t, err)
			require.Contains(t, needless, tc.needless)
			require.Equal(t, tc.needless == "", needless == "", needless)
		})
	}
}

func TestADroppedCommandIsNotReportedAsDone(t *testing.T) {
	for action, tc := range map[rolloutv1.Action]struct{ obeyed, dropped status }{
		rolloutv1.Pause:        {at(rolloutv1.Paused, 1, newer), at(rolloutv1.Canary, 1)},
		rolloutv1.Resume:       {at(rolloutv1.Canary, 1), at(rolloutv1.Paused, 1)},
		rolloutv1.Promote:      {at(rolloutv1.Paused, 2), at(rolloutv1.Canary, 2, newer)},
		rolloutv1.PromoteFully: {at(rolloutv1.Complete, 2), at(rolloutv1.Canary, 2)},
		rolloutv1.Abort:        {at(rolloutv1.RolledBack, 1), at(rolloutv1.Complete, 2)},
		rolloutv1.Retry:        {at(rolloutv1.Waiting, 0), at(rolloutv1.RolledBack, 1)},
	} {
		command := Wish{Action: action}.command(at(rolloutv1.Canary, 1))
		require.True(t, tookEffect(command, tc.obeyed), action)
		require.False(t, tookEffect(command, tc.dropped), action)
	}
}
