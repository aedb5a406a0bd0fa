package rollout

import (
	"cmp"
	"fmt"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/release"
)

// Wish is what an operator asks of every context.
type Wish struct {
	Name   Name
	Action rolloutv1.Action
	// Release and Step, if set, are where the operator believes the release to be.
	Release string
	Step    *int32
}

// refusal is an error that stops a wish in every context, where one that cannot be reached stops only its own.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// verbs are the actions as they are typed.
var verbs = map[rolloutv1.Action]string{
	rolloutv1.Pause: "pause", rolloutv1.Resume: "resume", rolloutv1.Promote: "promote", rolloutv1.PromoteFully: "promote --full",
	rolloutv1.Abort: "abort", rolloutv1.Retry: "retry",
}

// ofOneRelease reports whether an action means the present release only. A pause outlives it.
func ofOneRelease(action rolloutv1.Action) bool {
	return action != rolloutv1.Pause && action != rolloutv1.Resume
}

// command ties the wish to the release and the step that were read.
func (w Wish) command(status rolloutv1.FleetRolloutStatus) rolloutv1.Command {
	command := rolloutv1.Command{Action: w.Action}
	if ofOneRelease(w.Action) {
		command.Template = status.Template
	}
	if w.Action == rolloutv1.Promote {
		command.Step = *cmp.Or(w.Step, &status.Step)
	}
	return command
}

// decide says whether to give a command: not if it is needless, which is then explained, nor if it is an error.
func decide(command rolloutv1.Command, status rolloutv1.FleetRolloutStatus) (needless string, err error) {
	action, name := command.Action, status.Release
	switch pending := status.Command; {
	case status.Phase == "":
		return "", fmt.Errorf("the FleetRollout governs no Fleet (%s); see `billet doctor`", cmp.Or(status.Reason, "no controller has read it"))
	case ofOneRelease(action) && command.Template != status.Template:
		return "", fmt.Errorf("another release, %s, has just taken over; see `billet rollout status` before you repeat this", name)
	case pending != nil && *pending != command && action != rolloutv1.Abort:
		return "", fmt.Errorf("an earlier %s still waits for the controller, and only abort may replace it; "+
			"try again, or see `billet doctor`", verbs[pending.Action])
	}
	switch action {
	case rolloutv1.Pause:
		if status.Paused {
			return "it is already paused", nil
		}
	case rolloutv1.Resume:
		if !status.Paused {
			return "it is not paused", nil
		}
	case rolloutv1.Retry:
		if status.Phase != rolloutv1.RolledBack {
			return "release " + name + " is not rolled back", nil
		}
		if status.Reason == "InvalidSpec" {
			return "", fmt.Errorf("%s; mend the Fleet's template, since a retry would fail in the same way", status.Message)
		}
	case rolloutv1.Abort:
		if status.Phase == rolloutv1.Complete {
			return "", fmt.Errorf("release %s is complete, so it cannot be aborted; revert the Fleet's template, which takes effect at once. "+
				"To abort it in the other contexts meanwhile, leave this one out", name)
		}
		if status.Phase != rolloutv1.RolledBack && status.LastGoodTemplate == "" {
			return "", fmt.Errorf("release %s is the Fleet's first here, so there is none to go back to; change the Fleet's template", name)
		}
		if status.Phase == rolloutv1.RolledBack && status.Command == nil { // a pending retry would undo that
			return "release " + name + " is already rolled back", nil
		}
	case rolloutv1.Promote, rolloutv1.PromoteFully:
		return decidePromotion(command, status)
	}
	return "", nil
}

func decidePromotion(command rolloutv1.Command, status rolloutv1.FleetRolloutStatus) (needless string, err error) {
	switch name, fully := status.Release, command.Action == rolloutv1.PromoteFully; {
	case status.Phase == rolloutv1.RolledBack:
		return "", fmt.Errorf("release %s was rolled back, so it cannot be promoted; begin it anew with `billet rollout retry`", name)
	case status.Phase == rolloutv1.Complete:
		return "release " + name + " is already complete", nil
	case fully && status.Paused, status.Step > status.Steps && status.Reason == release.ReasonAtZero:
	case status.Step > status.Steps:
		return "release " + name + " is already past its last step", nil
	case fully:
	case status.Step > command.Step:
		return fmt.Sprintf("release %s is already past step %d", name, command.Step), nil
	case status.Step < command.Step:
		return "", fmt.Errorf("release %s is at step %d, not %d; see `billet rollout status`", name, status.Step, command.Step)
	}
	return "", nil
}

// tookEffect reports whether a command that is gone was obeyed. The controller drops one that no longer fits.
func tookEffect(command rolloutv1.Command, status rolloutv1.FleetRolloutStatus) bool {
	switch action := command.Action; {
	case !ofOneRelease(action):
		return status.Paused == (action == rolloutv1.Pause)
	case command.Template != status.Template:
		return false
	case status.Phase == rolloutv1.RolledBack || action == rolloutv1.Abort:
		return status.Phase == rolloutv1.RolledBack && action == rolloutv1.Abort
	case status.Phase == rolloutv1.Complete || action == rolloutv1.Retry:
		return true
	case action == rolloutv1.PromoteFully:
		return status.Step > status.Steps
	}
	return status.Step > command.Step
}
