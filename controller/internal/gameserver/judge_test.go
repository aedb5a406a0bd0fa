package gameserver

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/liveness"
)

const grace = time.Minute

// healthy is a server that is running where its status says.
func healthy(state agonesv1.State) facts {
	f := facts{server: &agonesv1.GameServer{}, pod: &corev1.Pod{}, node: &corev1.Node{}, now: time.Unix(1000, 0)}
	f.platform = podspec.Standard{}
	f.server.Spec.Container = "game"
	f.server.Status = agonesv1.GameServerStatus{State: state, NodeName: "n1", Address: "192.0.2.1"}
	f.pod.Annotations = map[string]string{liveness.VersionAnnotation: "dev"}
	f.pod.Spec.RestartPolicy, f.pod.Spec.Containers = corev1.RestartPolicyNever, []corev1.Container{{Name: "game"}}
	f.pod.Spec.NodeName, f.pod.Status.Phase = "n1", corev1.PodRunning
	f.pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "game", ContainerID: "2", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	f.node.Name, f.node.Status.Addresses = "n1", []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "192.0.2.1"}}
	return f
}

func exited(code int32) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
}

func notReadyFor(d time.Duration) func(*facts) {
	return func(f *facts) {
		f.node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(f.now.Add(-d))},
		}
	}
}

func restartedUnderAgones(readyContainer string) func(*facts) {
	return func(f *facts) {
		f.pod.Annotations, f.server.Annotations = nil, map[string]string{liveness.ReadyContainerAnnotation: readyContainer}
		f.pod.Status.ContainerStatuses[0].LastTerminationState = exited(1)
	}
}

// Each fault, with the reason for which it ends a Ready server and an Allocated one. "" means that it does not.
var faults = map[string]struct {
	apply            func(*facts)
	ready, allocated string
}{
	"Pod missing":  {func(f *facts) { f.pod = nil }, "PodMissing", "PodMissing"},
	"Pod evicted":  {func(f *facts) { f.pod.Status.Phase, f.pod.Status.Reason = corev1.PodFailed, "Evicted" }, "Evicted", "Evicted"},
	"Pod failed":   {func(f *facts) { f.pod.Status.Phase = corev1.PodFailed }, "PodFailed", "PodFailed"},
	"Pod finished": {func(f *facts) { f.pod.Status.Phase = corev1.PodSucceeded }, "GameExited", "GameExited"},
	"Pod preempted": {func(f *facts) {
		f.pod.Status.Phase = corev1.PodFailed
		f.pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "PreemptionByScheduler"},
		}
	}, "PreemptionByScheduler", "PreemptionByScheduler"},
	"game exited":    {func(f *facts) { f.pod.Status.ContainerStatuses[0].State = exited(1) }, "GameExited", "GameExited"},
	"game restarted": {func(f *facts) { f.pod.Status.ContainerStatuses[0].LastTerminationState = exited(1) }, "GameExited", "GameExited"},
	"another container exited": {func(f *facts) {
		f.pod.Status.ContainerStatuses = append(f.pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: "logs", State: exited(1)})
	}, "", ""},
	"adopted, restarted before Ready": {restartedUnderAgones("2"), "", ""},
	"adopted, restarted at some time": {restartedUnderAgones(""), "", ""},
	"adopted, restarted since Ready":  {restartedUnderAgones("1"), "GameExited", "GameExited"},
	"Pod terminating":                 {func(f *facts) { f.pod.DeletionTimestamp = &metav1.Time{} }, "PodDeleted", ""},
	"Node missing":                    {func(f *facts) { f.node = nil }, "NodeMissing", ""},
	"Node not ready for long":         {notReadyFor(grace), "NodeNotReady", ""},
	"Node not ready in a backup":      {func(f *facts) { notReadyFor(time.Hour)(f); f.restored = f.now.Add(-time.Second) }, "", ""},
	"Node not ready briefly":          {notReadyFor(grace - time.Second), "", ""},
	"Node lost the address":           {func(f *facts) { f.node.Status.Addresses[0].Address = "192.0.2.2" }, "NodeChanged", ""},
	"Node reports no address":         {func(f *facts) { f.node.Status.Addresses = nil }, "", ""},
	"Node gained a better address": {func(f *facts) {
		f.node.Status.Addresses = append(f.node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalDNS, Address: "n1.example"})
	}, "", ""},
}

