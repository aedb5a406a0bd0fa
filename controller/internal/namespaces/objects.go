package namespaces

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

const (
	managedBy = "app.kubernetes.io/managed-by"
	manager   = "billet-controller"
	// resupply is how soon an object that was deleted or edited is put right.
	resupply = time.Minute
)

// supply records that a namespace was given its objects. One that is made again under the same name has another UID.
type supply struct {
	uid types.UID
	at  time.Time
}

// provision applies the Objects in the chosen namespaces, and takes them from those that are no longer served.
func (s *selection) provision(ctx context.Context, chosen []corev1.Namespace) error {
	var problems []error
	supplied := map[string]supply{}
	for _, namespace := range chosen {
		last := s.supplied[namespace.Name]
		if namespace.DeletionTimestamp == nil && (last.uid != namespace.UID || time.Since(last.at) > resupply) {
			if err := s.apply(ctx, namespace.Name); err != nil {
				problems = append(problems, err)
				continue
			}
			last = supply{namespace.UID, time.Now()}
		}
		supplied[namespace.Name] = last
	}
	s.supplied = supplied
	if !s.swept {
		err := s.sweep(ctx)
		s.swept, problems = err == nil, append(problems, err)
	}
	return errors.Join(problems...)
}

func (s *selection) apply(ctx context.Context, namespace string) error {
	for _, model := range s.Objects {
		object := model.DeepCopy()
		object.SetNamespace(namespace)
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{managedBy: manager}))
		err := s.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(manager), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("applying %s %s in namespace %s: %w", model.GetKind(), model.GetName(), namespace, err)
		}
	}
	return nil
}

// sweep leaves what Helm would keep, since running servers need it.
func (s *selection) sweep(ctx context.Context) error {
	for _, model := range s.Objects {
		if model.GetAnnotations()["helm.sh/resource-policy"] == "keep" {
			continue
		}
		var made unstructured.UnstructuredList
		made.SetGroupVersionKind(model.GroupVersionKind())
		err := s.Client.List(ctx, &made, client.MatchingLabels{managedBy: manager}, client.MatchingFields{"metadata.name": model.GetName()})
		if err != nil {
			return fmt.Errorf("looking for %s %s: %w", model.GetKind(), model.GetName(), err)
		}
		for _, object := range made.Items {
			if slices.Contains(s.served, object.GetNamespace()) {
				continue
			}
			if err := s.Client.Delete(ctx, &object, ctrlutil.IfUnchanged(&object)); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("deleting %s %s in namespace %s: %w", model.GetKind(), model.GetName(), object.GetNamespace(), err)
			}
		}
	}
	return nil
}
