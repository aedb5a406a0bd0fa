package gameserver

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/liveness"
)

var (
	running = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	backoff = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
)

type edit = func(*facts)

func gameIs(state, last corev1.ContainerState) edit {
	return func(f *facts) {
		f.pod.Status.ContainerStatuses[0].State, f.pod.Status.ContainerStatuses[0].LastTerminationState = state, last
	}
}

func gameExited(code int32) edit { return gameIs(exited(code), corev1.ContainerState{}) }

// policy makes the Pod as this controller does, or as Agones does with sidecar containers.
func policy(policy corev1.RestartPolicy) edit {
	return func(f *facts) { f.pod.Spec.RestartPolicy, f.pod.Annotations = policy, nil }
}

func ofFirstRelease(f *facts) { f.pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }

func withOrdinarySidecar(f *facts) {
	policy(corev1.RestartPolicyAlways)(f)
	f.pod.Status.ContainerStatuses = append(f.pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: liveness.SidecarName, State: running})
}

func restartOn(operator corev1.ContainerRestartRuleOnExitCodesOperator, code int32) edit {
	return func(f *facts) {
		policy(corev1.RestartPolicyAlways)(f)
		game := &f.pod.Spec.Containers[0]
		game.RestartPolicy = new(corev1.ContainerRestartPolicyNever)
		game.RestartPolicyRules = []corev1.ContainerRestartRule{{
			Action:    corev1.ContainerRestartRuleActionRestart,
			ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: operator, Values: []int32{code}},
		}}
	}
}

func deleted(f *facts) { f.pod.DeletionTimestamp = &metav1.Time{} }

func succeeded(f *facts) { f.pod.Status.Phase = corev1.PodSucceeded }

func disrupted(reason string) edit {
	return func(f *facts) {
		f.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason}}
	}
}

func sidecarIs(state corev1.ContainerState) edit {
	return func(f *facts) {
		f.pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: liveness.SidecarName, State: state}}
	}
}

func TestHowAGameEnds(t *testing.T) {
	const stays, crashed, clean, podDeleted = "", "Unhealthy GameExited", "Shutdown GameExited", "Unhealthy PodDeleted"
	always, onFailure, restarted := policy(corev1.RestartPolicyAlways), policy(corev1.RestartPolicyOnFailure), gameIs(running, exited(1))
	all := func(end string) [3]string { return [3]string{end, end, end} }
	for name, tc := range map[string]struct {
		edits []edit
		// want is for a server that is Scheduled, Ready and Allocated.
		want [3]string
	}{
		"OnFailure, crashed":              {[]edit{onFailure, gameExited(1)}, all(stays)},
		"OnFailure, backing off":          {[]edit{onFailure, gameIs(backoff, exited(1))}, all(stays)},
		"OnFailure, restarted":            {[]edit{onFailure, restarted}, all(stays)},
		"OnFailure, finished":             {[]edit{onFailure, gameIs(exited(0), exited(1))}, all(clean)},
		"Always, finished":                {[]edit{always, gameExited(0)}, all(stays)},
		"a rule names the code":           {[]edit{restartOn("In", 42), gameExited(42)}, all(stays)},
		"a rule names another code":       {[]edit{restartOn("In", 42), gameExited(1)}, all(crashed)},
		"a rule excepts another code":     {[]edit{restartOn("NotIn", 42), gameExited(1)}, all(stays)},
		"first release's Pod, crashed":    {[]edit{ofFirstRelease, gameExited(1)}, [3]string{crashed, crashed, stays}},
		"first release's Pod, restarted":  {[]edit{ofFirstRelease, restarted}, [3]string{crashed, crashed, stays}},
		"ordinary sidecar, crashed":       {[]edit{withOrdinarySidecar, gameExited(1)}, [3]string{stays, crashed, crashed}},
		"deleted, playing on":             {[]edit{deleted}, [3]string{podDeleted, podDeleted, stays}},
		"deleted, restarted earlier":      {[]edit{always, restarted, deleted}, [3]string{podDeleted, podDeleted, stays}},
		"deleted, exit 0":                 {[]edit{deleted, gameExited(0)}, all(podDeleted)},
		"deleted, killed":                 {[]edit{deleted, gameExited(137)}, all(podDeleted)},
		"deleted, succeeded":              {[]edit{deleted, gameExited(0), succeeded}, all(podDeleted)},
		"deleted, so no restart":          {[]edit{always, deleted, gameExited(0)}, all(podDeleted)},
		"drained":                         {[]edit{deleted, disrupted("Drain"), gameExited(0)}, all("Unhealthy Drain")},
		"marked, but not evicted":         {[]edit{disrupted("Drain")}, all(stays)},
		"stopped by the kubelet":          {[]edit{disrupted("Kubelet"), gameExited(0), succeeded}, all("Unhealthy Kubelet")},
		"stopped, the reason yet to come": {[]edit{gameExited(0), sidecarIs(exited(0))}, all(stays)},
		"finished, the sidecar runs":      {[]edit{gameExited(0), sidecarIs(running)}, all(clean)},
		"finished, and so has the Pod":    {[]edit{gameExited(0), sidecarIs(exited(0)), succeeded}, all(clean)},
		"gone, the cause noted": {
			[]edit{func(f *facts) { f.pod, f.stopping = nil, ending.Cause{Reason: "Drain"} }}, all("Unhealthy Drain"),
		},
	} {
		var got [3]string
		for i, state := range []agonesv1.State{agonesv1.StateScheduled, agonesv1.StateReady, agonesv1.StateAllocated} {
			f := healthy(state)
			for _, edit := range tc.edits {
				edit(&f)
			}
			if status := judge(f, grace).status; status.State != state {
				got[i] = string(status.State) + " " + status.Reason
			}
		}
		assert.Equal(t, tc.want, got, name)
	}
}

