package fleet

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/scalerecord"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// routineStart is how long a server may take to call Ready before its Fleet stops counting on it.
const routineStart = 5 * time.Minute

// turnover is asked about a Fleet that lacks only servers which are starting. It returns for how much longer that is
// routine, or 0 if it is not. Helm and Flux wait for Ready, and a busy Fleet always has some servers starting.
func (f *family) turnover(stage stage, status *agonesv1.FleetStatus, servers []*agonesv1.GameServer, now time.Time) time.Duration {
	was := meta.FindStatusCondition(f.fleet.Status.Conditions, ctrlutil.ReadyCondition)
	if was == nil || f.current == nil {
		return 0
	}
	record := scalerecord.Read(f.fleet.Annotations, f.fleet)
	// An autoscaler's write must not excuse a new template that came with it.
	autoscaled := record.UID != "" && record.Replicas == f.replicas && (f.lastGood == nil || f.lastGood == f.current || stage == sharing)
	stillReady := was.Status == metav1.ConditionTrue && (was.ObservedGeneration == f.fleet.Generation || autoscaled)
	// After an edit or a fault, a Fleet that is handing out servers may never be whole again.
	busy := status.Allocations > f.fleet.Status.Allocations && 4*int64(serverindex.Serving(status.Totals)) >= 3*int64(f.replicas)
	if !stillReady && !busy {
		return 0
	}
	left := routineStart
	for _, server := range servers {
		judgedByRollout := stage == sharing && metav1.IsControlledBy(server, f.current)
		if state := server.Status.State; !judgedByRollout && !serverindex.Leaving(server) && !serverindex.InService(state) &&
			!state.Final() && server.Annotations[agonesv1.LastAllocatedAnnotation] == "" {
			left = min(left, server.CreationTimestamp.Add(routineStart).Sub(now))
		}
	}
	return max(left, 0)
}
