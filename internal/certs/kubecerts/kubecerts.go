// Package kubecerts feeds certs.Sources from the Kubernetes API, for Pods that cannot mount volumes.
// It watches each object by name, so RBAC can grant that name alone.
package kubecerts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/billet-project/billet/internal/certs"
)

// ErrMissing is why a Feed is not loaded when the API server has said that its object does not exist.
var ErrMissing = errors.New("it does not exist; create it")

// Watcher follows objects until its context ends.
type Watcher struct {
	// Core is the client of the core API group.
	Core rest.Interface
	Log  *slog.Logger
}

// Feed is a Source that follows one object. Deleting the object keeps the last good material.
type Feed struct {
	*certs.Source
	name    string
	loaded  atomic.Bool
	problem atomic.Pointer[error]
}

// Loaded says why the object has never been usable, or returns nil.
func (f *Feed) Loaded() error {
	if f.loaded.Load() {
		return nil
	}
	if problem := f.problem.Load(); problem != nil {
		return *problem
	}
	return fmt.Errorf("still reading %s", f.name)
}

func (f *Feed) fail(cause error) {
	problem := f.Fail(cause)
	f.problem.Store(&problem)
}

// Identity follows tls.crt, tls.key and ca.crt in a Secret.
func (w Watcher) Identity(ctx context.Context, namespace, name string) *Feed {
	return follow(ctx, w, "secrets", namespace, name, &corev1.Secret{}, func(source *certs.Source, secret *corev1.Secret) (bool, error) {
		if len(secret.Data[certs.CertFile]) == 0 {
			return false, source.Fail(fmt.Errorf("it has no %s; store the identity as %[1]s and %s", certs.CertFile, certs.KeyFile))
		}
		err := source.Set(secret.Data[certs.CertFile], secret.Data[certs.KeyFile], secret.Data[certs.CAFile])
		return err == nil, err
	})
}

// CAs follows every *.crt and *.pem in a Secret. Broken ones are logged and skipped.
func (w Watcher) CAs(ctx context.Context, namespace, name string) *Feed {
	return follow(ctx, w, "secrets", namespace, name, &corev1.Secret{}, func(source *certs.Source, secret *corev1.Secret) (bool, error) {
		return true, source.SetCAs(secret.Data)
	})
}

// FrontProxy follows how the API server identifies itself to aggregated APIs: by CA, and by the common names returned.
func (w Watcher) FrontProxy(ctx context.Context) (*Feed, func() []string) {
	const caKey, namesKey = "requestheader-client-ca-file", "requestheader-allowed-names"
	var allowed atomic.Pointer[[]string]
	allowed.Store(new([]string))
	feed := follow(ctx, w, "configmaps", metav1.NamespaceSystem, "extension-apiserver-authentication", &corev1.ConfigMap{},
		func(source *certs.Source, config *corev1.ConfigMap) (bool, error) {
			if config.Data[caKey] == "" {
				return false, source.Fail(errors.New("it has no " + caKey + "; turn on the API server's aggregation layer"))
			}
			var names []string
			if text := config.Data[namesKey]; text != "" {
				if err := json.Unmarshal([]byte(text), &names); err != nil {
					return false, source.Fail(fmt.Errorf("%s: %w", namesKey, err))
				}
			}
			allowed.Store(&names) // before the CAs, which admit callers
			err := source.Set(nil, nil, []byte(config.Data[caKey]))
			return err == nil, err
		})
	return feed, func() []string { return *allowed.Load() }
}

// applyFunc copies an object's certificates into a Source. A Secret of CAs is usable even if some of them are broken.
type applyFunc[T runtime.Object] = func(*certs.Source, T) (usable bool, err error)

func follow[T runtime.Object](ctx context.Context, w Watcher, resource, namespace, name string, kind T, apply applyFunc[T]) *Feed {
	feed := &Feed{name: resource + "/" + name + " in namespace " + namespace}
	feed.Source = certs.NewSource(feed.name, w.Log)
	update := func(object any) {
		usable, err := apply(feed.Source, object.(T))
		feed.problem.Store(&err)
		if usable {
			feed.loaded.Store(true)
		}
	}
	missing := func(any) { feed.fail(ErrMissing) }

	byName := fields.OneTermEqualSelector("metadata.name", name)
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(w.Core, resource, namespace, byName), kind, 0)
	// These fail only on an informer that has been started.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    update,
		UpdateFunc: func(_, object any) { update(object) },
		DeleteFunc: missing,
	})
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		if !feed.loaded.Load() {
			feed.fail(fmt.Errorf("%w; the allocator needs list and watch on it", err))
		}
	})
	go informer.RunWithContext(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) && len(informer.GetStore().ListKeys()) == 0 {
			missing(nil)
		}
	}()
	return feed
}
