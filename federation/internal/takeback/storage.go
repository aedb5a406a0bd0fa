package takeback

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/federation/internal/mirror"
)

// gather is the pause between writes, in which the next batches fill.
const gather = 100 * time.Millisecond

// write keeps one ConfigMap for each batch with duties left.
func (l *Ledger) write(ctx context.Context) {
	var retry <-chan time.Time
	var failing bool
	for {
		select {
		case <-ctx.Done():
			if err := l.flush(context.WithoutCancel(ctx)); err != nil {
				l.config.Logger.Error("stopping with take-backs unsaved, so servers may stay Allocated", "error", err)
			}
			return
		case <-l.added:
		case <-retry:
		}
		err := l.flush(context.WithoutCancel(ctx))
		if retry = nil; err != nil {
			retry = time.After(askEvery)
			if !failing {
				l.config.Logger.Warn("cannot store take-backs; they go on from memory, but would not survive a restart", "error", err)
			}
		}
		failing = err != nil
		time.Sleep(gather)
	}
}

func (l *Ledger) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	unsaved := map[*batch]*corev1.ConfigMap{}
	var finished []*batch
	l.mu.Lock()
	for _, b := range l.batches {
		switch b.closed = true; {
		case len(b.duties) == 0 && b.stored:
			finished = append(finished, b)
		case len(b.duties) == 0:
			delete(l.batches, b.name) // if a failed write did land, the watch brings it back
		case !b.stored:
			unsaved[b] = encode(b.name, b.destination, b.duties)
		}
	}
	l.mu.Unlock()

	for b, configMap := range unsaved {
		if _, err := l.config.ConfigMaps.Create(ctx, configMap, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		l.mu.Lock()
		b.stored = true
		l.mu.Unlock()
	}
	for _, b := range finished {
		if err := l.config.ConfigMaps.Delete(ctx, b.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		l.mu.Lock()
		delete(l.batches, b.name)
		l.mu.Unlock()
	}
	return nil
}

// read takes in the batches that other processes stored, and drops those that they finished.
func (l *Ledger) read(ctx context.Context) {
	stored := mirror.Start[corev1.ConfigMap](ctx, mirror.Config{
		Resource: l.config.Watch, Labels: label, OnChange: func() { nudge(l.changed) }, Logger: l.config.Logger,
	})
	unreadable := map[string]bool{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
		}
		configMaps, _ := stored.Items()
		present := map[string]bool{}
		l.mu.Lock()
		for _, configMap := range configMaps {
			present[configMap.Name] = true
			if err := l.adopt(configMap); err != nil && !unreadable[configMap.Name] {
				unreadable[configMap.Name] = true
				l.config.Logger.Error("leaving a take-back ConfigMap alone", "name", configMap.Name, "error", err)
			}
		}
		for name, b := range l.batches {
			if b.seen && !present[name] {
				l.discharge(b, func(Duty) bool { return true })
				delete(l.batches, name)
			}
		}
		l.mu.Unlock()
	}
}

func (l *Ledger) adopt(configMap *corev1.ConfigMap) error {
	b := l.batches[configMap.Name]
	if b == nil {
		content, err := decode(configMap)
		if err != nil {
			return err
		}
		b = &batch{name: configMap.Name, destination: content.Destination}
		l.batches[b.name] = b
		for _, duty := range content.Duties {
			l.note(b, duty)
		}
	}
	b.stored, b.seen = true, true
	return nil
}
