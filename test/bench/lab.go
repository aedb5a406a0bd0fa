package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// lab is what the groups share. Its parts are made on first use, so a run of one group pays only for that.
type lab struct {
	// allocatorArgs go to every allocator that is started.
	allocatorArgs []string

	options
	ctx    context.Context
	report report

	cluster   *sandbox.Cluster
	api       *http.Client
	dir       *scratch.Dir
	authority *certs.Authority
	ports     ports.Pool
	model     *model
	floor     *writer
	stock     *stock

	// names counts the namespaces and folders handed out.
	names int
	// cleanUps run when the group ends.
	cleanUps []func()
}

// failure ends a group, as t.Fatal ends a test. Only the group's own goroutine may raise it.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (l *lab) try(measure func(*lab)) (err error) {
	defer func() {
		for _, cleanUp := range slices.Backward(l.cleanUps) {
			cleanUp()
		}
		l.cleanUps = nil
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	measure(l)
	return nil
}

func (l *lab) atEnd(cleanUp func()) { l.cleanUps = append(l.cleanUps, cleanUp) }

// open starts the API server.
func (l *lab) open() {
	if l.cluster != nil {
		return
	}
	l.dir = must(scratch.New())
	l.authority = must(certs.NewAuthority("Billet benchmark"))
	check(os.Mkdir(l.caDir(), 0o700))
	check(os.WriteFile(filepath.Join(l.caDir(), certs.CAFile), l.authority.CertPEM(), 0o600))
	l.cluster = must(sandbox.StartCluster(l.ctx, sandbox.ClusterOptions{}))
	l.api = must(rest.HTTPClientFor(l.cluster.Config))
	go l.watchLikeAController()
}

func (l *lab) caDir() string { return filepath.Join(l.dir.Path, "client-ca") }

// watchLikeAController makes the API server send every write to one watcher, as it must in any real cluster.
// An API server short of CPU drops watches. Unless this one resumed, each drop would cost it a copy of every server.
func (l *lab) watchLikeAController() {
	for version := ""; !l.cluster.APIServer.Ended(); {
		if response, err := l.api.Get(l.cluster.Config.Host + agonesAPI + "/gameservers?watch=true&resourceVersion=" + version); err == nil {
			events := bufio.NewReader(response.Body)
			for event, err := events.ReadBytes('\n'); err == nil; event, err = events.ReadBytes('\n') {
				version = versionIn(event)
			}
			_ = response.Body.Close()
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (l *lab) close() {
	if l.cluster != nil {
		l.cluster.Close()
	}
	if l.dir != nil {
		l.dir.Remove()
	}
	l.ports.Release()
}

func (l *lab) newNamespace(purpose string) string {
	l.open()
	l.names++
	name := fmt.Sprint(purpose, "-", l.names)
	check(l.cluster.CreateNamespace(l.ctx, name))
	return name
}

// timeUntil polls closely, and returns the milliseconds until the condition held.
func (l *lab) timeUntil(what string, holds func() bool) float64 {
	began := time.Now()
	for !holds() {
		check(l.ctx.Err())
		if time.Since(began) > time.Minute {
			check(fmt.Errorf("waited a minute until %s", what))
		}
		time.Sleep(5 * time.Millisecond)
	}
	return millis(time.Since(began))
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
