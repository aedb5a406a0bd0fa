package sidecar

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/sidecar/internal/store"
)

// saveSettles is how long a file must be left alone before it is read. Editors save in several steps.
const saveSettles = 50 * time.Millisecond

func (s *Sidecar) openLocal(path string, log *slog.Logger) (*store.Store, error) {
	if path == "" {
		return store.NewLocal(sampleServer(), log), nil
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, fmt.Errorf("opening the GameServer's file: %w", err)
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watching %s: %w", path, err)
	}
	s.tasks.Go(func() {
		<-s.life.Done()
		_ = watcher.Close()
	})
	// The folder's watch sees an editor replace the file. The file's own sees writes through a bind mount.
	for _, watched := range []string{filepath.Dir(target), target} {
		if err := watcher.Add(watched); err != nil {
			return nil, fmt.Errorf("watching %s: %w", watched, err)
		}
	}
	server, err := readServer(path, log)
	if err != nil {
		return nil, err
	}
	state := store.NewLocal(server, log)
	s.tasks.Go(func() {
		var settled <-chan time.Time
		for s.life.Err() == nil {
			select {
			case event := <-watcher.Events:
				if filepath.Clean(event.Name) == target && event.Has(fsnotify.Write|fsnotify.Create) {
					settled = time.After(saveSettles)
				}
			case <-watcher.Errors: // events may have been lost
				settled = time.After(saveSettles)
			case <-settled:
				reload(state, path, log)
			}
		}
	})
	return state, nil
}

func reload(state *store.Store, path string, log *slog.Logger) {
	server, err := readServer(path, log)
	if err != nil {
		log.Error("keeping the previous GameServer", "error", err)
		return
	}
	log.Info("read the GameServer again", "file", path)
	state.Replace(server)
}

// sampleServer has the values of Agones's local mode, which games' own tests rely on.
func sampleServer() *agonesv1.GameServer {
	return &agonesv1.GameServer{
		ObjectMeta: metav1.ObjectMeta{
			Name: "local", Namespace: "default", UID: "1234", Generation: 1, ResourceVersion: "v1",
			CreationTimestamp: metav1.Now(),
			Labels:            map[string]string{"islocal": "true"},
			Annotations:       map[string]string{"annotation": "true"},
		},
		Spec: agonesv1.GameServerSpec{Health: agonesv1.Health{PeriodSeconds: 3, FailureThreshold: 5, InitialDelaySeconds: 10}},
		Status: agonesv1.GameServerStatus{
			State:    agonesv1.StateReady,
			Address:  "127.0.0.1",
			Ports:    []agonesv1.StatusPort{{Name: "default", Port: 7777}},
			Counters: map[string]agonesv1.Counter{"rooms": {Count: 1, Capacity: 10}},
			Lists:    map[string]agonesv1.List{"players": {Capacity: 100, Values: []string{"test0", "test1", "test2"}}},
		},
	}
}
