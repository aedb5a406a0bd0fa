package leader

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// lock reports the errors that the elector would only log. It changes nothing that the elector reads or writes.
type lock struct {
	resourcelock.Interface
	// report is told whether the lease can be used.
	report func(error)
}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, l.noted(err)
	}
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.report(nil) // a standby needs only to read
	}
	return record, raw, nil
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.noted(l.Interface.Create(ctx, record))
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.noted(l.Interface.Update(ctx, record))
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
	return apierrors.IsNotFound(err) && errors.As(err, &status) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == leaseName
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
