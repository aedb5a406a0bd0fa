package kubeclient

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/internal/spelling"
)

const maxNamespacesNamed = 20

// CheckNamespace fails only if the API server says that there is no such namespace. Many accounts may not ask.
func (c *Cluster) CheckNamespace(ctx context.Context, name string) error {
	if !apierrors.IsNotFound(c.Get(ctx, client.ObjectKey{Name: name}, &corev1.Namespace{})) {
		return nil
	}
	var list corev1.NamespaceList
	_ = c.List(ctx, &list) // the names are only a help
	var names []string
	for _, namespace := range list.Items {
		names = append(names, namespace.Name)
	}
	cure := "choose another with -n"
	if len(names) > maxNamespacesNamed {
		cure = fmt.Sprintf("use one of %s and %d more", strings.Join(names[:maxNamespacesNamed], ", "), len(names)-maxNamespacesNamed)
	} else if len(names) > 0 {
		cure = "use one of " + strings.Join(names, ", ")
	}
	if nearest := spelling.Nearest(name, names); nearest != "" {
		cure = fmt.Sprintf("did you mean %q? If not, %s", nearest, cure)
	}
	return fmt.Errorf("context %s has no namespace %q; %s", c.Context, name, cure)
}
