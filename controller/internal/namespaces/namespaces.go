// Package namespaces decides which namespaces a controller serves. It gives those that are chosen by label
// what their servers need, and tells the Fleets in all the others why nothing happens.
package namespaces

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	poll = 2 * time.Second
	// timeout bounds one look at the API server, with the writes that follow from it.
	timeout = time.Minute
)

// Scope is the namespaces of one controller.
type Scope struct {
	// Client reads from the API server, and knows Namespaces and Fleets.
	Client client.Client
	Log    *slog.Logger
	// Named are always served. Empty means all.
	Named []string
	// Selector, unless nil, chooses more. Each of those gets the Objects.
	Selector labels.Selector
	Objects  []unstructured.Unstructured
	// ReportUnserved writes to the status of Fleets that no controller serves.
	ReportUnserved bool
}

// Serve calls run with the namespaces to serve. When they change, it ends run's context and calls it again.
// It returns once run has ended for any other reason.
func (s Scope) Serve(ctx context.Context, run func(ctx context.Context, namespaces []string) error) error {
	chosen := &selection{Scope: s, served: s.Named, supplied: map[string]supply{}}
	chosen.refresh(ctx)
	for {
		served := chosen.served
		round, end := context.WithCancel(ctx)
		var changed bool
		var background sync.WaitGroup
		if s.Selector != nil {
			background.Go(func() {
				defer end()
				changed = wait.PollUntilContextCancel(round, poll, false, func(ctx context.Context) (bool, error) {
					chosen.refresh(ctx)
					return !slices.Equal(served, chosen.served), nil
				}) == nil
			})
		}
		if s.ReportUnserved && len(served) > 0 {
			background.Go(func() { s.reportUnserved(round, served) })
		}
		err := run(round, served)
		end()
		background.Wait()
		if err != nil || !changed || ctx.Err() != nil {
			return err
		}
		s.Log.Info("the namespaces to serve have changed; reading everything anew", "namespaces", chosen.served)
	}
}

// selection follows the Selector.
type selection struct {
	Scope
	served   []string
	supplied map[string]supply
	// swept is whether the namespaces that are not served are known to have lost their Objects.
	swept    bool
	failures failures
}

// refresh keeps the last known namespaces if the API server does not answer.
func (s *selection) refresh(ctx context.Context) {
	if s.Selector == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var list corev1.NamespaceList
	if err := s.Client.List(limited, &list, client.MatchingLabelsSelector{Selector: s.Selector}); err != nil {
		s.failures.note(ctx, s.Log, fmt.Errorf("listing the namespaces labelled %s: %w", s.Selector, err))
		return
	}
	chosen := slices.DeleteFunc(list.Items, func(n corev1.Namespace) bool { return slices.Contains(s.Named, n.Name) })
	served := slices.Clone(s.Named)
	for _, namespace := range chosen {
		served = append(served, namespace.Name)
	}
	slices.Sort(served)
	s.swept = s.swept && slices.Equal(served, s.served)
	s.served = served
	s.failures.note(ctx, s.Log, s.provision(limited, chosen))
}

// failures logs an error once, however often it is repeated.
type failures struct{ last string }

func (f *failures) note(ctx context.Context, log *slog.Logger, err error) {
	if err == nil {
		f.last = ""
	} else if ctx.Err() == nil && err.Error() != f.last {
		f.last = err.Error()
		log.Error("cannot look after namespaces", "error", err)
	}
}
