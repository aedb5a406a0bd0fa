package control

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/billet-project/billet/internal/sandbox/loop"
)

func tendNamespaces(ctx context.Context, core kubernetes.Interface, objects metadata.Interface, kinds resources) {
	queue := loop.NewQueue[string]()
	informer := coreinformers.NewNamespaceInformer(core, 0, nil)
	loop.Watch(informer, func(namespace *corev1.Namespace, _ bool) { queue.Add(namespace.Name) })
	go informer.RunWithContext(ctx)

	queue.Run(ctx, 2, func(ctx context.Context, name string) error {
		namespace, err := core.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return loop.IgnoreGone(err)
		}
		if namespace.DeletionTimestamp == nil {
			account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
			if _, err := core.CoreV1().ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		}
		if empty, err := deleteContents(ctx, objects, kinds, name); err != nil {
			return err
		} else if !empty {
			queue.AddAfter(name, 500*time.Millisecond)
			return nil
		}
		namespace.Spec.Finalizers = nil
		_, err = core.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
		return loop.IgnoreGone(err)
	})
}

func deleteContents(ctx context.Context, objects metadata.Interface, kinds resources, namespace string) (empty bool, err error) {
	empty = true
	for _, resource := range kinds {
		client := objects.Resource(resource).Namespace(namespace)
		left, err := client.List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return false, err
		}
		if len(left.Items) > 0 {
			empty = false
			if err := client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
				return false, err
			}
		}
	}
	return empty, nil
}
