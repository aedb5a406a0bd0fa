// Package leader decides when this process may act: while it holds Billet's lease
// and neither Agones's controller nor its webhooks are live.
package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	// leaseName names Billet's lease.
	leaseName = "billet-controller"
	// poll is the longest pause between renewals. A standby looks after 1 to 2.2 such pauses, so it
	// follows a crash within the lease's duration and 2.2 s.
	poll = 500 * time.Millisecond
	// resolution is that of the renewal time that the elector compares, so a standby may miss this much of a leader's life.
	resolution = time.Second
)

// Options say where the leases are.
type Options struct {
	// Namespace holds Billet's lease.
	Namespace string
	// AgonesNamespaces may hold the Deployment or the lease of an Agones controller.
	AgonesNamespaces []string
	// LeaseDuration is how long a silent leader keeps its lease.
	LeaseDuration time.Duration
	Log           *slog.Logger
}

// Election is one process's part in choosing a leader.
type Election struct {
	Options
	host     string
	leases   coordination.LeasesGetter
	restores *restores
	// obstacle is why this process stands aside, or nil.
	obstacle atomic.Pointer[error]
	// agones is Agones's lease in each namespace. One goroutine looks at a time.
	agones       map[string]*sighting
	installation *installation
}

// New prepares an election. It contacts nobody.
func New(config *rest.Config, options Options) (*Election, error) {
	options.LeaseDuration = max(options.LeaseDuration, 2*resolution)
	config = rest.CopyConfig(config)
	config.QPS = -1 // a renewal must not queue
	config.Timeout = options.LeaseDuration / 3
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	e := &Election{
		Options: options, host: config.Host, leases: api.CoordinationV1(), restores: newRestores(options.Log), agones: map[string]*sighting{},
		installation: &installation{
			deployments: api.AppsV1(), webhooks: api.AdmissionregistrationV1(), namespaces: options.AgonesNamespaces, log: options.Log,
		},
	}
	e.obstacle.Store(new(errStarting))
	return e, nil
}

// Obstacle says why this process is neither leading nor standing by, or is nil.
func (e *Election) Obstacle() error { return *e.obstacle.Load() }

// report records the current obstacle, or nil, and logs a new one.
func (e *Election) report(obstacle error) {
	if last := *e.obstacle.Swap(&obstacle); obstacle != nil && (last == nil || last.Error() != obstacle.Error()) {
		e.Log.Error("cannot act", "reason", obstacle)
	}
}

// Run calls lead for each term of office, until ctx ends or lead fails.
// lead's context ends with the term, and the lease is given up only after lead returns.
// When etcd is restored from a backup, lead's context ends too, and lead is called again.
func (e *Election) Run(ctx context.Context, lead func(context.Context) error) error {
	identity, release := claimIdentity(e.host + "/" + e.Namespace)
	defer release()
	for e.awaitAgonesGone(ctx) {
		if err := e.stand(ctx, identity, lead); err != nil {
			return err
		}
	}
	return nil
}

// stand waits for the lease and leads, until ctx ends, the lease is lost or Agones appears.
func (e *Election) stand(ctx context.Context, identity string, lead func(context.Context) error) error {
	won := make(chan context.Context, 1)
	lease := &lock{report: e.report, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: leaseName},
		Client:     observedLeases{e.leases, e.restores},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}}
	// The elector's own release would come before the reconcilers have stopped.
	defer lease.release(context.WithoutCancel(ctx))
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          lease,
		LeaseDuration: e.LeaseDuration,
		RenewDeadline: (e.LeaseDuration - resolution) * 2 / 3,
		RetryPeriod:   min(poll, e.LeaseDuration/10),
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won <- term },
			OnStoppedLeading: func() {},
			OnNewLeader: func(leader string) {
				if leader != identity && leader != "" {
					e.Log.Info("standing by", "leader", leader)
				}
			},
		},
	})
	if err != nil {
		return fmt.Errorf("electing a leader: %w", err)
	}

	var background sync.WaitGroup
	defer background.Wait()
	// The elector would log every failed poll; report logs each failure once.
	electing, resign := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
	defer resign()
	allowed, forbid := context.WithCancel(ctx)
	defer forbid()
	background.Go(func() {
		defer forbid()
		elector.Run(electing)
	})
	agonesGone := make(chan struct{})
	background.Go(func() {
		defer forbid()
		e.awaitAgones(allowed, sync.OnceFunc(func() { close(agonesGone) }))
	})

	// The elector runs meanwhile, so that the two waits do not add up.
	select {
	case <-allowed.Done():
		return nil
	case <-agonesGone:
	}
	select {
	case <-allowed.Done():
		return nil
	case term := <-won:
		defer context.AfterFunc(term, forbid)()
		e.Log.Info("leading", "identity", identity)
		defer e.Log.Info("stopped leading")
		return e.restores.leadAnewAfterEach(allowed, lead)
	}
}
