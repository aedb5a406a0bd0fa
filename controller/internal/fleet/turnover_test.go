package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/scalerecord"
)

func TestWhichStartsAreRoutine(t *testing.T) {
	for name, tc := range map[string]struct {
		wasReady, edited, autoscaled bool
		serving                      int32
		allocations                  int64
		age, want                    time.Duration
	}{
		"a replacement":               {wasReady: true, age: time.Minute, want: 4 * time.Minute},
		"one that never calls Ready":  {wasReady: true, age: 6 * time.Minute},
		"a new Fleet":                 {serving: 7},
		"scaled by hand":              {wasReady: true, edited: true, serving: 7},
		"scaled by its autoscaler":    {wasReady: true, edited: true, autoscaled: true, want: routineStart},
		"busy after an edit":          {serving: 6, allocations: 1, want: routineStart},
		"busy, but far from its size": {serving: 5, allocations: 1},
	} {
		now := time.Now()
		fleet := &agonesv1.Fleet{ObjectMeta: metav1.ObjectMeta{UID: "a", Generation: 1}}
		fleet.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: metav1.ConditionFalse, ObservedGeneration: 1}}
		if tc.wasReady {
			fleet.Status.Conditions[0].Status = metav1.ConditionTrue
		}
		if tc.autoscaled {
			fleet.Annotations = map[string]string{scalerecord.Annotation: scalerecord.New(fleet, 8).String()}
		}
		if tc.edited {
			fleet.Generation++
		}
		f := &family{fleet: fleet, replicas: 8, current: &agonesv1.GameServerSet{}}
		status := &agonesv1.FleetStatus{Totals: agonesv1.Totals{ReadyReplicas: tc.serving}, Allocations: tc.allocations}
		starting := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-tc.age))}}
		require.Equal(t, tc.want, f.turnover(rolling, status, []*agonesv1.GameServer{starting}, now), name)
	}
}
