// Package ctrlutil holds what every reconciler needs of Kubernetes: clients, queues, pacing and status writes.
package ctrlutil

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Env is a reconciler's view of the cluster.
type Env struct {
	// Client reads from the cache, which may lag, and writes to the API server.
	client.Client
	// Live reads from the API server. Nothing is declared missing without it.
	Live client.Reader
	Log  *slog.Logger

	recorder events.EventRecorder
	budget   *eventBudget
}

// NewEnv returns the manager's clients.
func NewEnv(mgr manager.Manager, log *slog.Logger) Env {
	return Env{
		Client:   mgr.GetClient(),
		Live:     mgr.GetAPIReader(),
		Log:      log,
		recorder: mgr.GetEventRecorder("billet-controller"),
		budget:   newEventBudget(),
	}
}

// Event records a Kubernetes Event. Events are writes too, so those beyond a rate limit are dropped.
func (e Env) Event(object client.Object, kind, reason, message string) {
	if e.budget.allow(object, time.Now()) {
		e.recorder.Eventf(object, nil, kind, reason, reason, "%s", Brief(message))
	}
}

// ReplaceStatus writes a whole status. It cannot conflict with an edit of the spec,
// and leaves alone a newer object of the same name.
func ReplaceStatus[Status any](ctx context.Context, c client.Client, object client.Object, status Status) error {
	value, err := json.Marshal(status)
	if err != nil {
		return err
	}
	const format = `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status","value":%s}]`
	patch := fmt.Appendf(nil, format, object.GetUID(), value)
	return client.IgnoreNotFound(c.Status().Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch)))
}

// IfUnchanged makes a deletion fail unless the object is exactly as it was read.
func IfUnchanged(object client.Object) client.Preconditions {
	return client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
}

// Version is an object's resourceVersion, which the API server makes comparable within one kind.
func Version(object metav1.Object) uint64 {
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return version
}

// Owner returns the reference to an object's controller if that is of the given kind of ours, else nil.
func Owner(object metav1.Object, kind string) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || owner.Kind != kind || owner.APIVersion != agonesv1.GroupVersion.String() {
		return nil
	}
	return owner
}

// OwnedBy returns the owner references of a child of owner, which is of the given kind of ours.
func OwnedBy(owner metav1.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, agonesv1.GroupVersion.WithKind(kind))}
}

// The kinds that own one another.
const (
	FleetKind  = "Fleet"
	SetKind    = "GameServerSet"
	ServerKind = "GameServer"
)

// ChildName returns parent's name with a random ending, short enough to be a label's value.
func ChildName(parent string) string {
	const random = 5
	stem := parent[:min(len(parent), validation.LabelValueMaxLength-random-1)]
	return strings.TrimRight(stem, ".") + "-" + rand.String(random)
}

// Brief cuts a message from elsewhere down to what an Event can hold.
func Brief(message string) string {
	const limit = 1000
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit], "") + "…"
}

// ListServerMetadata lists a set's servers from the API server, without their bodies.
func (e Env) ListServerMetadata(ctx context.Context, set *agonesv1.GameServerSet) ([]metav1.PartialObjectMetadata, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(agonesv1.GroupVersion.WithKind(ServerKind + "List"))
	inSet := client.MatchingLabels{agonesv1.GameServerSetLabel: set.Name}
	if err := e.Live.List(ctx, list, client.InNamespace(set.Namespace), inSet); err != nil {
		return nil, fmt.Errorf("listing the servers of set %s: %w", set.Name, err)
	}
	owned := list.Items[:0]
	for _, item := range list.Items {
		if metav1.IsControlledBy(&item, set) {
			owned = append(owned, item)
		}
	}
	return owned, nil
}

// Refused reports whether the API server turned a write down on its merits, so that it certainly did not happen
// and repeating it at once is pointless.
func Refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}
