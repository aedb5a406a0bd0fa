package gameserver

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/liveness"
)

// Reasons for leaving service, beside those that package ending reads from a Pod.
const (
	reasonPodRefused   = ending.PodRefused
	reasonPodStuck     = ending.PodTerminating
	reasonNodeMissing  = "NodeMissing"
	reasonNodeNotReady = "NodeNotReady"
	reasonNodeChanged  = "NodeChanged"
)

// reasonCallDropped is written by the sidecar, which clears it at the game's next state call.
const reasonCallDropped = "SDKCallDropped"

// podIPPatience is how long Scheduled waits for the Pod's IP. Writing both at once saves
// a second write, which would race the game's own Ready.
const podIPPatience = 3 * time.Second

// facts are what is known of a server that has not left service. pod and node are nil when missing.
type facts struct {
	server   *agonesv1.GameServer
	pod      *corev1.Pod
	node     *corev1.Node
	platform podspec.Platform
	order    nodeaddress.Order
	now      time.Time
	// bound is when the Pod was first seen on a Node.
	bound time.Time
	// restored starts a Node's grace anew: it may have recovered since the backup, and its Ready servers have players.
	restored time.Time
	// stopping is why the Pod was last seen being deleted, if it was.
	stopping ending.Cause
}

// nextStatus is the status that a server should have.
type nextStatus struct {
	status agonesv1.GameServerStatus
	// doubtful asks for a live read, because a stale cache could be the only reason why the server seems to have ended.
	doubtful bool
	// recheck is how soon the passing of time alone changes the status.
	recheck time.Duration
}

// judge derives a server's status from its Pod and Node. A claimed server ends only with its game or its Pod.
func judge(f facts, nodeGrace time.Duration) nextStatus {
	status := f.server.Status
	claimed := serverindex.Claimed(status.State)
	unhealthy := func(reason, format string, args ...any) nextStatus {
		return nextStatus{status: withState(status, agonesv1.StateUnhealthy, ctrlutil.Causef(reason, format, args...)), doubtful: true}
	}

	if f.pod == nil {
		cause := cmp.Or(f.stopping, ending.PodMissing)
		return unhealthy(cause.Reason, "%s", cause.Message)
	}
	game := gameOf(f.server, f.pod)
	if game.Condition == liveness.Over || game.Condition == liveness.Retiring && !claimed {
		state, cause := ending.OfPod(f.pod, game)
		if state == agonesv1.StateShutdown && ending.AwaitsPhase(f.pod) {
			return nextStatus{status: status}
		}
		// The pool may know of a later run than the cache does.
		mayRunAgain := !ending.Finished(f.pod) && f.pod.Spec.RestartPolicy != corev1.RestartPolicyNever
		return nextStatus{status: withState(status, state, ctrlutil.Cause(cause)), doubtful: mayRunAgain}
	}
	nodeName := f.pod.Spec.NodeName
	switch {
	case nodeName == "":
		if status.State == agonesv1.StateCreating {
			status.State = agonesv1.StateStarting
		}
		return nextStatus{status: waiting(status, f.pod, game)}
	case f.node == nil && claimed:
		return nextStatus{status: status}
	case f.node == nil:
		return unhealthy(reasonNodeMissing, "Node %s no longer exists", nodeName)
	}

	var recheck time.Duration
	if since, down := notReadySince(f.node); down && !claimed {
		if recheck = nodeGrace - min(f.now.Sub(since), f.now.Sub(f.restored)); recheck <= 0 {
			return unhealthy(reasonNodeNotReady, "Node %s has not been ready since %s", nodeName, since.UTC().Format(time.RFC3339))
		}
	}
	here := locate(f)
	if status.State == agonesv1.StateReady && moved(status, f.node.Name, here.own) {
		return unhealthy(reasonNodeChanged, "it was at %s on Node %s, but is now at %s on Node %s",
			status.Address, status.NodeName, cmp.Or(here.address, "no usable address"), nodeName)
	}
	starting := status.State == agonesv1.StateCreating || status.State == agonesv1.StateStarting
	if patience := f.bound.Add(podIPPatience).Sub(f.now); starting && patience > 0 && len(f.pod.Status.PodIPs) == 0 {
		return nextStatus{status: status, recheck: patience}
	}
	if len(status.Ports) == 0 && len(f.server.Spec.Ports) > 0 {
		ports, err := f.platform.Ports(&f.server.Spec, f.pod)
		if status.Ports = ports; err != nil {
			// With no address either, neither the sidecar nor this function makes it Ready.
			here.address, here.trouble = "", ctrlutil.Cause{Reason: reasonPortsNotAssigned, Message: err.Error()}
		}
		if err != nil && !claimed {
			patience := f.bound.Add(nodeGrace).Sub(f.now)
			if patience <= 0 {
				return unhealthy(reasonPortsNotAssigned, "%s", err)
			}
			recheck = min(cmp.Or(recheck, patience), patience)
		}
	}
	status = located(status, f, here)
	switch {
	case status.Address == "" || here.trouble.Reason == reasonPortsNotAssigned:
	case starting:
		status.State = agonesv1.StateScheduled
	case status.State == agonesv1.StateRequestReady:
		status.State = agonesv1.StateReady
	}
	return nextStatus{status: sayTrouble(waiting(status, f.pod, game), here), recheck: recheck}
}

func withState(status agonesv1.GameServerStatus, state agonesv1.State, cause ctrlutil.Cause) agonesv1.GameServerStatus {
	status.State, status.Reason, status.Message = state, cause.Reason, ctrlutil.Brief(cause.Message)
	return status
}

// waiting sets the reason why a server has not started or its game has not restarted, and clears it once that is over.
func waiting(status agonesv1.GameServerStatus, pod *corev1.Pod, game ending.Game) agonesv1.GameServerStatus {
	var cause ctrlutil.Cause
	if !serverindex.InService(status.State) || game.Condition == liveness.Restarting {
		cause = podObstacle(pod)
	}
	if cause.Reason == "" && status.Reason == reasonCallDropped && serverindex.Claimed(status.State) {
		return status
	}
	if cause.Reason == status.Reason {
		return status // the scheduler rewords its message as Nodes come and go, which is not worth a write
	}
	return withState(status, status.State, cause)
}

func notReadySince(node *corev1.Node) (time.Time, bool) {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			if condition.LastTransitionTime.IsZero() {
				return node.CreationTimestamp.Time, true
			}
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// developmentStatus is the status of a prepared development server, which has neither Pod nor Node.
func developmentStatus(server *agonesv1.GameServer, address string) agonesv1.GameServerStatus {
	status := server.Status
	if status.Address != address {
		status.Address, status.NodeName = address, address
		status.Addresses = []agonesv1.Address{{Type: string(corev1.NodeInternalIP), Address: address}}
		status.Ports = podspec.StatusPorts(&server.Spec, nil)
	}
	if !serverindex.InService(status.State) && status.State != agonesv1.StateScheduled {
		status.State = agonesv1.StateReady
	}
	return status
}
