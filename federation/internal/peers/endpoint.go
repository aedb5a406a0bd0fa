package peers

import (
	"context"
	"log/slog"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	// fullFor is how long a "full" answer is believed, unless the cluster reports a change sooner.
	fullFor      = time.Second
	maxFullMarks = 1024
	probeTimeout = 2 * time.Second
)

// connection is a namespace's watch, or what stands for one in the allocator's own cluster.
type connection interface {
	View() *View
	Settled(context.Context) *View
	CertificateExpiry() time.Time
	Cluster() Cluster
}

// inProcess is always up, though its API server may not be.
type inProcess struct{ cluster Local }

var alwaysUp = &View{Phase: Up}

func (p inProcess) View() *View {
	if fault := p.cluster.APIServerFault(); fault != "" {
		return &View{Phase: Up, apiServerFault: fault}
	}
	return alwaysUp
}

func (p inProcess) Settled(context.Context) *View { return p.View() }
func (inProcess) CertificateExpiry() time.Time    { return time.Time{} }
func (p inProcess) Cluster() Cluster              { return p.cluster }

// Endpoint is one way to reach a cluster, with what its answers have shown.
type Endpoint struct {
	connection
	// Address is empty for the allocator's own cluster.
	Address string

	log     *slog.Logger
	breaker Breaker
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

// Answer is how one attempt ended.
type Answer struct {
	*peerv1.ClaimResponse
	// Sent is false if the attempt surely did not reach the cluster.
	Sent bool
	// KeepsKeys is as the cluster was when the attempt went out.
	KeepsKeys bool
}

// Claim makes one attempt, and judges the endpoint's health by its result.
func (e *Endpoint) Claim(ctx context.Context, request *peerv1.ClaimRequest) Answer {
	began, cluster := time.Now(), e.Cluster()
	e.breaker.Begin(began)
	reply, notSent := cluster.Claim(ctx, request)
	result := Dropped
	if notSent == nil {
		result = e.judge(ctx, reply)
	}
	if setAside := e.breaker.End(began, time.Now(), result, reply.GetMessage()); setAside {
		e.mu.Lock()
		e.namespace = request.GetAllocation().GetNamespace()
		e.mu.Unlock()
		e.log.WarnContext(ctx, "setting a cluster aside, because its calls fail", "cause", reply.GetMessage())
	}
	return Answer{ClaimResponse: reply, Sent: notSent == nil, KeepsKeys: cluster.KeepsKeys()}
}

func (e *Endpoint) judge(ctx context.Context, reply *peerv1.ClaimResponse) Result {
	deadline, _ := ctx.Deadline()
	switch {
	case reply.GetOutcome() == billetv1.Outcome_ALLOCATED:
		return Worked
	case reply.GetOutcome() == billetv1.Outcome_FULL, reply.GetRefusal() != billetv1.Failure_REASON_UNSPECIFIED:
		return Answered
	case e.View().Phase != Up:
		return Dropped
	case time.Until(deadline) <= e.View().RoundTrip: // the other side gives up by its own clock
		return TimedOut
	case ctx.Err() != nil:
		return Dropped
	}
	return Faulted
}

// trouble says why an endpoint that is connected should be asked last, or is nil.
func (e *Endpoint) trouble(now time.Time) *Fault {
	if cause := e.View().apiServerFault; cause != "" {
		return &Fault{Reason: APIServerDown, Cause: cause, Cure: "check that cluster's API server and etcd, and its allocator's path to them"}
	}
	if cause, aside := e.breaker.Avoid(now); aside {
		return &Fault{Reason: Failing, Cause: cause, Cure: "check that cluster's API server and its allocator's log"}
	}
	return nil
}

// probeDue holds probes back while they are known to fail, as each failure would delay the cluster's return.
func (e *Endpoint) probeDue(now time.Time) bool {
	return e.View().apiServerFault == "" && e.breaker.ProbeDue(now)
}

// probe tests an endpoint whose time aside is over, without allocating.
func (e *Endpoint) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	e.mu.Lock()
	namespace := e.namespace
	e.mu.Unlock()
	_, err := e.Cluster().Check(ctx, &peerv1.CheckRequest{Namespace: namespace, Probe: true})
	// Heartbeats already judge a lost connection. Counting it here too would delay the cluster's return.
	passed := err == nil || e.View().Phase != Up
	e.breaker.Probed(time.Now(), passed)
	if passed {
		e.log.Info("trying a cluster again")
	}
}

// NoteFull remembers a "full" answer, given while the cluster's capacity was as shown.
func (e *Endpoint) NoteFull(want Want, capacity *peerv1.Capacity, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.full == nil || len(e.full) >= maxFullMarks {
		e.full = map[Want]fullMark{}
	}
	e.full[want] = fullMark{capacity: capacity, until: now.Add(fullFor)}
}

// SaidFull reports whether the cluster lately had nothing for this want, and has not changed since.
func (e *Endpoint) SaidFull(want Want, capacity *peerv1.Capacity, now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	mark, ok := e.full[want]
	return ok && mark.capacity == capacity && now.Before(mark.until)
}
