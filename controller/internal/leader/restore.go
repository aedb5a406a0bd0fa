package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// restores notices that etcd was restored from a backup. An informer does not: it resumes its watch from a version
// that the API server has yet to reach, and hears nothing. The lease shows it, with or without a revision bump,
// since it is written twice a second and so comes back older than it was last seen.
type restores struct {
	log *slog.Logger

	mu sync.Mutex
	// version is the lease's, as last seen, or "" for no lease.
	version string
	noticed time.Time
	// interrupt ends the leader's work, if this process has any.
	interrupt context.CancelFunc
}

func newRestores(log *slog.Logger) *restores { return &restores{log: log, interrupt: func() {}} }

// LastRestore returns when this process last found that etcd had been restored from a backup, or zero.
func (e *Election) LastRestore() time.Time {
	_, noticed := e.restores.last()
	return noticed
}

// Restored is LastRestore after reading the lease, since a cache can show the restored objects before the next renewal does.
func (e *Election) Restored(ctx context.Context) (time.Time, error) {
	seen, _ := e.restores.last()
	version, err := versionOf(e.leases.Leases(e.Namespace).Get(ctx, leaseName, metav1.GetOptions{}))
	if err != nil {
		return time.Time{}, fmt.Errorf("reading the lease: %w", err)
	}
	if wentBack(seen, version) {
		return time.Now(), nil
	}
	return e.LastRestore(), nil
}

// versionOf is "" for a lease that does not exist.
func versionOf(lease *coordinationv1.Lease, err error) (string, error) {
	switch {
	case err == nil:
		return lease.ResourceVersion, nil
	case isMissingLease(err):
		return "", nil
	default:
		return "", err
	}
}

// wentBack is true of a lease that has gone, too, as a backup may be older than the lease itself.
func wentBack(seen, live string) bool {
	order, err := resourceversion.CompareResourceVersion(live, seen)
	return err == nil && order < 0 || live == "" && seen != ""
}

func (r *restores) last() (version string, noticed time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version, r.noticed
}

// observe takes the answer to a call about the lease. The elector makes one at a time, so they come in order.
func (r *restores) observe(lease *coordinationv1.Lease, err error) (*coordinationv1.Lease, error) {
	version, unknown := versionOf(lease, err)
	if unknown != nil {
		return lease, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if wentBack(r.version, version) {
		r.log.Warn("the lease went back, as after etcd is restored; reading everything anew", "was", r.version, "is", version)
		r.noticed = time.Now()
		r.interrupt()
	}
	r.version = version
	return lease, err
}

// leadAnewAfterEach calls lead, and again after each restore. It keeps the lease meanwhile, as a standby may not have noticed.
func (r *restores) leadAnewAfterEach(term context.Context, lead func(context.Context) error) error {
	for {
		ctx, interrupt := context.WithCancel(term)
		r.mu.Lock()
		r.interrupt = interrupt
		r.mu.Unlock()
		err := lead(ctx)
		interrupted := ctx.Err() != nil && term.Err() == nil
		interrupt()
		if err != nil || !interrupted {
			return err
		}
	}
}

// observedLeases shows restores each version of the lease, which the elector keeps to itself.
type observedLeases struct {
	coordination.LeasesGetter
	restores *restores
}

func (o observedLeases) Leases(namespace string) coordination.LeaseInterface {
	return observedLease{o.LeasesGetter.Leases(namespace), o.restores}
}

type observedLease struct {
	coordination.LeaseInterface
	restores *restores
}

func (o observedLease) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	return o.restores.observe(o.LeaseInterface.Get(ctx, name, options))
}

func (o observedLease) Create(ctx context.Context, lease *coordinationv1.Lease, with metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return o.restores.observe(o.LeaseInterface.Create(ctx, lease, with))
}

func (o observedLease) Update(ctx context.Context, lease *coordinationv1.Lease, with metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return o.restores.observe(o.LeaseInterface.Update(ctx, lease, with))
}