func TestWhatEndsAServer(t *testing.T) {
	for name, fault := range faults {
		for state, want := range map[agonesv1.State]string{
			agonesv1.StateReady: fault.ready, agonesv1.StateAllocated: fault.allocated, agonesv1.StateReserved: fault.allocated,
		} {
			f := healthy(state)
			fault.apply(&f)
			got := judge(f, grace).status
			assert.Equal(t, want, got.Reason, "%s, %s", name, state)
			assert.Equal(t, want == "", got.State == state, "%s, %s", name, state)
		}
	}
}

func TestOnlyAFinishedGameIsBelievedOfTheCache(t *testing.T) {
	for name, doubtful := range map[string]bool{
		"Pod missing": true, "Node missing": true, "Node not ready for long": true, "Node lost the address": true,
		"Pod evicted": false,
	} {
		f := healthy(agonesv1.StateReady)
		faults[name].apply(&f)
		assert.Equal(t, doubtful, judge(f, grace).doubtful, name)
	}
}

func TestGraceIsWaitedOut(t *testing.T) {
	f := healthy(agonesv1.StateReady)
	notReadyFor(20 * time.Second)(&f)
	assert.Equal(t, 40*time.Second, judge(f, grace).recheck)
}

func TestScheduledWaitsBrieflyForThePodsIP(t *testing.T) {
	f := healthy(agonesv1.StateStarting)
	f.bound = f.now
	assert.Equal(t, nextStatus{status: f.server.Status, recheck: podIPPatience}, judge(f, grace))
	f.bound = f.now.Add(-podIPPatience)
	assert.Equal(t, agonesv1.StateScheduled, judge(f, grace).status.State)
	f.bound, f.pod.Status.PodIPs = f.now, []corev1.PodIP{{IP: "192.0.2.9"}}
	assert.Equal(t, agonesv1.StateScheduled, judge(f, grace).status.State)
}

func TestAddressChoice(t *testing.T) {
	f := healthy(agonesv1.StateScheduled)
	f.node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "host"}}
	f.pod.Status.PodIPs = []corev1.PodIP{{IP: "192.0.2.9"}, {IP: "2001:db8::9"}}
	for _, kind := range []corev1.NodeAddressType{
		corev1.NodeInternalIP, corev1.NodeInternalDNS, corev1.NodeExternalIP, corev1.NodeExternalDNS,
	} {
		f.node.Status.Addresses = append(f.node.Status.Addresses, corev1.NodeAddress{Type: kind, Address: string(kind)})
		f.server.Status = judge(f, grace).status
		assert.EqualValues(t, kind, f.server.Status.Address, "before Ready the address follows the Node")
	}
	assert.Equal(t, []agonesv1.Address{
		{Type: "PodIP", Address: "192.0.2.9"}, {Type: "PodIP", Address: "2001:db8::9"},
	}, f.server.Status.Addresses[5:])
}

// A status that changed when judged again would be written for ever.
func TestStatusSettlesAndNeverRevivesAMatch(t *testing.T) {
	states := []agonesv1.State{
		agonesv1.StateCreating, agonesv1.StateStarting, agonesv1.StateScheduled, agonesv1.StateRequestReady,
		agonesv1.StateReady, agonesv1.StateReserved, agonesv1.StateAllocated,
	}
	rapid.Check(t, func(t *rapid.T) {
		state := rapid.SampledFrom(states).Draw(t, "state")
		f := healthy(state)
		if rapid.Bool().Draw(t, "has IP") {
			f.pod.Status.PodIPs = []corev1.PodIP{{IP: "192.0.2.9"}}
		}
		if rapid.Bool().Draw(t, "unlocated") {
			f.server.Status.Address, f.server.Status.NodeName = "", ""
		}
		faults[rapid.SampledFrom(slices.Sorted(maps.Keys(faults))).Draw(t, "fault")].apply(&f)

		before := f.server.DeepCopy()
		status := judge(f, grace).status
		require.Equal(t, before, f.server, "the cache's copy was changed")
		if status.State.Final() {
			return
		}
		if serverindex.Claimed(state) {
			require.Equal(t, state, status.State)
		}
		f.server.Status = status
		require.Equal(t, status, judge(f, grace).status)
	})
}

func TestADroppedSDKCallStaysVisibleWhileTheServerIsClaimed(t *testing.T) {
	for state, want := range map[agonesv1.State]string{
		agonesv1.StateAllocated: "SDKCallDropped",
		agonesv1.StateReserved:  "SDKCallDropped",
		agonesv1.StateReady:     "",
	} {
		f := healthy(state)
		f.server.Status.Reason = "SDKCallDropped"
		assert.Equal(t, want, judge(f, grace).status.Reason, state)

		f.server.Status.Reason = "CrashLoopBackOff"
		assert.Empty(t, judge(f, grace).status.Reason, "%s: the game runs again", state)
	}
}