func TestAnExitThatARestartMayHaveFollowedIsNotBelievedOfTheCache(t *testing.T) {
	f := healthy(agonesv1.StateAllocated)
	gameExited(1)(&f)
	assert.False(t, judge(f, grace).doubtful)
	withOrdinarySidecar(&f)
	assert.True(t, judge(f, grace).doubtful)
}

func TestAReadyServerSaysWhyItsGameIsNotBack(t *testing.T) {
	f := healthy(agonesv1.StateReady)
	policy(corev1.RestartPolicyAlways)(&f)
	gameIs(backoff, exited(1))(&f)
	f.server.Status = judge(f, grace).status
	assert.Equal(t, "CrashLoopBackOff", f.server.Status.Reason)
	gameIs(running, exited(1))(&f)
	assert.Empty(t, judge(f, grace).status.Reason)
}

// offered reads the Pod from its JSON, as the pool does.
func offered(t *rapid.T, f facts) bool {
	pod := liveness.Pod{
		Container: f.pod.Annotations[agonesv1.ContainerAnnotation], Annotations: f.pod.Annotations, Deleting: f.pod.DeletionTimestamp != nil,
	}
	text, err := json.Marshal(f.pod.Status)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &pod.Status))
	return pod.Game().Offered(f.server.Annotations[liveness.ReadyContainerAnnotation])
}

// firstReleaseEnds is that controller's rule for a server in service, which may run beside today's pool.
func firstReleaseEnds(f facts) bool {
	game, readyID := f.pod.Status.ContainerStatuses[0], f.server.Annotations[liveness.ReadyContainerAnnotation]
	_, itsOwn := f.pod.Annotations[liveness.VersionAnnotation]
	excused := !itsOwn && game.State.Running != nil && (readyID == "" || readyID == game.ContainerID)
	return ending.Finished(f.pod) || game.State.Terminated != nil || game.LastTerminationState.Terminated != nil && !excused
}

func TestThePoolNeverOffersWhatAControllerWouldEnd(t *testing.T) {
	nothing := func(*facts) {}
	readyIn := func(id string) edit {
		return func(f *facts) { f.server.Annotations = map[string]string{liveness.ReadyContainerAnnotation: id} }
	}
	choices := [][]edit{
		{nothing, ofFirstRelease, withOrdinarySidecar, policy("Never"), policy("OnFailure"), policy("Always"), restartOn("In", 1)},
		{nothing, gameIs(running, exited(1)), gameIs(running, exited(0)), gameIs(backoff, exited(1)), gameExited(0), gameExited(1)},
		{nothing, nothing, readyIn("1"), readyIn("2")},
		{nothing, nothing, nothing, deleted, succeeded, disrupted("Drain"), faults["Pod evicted"].apply},
		{nothing, nothing, faults["another container exited"].apply},
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			f := healthy(agonesv1.StateReady)
			for _, edits := range choices {
				edits[rapid.IntRange(0, len(edits)-1).Draw(t, "edit")](&f)
			}
			named := rapid.Bool().Draw(t, "the Pod names its game")
			if named {
				metav1.SetMetaDataAnnotation(&f.pod.ObjectMeta, agonesv1.ContainerAnnotation, "game")
			}
			if !offered(t, f) {
				back := gameOf(f.server, f.pod).Condition == liveness.Restarting
				require.True(t, !named || back || judge(f, grace).status.State.Final(), "Ready for ever, and never offered")
				continue
			}
			require.False(t, firstReleaseEnds(f))
			for _, state := range []agonesv1.State{agonesv1.StateReady, agonesv1.StateAllocated} {
				f.server.Status.State = state
				require.Equal(t, state, judge(f, grace).status.State)
			}
		}
	})
}
