package leader

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// lock adapts a Lease to an elector that polls often. The elector calls it from one goroutine.
type lock struct {
	resourcelock.Interface
	duration time.Duration
	// report is told whether the lease can be used.
	report func(error)

	renewed   time.Time
	seen      string
	seenSince time.Time
}

// renewal is how often the leader really writes the lease.
func (l *lock) renewal() time.Duration { return l.duration / 15 }

// Get shows a lease as vacant once it has run out by the clock and several renewals have been seen
// not to happen. The elector alone trusts no clock, and would wait out a whole lease that is days old.
func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, l.noted(err)
	}
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.report(nil) // a standby needs only to read
	}
	now := time.Now()
	if string(raw) != l.seen {
		l.seen, l.seenSince = string(raw), now
	}
	expiry := record.RenewTime.Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
	if record.HolderIdentity != l.Identity() && now.After(expiry) && now.Sub(l.seenSince) > 2*l.renewal() {
		record.HolderIdentity, raw = "", nil
	}
	return record, raw, nil
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.noted(l.Interface.Create(ctx, record))
}

// Update skips a renewal that follows closely on the last.
func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	now := time.Now()
	if now.Sub(l.renewed) < l.renewal() {
		return nil
	}
	err := l.Interface.Update(ctx, record)
	if err == nil {
		l.renewed = now
	}
	return l.noted(err)
}

// release lets a standby in at once. If it fails, the lease runs out instead.
func (l *lock) release(ctx context.Context) {
	if record, _, err := l.Interface.Get(ctx); err == nil && record.HolderIdentity == l.Identity() {
		record.HolderIdentity = ""
		_ = l.Interface.Update(ctx, *record)
	}
}

func (l *lock) noted(err error) error {
	switch {
	case err == nil:
		l.report(nil)
	case errors.Is(err, context.Canceled), apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), isMissingLease(err):
	default:
		l.report(fmt.Errorf("cannot use the lease %s: %w", l.Describe(), err))
	}
	return err
}

// isMissingLease tells a lease yet to be made from a namespace that does not exist.
func isMissingLease(err error) bool {
	var status *apierrors.StatusError
	return apierrors.IsNotFound(err) && errors.As(err, &status) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == leaseName
}

// claimIdentity returns a name that no living process shares. On Linux a restarted process gets the name
// of the one that died, and so takes up its lease at once: the name is tied to an abstract socket,
// which the kernel frees only when its owner ends.
func claimIdentity(election string) (identity string, release func()) {
	host, _ := os.Hostname() // only a help to people reading the lease
	network, networkErr := os.Readlink("/proc/self/ns/net")
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if networkErr == nil && bootErr == nil {
		place := sha256.Sum256(fmt.Append(boot, network, election))
		for seat := range 16 {
			name := fmt.Sprintf("%x-%d", place[:6], seat)
			if socket, err := net.ListenPacket("unixgram", "@"+leaseName+"-"+name); err == nil {
				return host + "_" + name, func() { _ = socket.Close() }
			}
		}
	}
	return host + "_" + rand.String(12), func() {}
}
