package autoscaler

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/scalerecord"
)

// setReplicas scales a Fleet, and records in the same write that its autoscaler did. Only then may the Fleet shrink.
//
// The Fleet's spec.replicas may for a moment be somebody else's. A policy may repeat that number, which
// causes no write, but must derive no other from it.
func (r *reconciler) setReplicas(ctx context.Context, fleet *agonesv1.Fleet, replicas int32) error {
	// No resourceVersion: a busy Fleet's status changes all the time, and each change brings a new evaluation.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}},"spec":{"replicas":%d}}`,
		fleet.UID, scalerecord.Annotation, scalerecord.New(fleet, replicas), replicas)
	return r.client.Patch(ctx, fleet, client.RawPatch(types.MergePatchType, patch))
}
