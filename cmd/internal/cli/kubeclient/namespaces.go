package kubeclient

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/spelling"
)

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
	if len(names) > 0 {
		cure = "use one of " + display.Few(names)
	}
	if nearest := spelling.Nearest(name, names); nearest != "" {
		cure = fmt.Sprintf("did you mean %q? If not, %s", nearest, cure)
	}
	return fmt.Errorf("context %s has no namespace %q; %s", c.Context, name, cure)
}
