package routes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/health"
	"github.com/billet-project/billet/federation/internal/home"
	"github.com/billet-project/billet/federation/internal/link"
)

const (
	// fullFor is how long a "full" answer is believed, unless the cluster reports a change sooner.
	fullFor      = time.Second
	maxFullMarks = 1024
	probeTimeout = 2 * time.Second
)

var homeView = &link.View{Phase: link.Up}

// Door is one way into a cluster, with what its answers have shown: an endpoint, or the allocator's own cluster.
type Door struct {
	// Endpoint is empty for the allocator's own cluster.
	Endpoint string

	// One of link and home is set.
	link    *link.Link
	home    *home.Home
	log     *slog.Logger
	breaker health.Breaker
	// lastWanted is guarded by the Directory.
	lastWanted time.Time

	mu   sync.Mutex
	full map[Want]fullMark
	// namespace is where the last fault was, and so where to probe.
	namespace string
}

// Want identifies what a request looks for, and where.
type Want struct {
	Namespace string
	Selectors uint64
}

type fullMark struct {
	capacity *peerv1.Capacity
	until    time.Time
}

// View is what is known of the connection.
func (d *Door) View() *link.View {
	if d.link == nil {
		return homeView
	}
	return d.link.View()
}

// Settled is View, once a new connection has succeeded or failed.
func (d *Door) Settled(ctx context.Context) *link.View {
	if d.link == nil {
		return homeView
	}
	return d.link.Settled(ctx)
}

// CertificateExpiry is zero if no certificate is involved.
func (d *Door) CertificateExpiry() time.Time {
	if d.link == nil {
		return time.Time{}
	}
	return d.link.CertificateExpiry()
}

// Capacity is nil if the cluster does not say.
func (d *Door) Capacity(namespace string) *peerv1.Capacity {
	if d.link == nil {
		return d.home.Capacity(namespace)
	}
	return d.link.View().Capacity
}

// Check asks without claiming.
func (d *Door) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	if d.link == nil {
		return d.home.Check(ctx, request)
	}
	return peerv1.NewPeerClient(d.link).Check(ctx, request)
}

// UseKey looks up, confirms or releases.
func (d *Door) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	if d.link == nil {
		return d.home.UseKey(ctx, request)
	}
	return peerv1.NewPeerClient(d.link).UseKey(ctx, request)
}

// TakeBack undoes attempts.
func (d *Door) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	if d.link == nil {
		return d.home.TakeBack(ctx, request)
	}
	return peerv1.NewPeerClient(d.link).TakeBack(ctx, request)
}

// Claim makes one attempt and learns from its result. It also reports whether the attempt was sent at all.
func (d *Door) Claim(ctx context.Context, request *peerv1.ClaimRequest) (reply *peerv1.ClaimResponse, sent bool) {
	began := time.Now()
	d.breaker.Begin(began)
	var notSent error
	if d.link == nil {
		reply, notSent = d.home.Claim(ctx, request)
	} else {
		reply, notSent = d.link.Claim(ctx, request)
	}
	result := health.Dropped
	if notSent == nil {
		result = d.judge(ctx, reply)
	}
	if d.breaker.End(began, time.Now(), result, reply.GetMessage()) {
		d.mu.Lock()
		d.namespace = request.GetAllocation().GetNamespace()
		d.mu.Unlock()
		d.log.WarnContext(ctx, "setting a cluster aside, because its calls fail", "cause", reply.GetMessage())
	}
	return reply, notSent == nil
}

func (d *Door) judge(ctx context.Context, reply *peerv1.ClaimResponse) health.Result {
	deadline, _ := ctx.Deadline()
	switch {
	case reply.GetOutcome() == billetv1.Outcome_ALLOCATED:
		return health.Worked
	case reply.GetOutcome() == billetv1.Outcome_FULL, reply.GetRefusal() != billetv1.Failure_REASON_UNSPECIFIED:
		return health.Answered
	case d.View().Phase != link.Up:
		return health.Dropped
	case time.Until(deadline) <= d.View().RoundTrip: // the other side gives up by its own clock
		return health.TimedOut
	case ctx.Err() != nil:
		return health.Dropped
	}
	return health.Faulted
}

// SetAside reports whether the door's results say to go elsewhere, and why.
func (d *Door) SetAside(now time.Time) (cause string, aside bool) { return d.breaker.Avoid(now) }

// probe tests a door whose time aside is over, without allocating. Stock Agones has no such
// call, so there the heartbeat must do, and the next request is the trial.
func (d *Door) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var err error
	if !d.View().Stock {
		d.mu.Lock()
		namespace := d.namespace
		d.mu.Unlock()
		_, err = d.Check(ctx, &peerv1.CheckRequest{Namespace: namespace, Probe: true})
	}
	// An outage of the link is the link's to judge, and must not delay the cluster's return.
	passed := err == nil || d.View().Phase != link.Up
	d.breaker.Probed(time.Now(), passed)
	if passed {
		d.log.Info("trying a cluster again")
	}
}

// NoteFull remembers a "full" answer, given while the cluster's capacity was as shown.
func (d *Door) NoteFull(want Want, capacity *peerv1.Capacity, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full == nil || len(d.full) >= maxFullMarks {
		d.full = map[Want]fullMark{}
	}
	d.full[want] = fullMark{capacity: capacity, until: now.Add(fullFor)}
}

// SaidFull reports whether the cluster lately had nothing for this want, and has not changed since.
func (d *Door) SaidFull(want Want, capacity *peerv1.Capacity, now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	mark, ok := d.full[want]
	return ok && mark.capacity == capacity && now.Before(mark.until)
}
