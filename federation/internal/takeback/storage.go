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

// write keeps one ConfigMap for each batch with items left.
func (q *Queue) write(ctx context.Context) {
	var retry <-chan time.Time
	var failing bool
	for {
		select {
		case <-ctx.Done():
			if err := q.flush(context.WithoutCancel(ctx)); err != nil {
				q.config.Logger.Error("stopping with take-backs unsaved, so servers may stay Allocated", "error", err)
			}
			return
		case <-q.added:
		case <-retry:
		}
		err := q.flush(context.WithoutCancel(ctx))
		if retry = nil; err != nil {
			retry = time.After(askEvery)
			if !failing {
				q.config.Logger.Warn("cannot store take-backs; they go on from memory, but would not survive a restart", "error", err)
			}
		}
		failing = err != nil
		time.Sleep(gather)
	}
}

func (q *Queue) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	unsaved := map[*batch]*corev1.ConfigMap{}
	var finished []*batch
	q.mu.Lock()
	for _, b := range q.batches {
		switch b.closed = true; {
		case len(b.items) == 0 && b.stored:
			finished = append(finished, b)
		case len(b.items) == 0:
			delete(q.batches, b.name) // if a failed write did land, the watch brings it back
		case !b.stored:
			unsaved[b] = encode(b.name, b.destination, b.items)
		}
	}
	q.mu.Unlock()

	for b, configMap := range unsaved {
		if _, err := q.config.ConfigMaps.Create(ctx, configMap, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		q.mu.Lock()
		b.stored = true
		q.mu.Unlock()
	}
	for _, b := range finished {
		if err := q.config.ConfigMaps.Delete(ctx, b.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		q.mu.Lock()
		delete(q.batches, b.name)
		q.mu.Unlock()
	}
	return nil
}

// read takes in the batches that other processes stored, and drops those that they finished.
func (q *Queue) read(ctx context.Context) {
	stored := mirror.Start[corev1.ConfigMap](ctx, mirror.Config{
		Resource: q.config.Watch, Labels: label, OnChange: func() { signal(q.changed) }, Logger: q.config.Logger,
	})
	unreadable := map[string]bool{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.changed:
		}
		configMaps, _ := stored.Items()
		present := map[string]bool{}
		q.mu.Lock()
		for _, configMap := range configMaps {
			present[configMap.Name] = true
			if err := q.adopt(configMap); err != nil && !unreadable[configMap.Name] {
				unreadable[configMap.Name] = true
				q.config.Logger.Error("leaving a take-back ConfigMap alone", "name", configMap.Name, "error", err)
			}
		}
		for name, b := range q.batches {
			if b.seen && !present[name] {
				q.drop(b, func(Item) bool { return true })
				delete(q.batches, name)
			}
		}
		q.mu.Unlock()
	}
}

func (q *Queue) adopt(configMap *corev1.ConfigMap) error {
	b := q.batches[configMap.Name]
	if b == nil {
		content, err := decode(configMap)
		if err != nil {
			return err
		}
		b = &batch{name: configMap.Name, destination: content.Destination}
		q.batches[b.name] = b
		for _, item := range content.Items {
			q.note(b, item)
		}
	}
	b.stored, b.seen = true, true
	return nil
}
