package namespaces

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

const (
	reasonNotServed = "NamespaceNotServed"
	// unservedPoll is also the least time that another controller has to answer for a Fleet.
	unservedPoll = 5 * time.Second
)

// reportUnserved runs until ctx ends. It writes at most once for each generation of a Fleet, and only if
// no controller has reported on that generation, so it cannot fight one that does serve the namespace.
func (s Scope) reportUnserved(ctx context.Context, served []string) {
	var others []fields.Selector
	for _, namespace := range served {
		others = append(others, fields.OneTermNotEqualSelector("metadata.namespace", namespace))
	}
	var logged failures
	var waiting map[types.UID]string // the resourceVersions of the last look
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		var fleets agonesv1.FleetList
		problems := []error{s.Client.List(limited, &fleets, client.MatchingFieldsSelector{Selector: fields.AndSelectors(others...)})}
		before := waiting
		waiting = map[types.UID]string{}
		for _, fleet := range fleets.Items {
			if !unanswered(&fleet) {
				continue
			}
			waiting[fleet.UID] = fleet.ResourceVersion
			if before[fleet.UID] == fleet.ResourceVersion {
				problems = append(problems, s.sayNotServed(limited, &fleet))
			}
		}
		logged.note(ctx, s.Log, errors.Join(problems...))
	}, unservedPoll)
}

func unanswered(fleet *agonesv1.Fleet) bool {
	ready := meta.FindStatusCondition(fleet.Status.Conditions, ctrlutil.ReadyCondition)
	return fleet.Status.ObservedGeneration != fleet.Generation && (ready == nil || ready.ObservedGeneration != fleet.Generation)
}

func (s Scope) sayNotServed(ctx context.Context, fleet *agonesv1.Fleet) error {
	cure := "add it to the chart's gameNamespaces, or to the controller's --namespaces"
	if s.Selector != nil {
		cure = fmt.Sprintf("label it to match %s, or add it to the chart's gameNamespaces", s.Selector)
	}
	cause := ctrlutil.Causef(reasonNotServed, "no controller serves namespace %s; %s", fleet.Namespace, cure)
	fleet.Status.Conditions = ctrlutil.WithReady(fleet.Status.Conditions, cause, fleet.Generation)
	if err := s.Client.Status().Update(ctx, fleet); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("telling Fleet %s/%s that it is not served: %w", fleet.Namespace, fleet.Name, err)
	}
	return nil
}
