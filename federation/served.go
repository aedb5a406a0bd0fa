package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/mirror"
)

// servedSet is the namespaces that are served: those named, and those whose labels match now.
type servedSet struct {
	named []string
	// selector is empty if labels do not count.
	selector string
	// labelled is nil until loaded is closed.
	labelled atomic.Pointer[map[string]bool]
	loaded   chan struct{}
}

func newServedSet(o Options) (*servedSet, error) {
	s := &servedSet{named: o.Namespaces, selector: strings.TrimSpace(o.NamespaceSelector), loaded: make(chan struct{})}
	if s.selector == "" {
		close(s.loaded)
	} else if len(s.named) == 0 {
		return nil, errors.New("a namespace selector adds to the named namespaces, and naming none serves them all; name at least one")
	} else if _, err := labels.Parse(s.selector); err != nil {
		return nil, fmt.Errorf("namespace selector %q: %w; write it as example.com/games=true", s.selector, err)
	}
	return s, nil
}

// watched is the namespaces to read, or none for all. Any may be labelled later.
func (s *servedSet) watched() []string {
	if s.selector != "" {
		return nil
	}
	return s.named
}

func (s *servedSet) serves(namespace string) bool {
	labelled := s.labelled.Load()
	return len(s.named) == 0 || slices.Contains(s.named, namespace) || labelled != nil && (*labelled)[namespace]
}

// check refuses a namespace that is known not to be served.
func (s *servedSet) check(ctx context.Context, namespace string) error {
	switch {
	case !isClosed(s.loaded) || s.serves(namespace):
		return nil
	case s.selector != "":
		return refuse(ctx, billetv1.Failure_INVALID_REQUEST,
			"namespace: this allocator does not serve %q; use one of %q, or label it to match %s", namespace, s.named, s.selector)
	}
	return refuse(ctx, billetv1.Failure_INVALID_REQUEST,
		"namespace: this allocator does not serve %q; use one of %q, or add it to the allocator's --namespaces", namespace, s.named)
}

// followLabels keeps the served namespaces current until ctx ends. If it may not list namespaces, only the named ones are served.
func (f *Federation) followLabels(ctx context.Context) {
	if f.served.selector == "" {
		return
	}
	changed := make(chan struct{}, 1)
	source := mirror.Start[metav1.PartialObjectMetadata](ctx, mirror.Config{
		Resource: f.client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), Labels: f.served.selector, Logger: f.options.Logger,
		OnChange: func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		},
	})
	noteLoaded := sync.OnceFunc(func() { close(f.served.loaded) })
	for next := source.Settled(); await(ctx, next); next = changed {
		namespaces, _ := source.Items() // the mirror logs why it cannot read
		labelled := map[string]bool{}
		for _, namespace := range namespaces {
			labelled[namespace.Name] = true
		}
		f.served.labelled.Store(&labelled)
		noteLoaded()
		f.directory.Refresh()
	}
}
