// Package mirror keeps a copy of some Kubernetes objects, and says when it changes or cannot be read.
package mirror

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// Config says what to copy.
type Config struct {
	Resource       dynamic.ResourceInterface
	Labels, Fields string
	// Optional is for a kind that need not be installed or allowed. While it is refused there are no objects, and nothing is warned of.
	Optional bool
	// OnChange must not block.
	OnChange func()
	Logger   *slog.Logger
}

// Mirror holds objects of type T. Each is decoded alone, so a malformed one spoils no other.
type Mirror[T any] struct {
	config  Config
	settled chan struct{}
	settle  func()

	mu    sync.Mutex
	items map[types.NamespacedName]*T
	err   error
}

// Start copies until ctx ends.
func Start[T any](ctx context.Context, config Config) *Mirror[T] {
	m := &Mirror[T]{config: config, settled: make(chan struct{}), items: map[types.NamespacedName]*T{}}
	m.settle = sync.OnceFunc(func() { close(m.settled) })
	// The reflector would go on from the last version that it saw. After etcd is restored, that version may be in the future, and a watch
	// from it is accepted and skips changes. These objects are few, so every watch starts from a list of the present instead.
	var justListed atomic.Bool
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector, options.FieldSelector = config.Labels, config.Fields
			options.ResourceVersion = ""
			list, err := config.Resource.List(ctx, options)
			justListed.Store(err == nil)
			if err != nil && ctx.Err() == nil {
				m.failed(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = config.Labels, config.Fields
			if options.SendInitialEvents != nil {
				options.ResourceVersion = ""
			} else if !justListed.Swap(false) {
				return nil, apierrors.NewResourceExpired("a watch follows a list")
			}
			return config.Resource.Watch(ctx, options)
		},
	}
	quiet := logr.Discard() // failed logs each problem once, where the reflector would on every try
	reflector := cache.NewReflectorWithOptions(source, &unstructured.Unstructured{}, store[T]{m}, cache.ReflectorOptions{
		Logger:  &quiet,
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 2 * time.Second},
	})
	go reflector.RunWithContext(logr.NewContext(ctx, quiet))
	return m
}

// Settled is closed once the objects are loaded, or the API server has refused them.
func (m *Mirror[T]) Settled() <-chan struct{} { return m.settled }

// Items returns the objects, which must not be changed, and why they may be out of date.
func (m *Mirror[T]) Items() ([]*T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.items)), m.err
}

// Refused reports whether an error means that the kind is not installed, or may not be read.
func Refused(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }

func (m *Mirror[T]) failed(err error) {
	absent := m.config.Optional && Refused(err)
	m.mu.Lock()
	news := m.err == nil || absent && !Refused(m.err)
	if m.err = err; absent {
		clear(m.items)
	}
	m.mu.Unlock()
	if Refused(err) {
		m.settle()
	}
	if !news {
		return
	}
	if absent {
		m.config.Logger.Debug("going on without an optional kind of object", "error", err)
	} else {
		m.config.Logger.Warn("cannot read from the API server; using what was last read", "error", err)
	}
	m.config.OnChange()
}

// store is the reflector's view of a Mirror.
type store[T any] struct{ *Mirror[T] }

func (s store[T]) Add(object any) error { return s.Update(object) }
func (s store[T]) Resync() error        { return nil }

func (s store[T]) Update(object any) error {
	return s.change(func() { s.put(object) })
}

func (s store[T]) Delete(object any) error {
	return s.change(func() { delete(s.items, nameOf(object.(*unstructured.Unstructured))) })
}

func (s store[T]) Replace(objects []any, _ string) error {
	return s.change(func() {
		clear(s.items)
		for _, object := range objects {
			s.put(object)
		}
		s.err = nil
		s.settle()
	})
}

func (s store[T]) change(edit func()) error {
	s.mu.Lock()
	edit()
	s.mu.Unlock()
	s.config.OnChange()
	return nil
}

func (s store[T]) put(object any) {
	raw := object.(*unstructured.Unstructured)
	raw.SetManagedFields(nil)
	item := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, item); err != nil {
		s.config.Logger.Error("ignoring a malformed object; mend it or delete it",
			"kind", raw.GetKind(), "name", nameOf(raw).String(), "error", err)
		delete(s.items, nameOf(raw))
		return
	}
	s.items[nameOf(raw)] = item
}

func nameOf(object *unstructured.Unstructured) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
