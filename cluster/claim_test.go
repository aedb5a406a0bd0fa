package cluster_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
)

func TestClaimIsOneWriteAndReturnsTheResult(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(4), func(s *agonesv1.GameServer) {
		s.Labels["billet.dev/note"] = "private"
		s.Status.Lists = map[string]agonesv1.List{"names": {Capacity: 2, Values: []string{"old"}}}
		s.Status.Players = &agonesv1.PlayersStatus{Capacity: 9, IDs: []string{}}
	})
	before, r := f.get("a"), f.start()
	request := f.request(joining, key("match"), func(r *peerv1.ClaimRequest) {
		r.Allocation.Metadata = &allocation.MetaPatch{
			Labels: map[string]string{"mode": "ranked"}, Annotations: map[string]string{"map": `<"dust">`, agonesv1.LastAllocatedAnnotation: "mine"},
		}
		r.Allocation.Lists = map[string]*allocation.ListAction{"names": {AddValues: []string{"new"}, DeleteValues: []string{"old"}}, "absent": {}}
	})

	response := r.send(request)
	after := f.get("a")
	at := after.Annotations[agonesv1.LastAllocatedAnnotation]
	want := &peerv1.ClaimResponse{
		Outcome: billetv1.Outcome_ALLOCATED, Warnings: []string{`list "absent": the server has no such list; declare it in spec.lists`},
		Server: &allocation.AllocationResponse{
			GameServerName: "a", Address: "127.0.0.1", NodeName: "127.0.0.1", Source: "local",
			Ports:     []*allocation.AllocationResponse_GameServerStatusPort{{Name: "game", Port: 7654}},
			Addresses: []*allocation.AllocationResponse_GameServerStatusAddress{{Type: "InternalIP", Address: "127.0.0.1"}},
			Metadata: &allocation.AllocationResponse_GameServerMetadata{
				Labels:      map[string]string{agonesv1.FleetLabel: "duel", "mode": "ranked"},
				Annotations: map[string]string{agonesv1.DevAddressAnnotation: "127.0.0.1", "map": `<"dust">`, agonesv1.LastAllocatedAnnotation: at},
			},
			Counters: map[string]*allocation.AllocationResponse_CounterStatus{
				"players": {Count: wrapperspb.Int64(1), Capacity: wrapperspb.Int64(4)},
			},
			Lists: map[string]*allocation.AllocationResponse_ListStatus{"names": {Values: []string{"new"}, Capacity: wrapperspb.Int64(2)}},
		},
	}
	require.True(t, proto.Equal(want, response), "%v", response)
	require.EqualValues(t, 1, r.writes.Load())
	require.Zero(t, r.reads.Load())

	_, err := time.Parse(time.RFC3339Nano, at)
	require.NoError(t, err)
	before.Status.State = agonesv1.StateAllocated
	before.Status.Counters["players"] = agonesv1.Counter{Count: 1, Capacity: 4}
	before.Status.Lists["names"] = agonesv1.List{Capacity: 2, Values: []string{"new"}}
	require.Equal(t, before.Status, after.Status, "what the pool does not read must survive")
	require.Equal(t, before.Spec, after.Spec)
	require.Equal(t, claim.Record{Version: 1, LastAllocated: at, Entries: []claim.Entry{{
		Attempt: claim.ID(request.Attempt), Sender: "eu", SentAt: request.SentAt, Key: claim.ID(request.Key), Request: claim.ID(request.Request),
	}}}, f.record("a"))

	f.until("both Events are written", func() bool {
		ofServer := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(after.UID)}
		events, err := f.client.CoreV1().Events(f.namespace).List(t.Context(), ofServer)
		require.NoError(t, err)
		kinds := map[string]string{}
		for _, event := range events.Items {
			kinds[event.Reason] = event.Type
		}
		return kinds["Allocated"] == "Normal" && kinds["ListActionError"] == "Warning"
	})
}

func TestTheWriteIsInTheCallersTrace(t *testing.T) {
	f := newFixture(t).with("a")
	caller := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID(digest(f.namespace)), SpanID: trace.SpanID{1}, TraceFlags: trace.FlagsSampled,
	})
	f.requireServer("a", f.start().Claim(trace.ContextWithSpanContext(t.Context(), caller), f.request()))
	var children []string
	for _, span := range spans.Ended() {
		if span.Parent().Equal(caller) {
			children = append(children, span.Name())
		}
	}
	require.Equal(t, []string{"cluster.write"}, children)
}

func TestManagedFieldsAreDroppedOnlyInSets(t *testing.T) {
	f := newFixture(t).with("alone")
	f.add("in-set", func(s *agonesv1.GameServer) {
		s.OwnerReferences = []metav1.OwnerReference{{APIVersion: "agones.dev/v1", Kind: "GameServerSet", Name: "set", UID: "1"}}
	})
	require.NotEmpty(t, f.get("in-set").ManagedFields)
	r := f.start()
	f.requireServer("alone", r.claim())
	f.requireServer("in-set", r.claim())
	require.NotEmpty(t, f.get("alone").ManagedFields)
	require.Empty(t, f.get("in-set").ManagedFields)
}

func TestCompetingReplicasHandOutEachServerOnce(t *testing.T) {
	f := newFixture(t)
	const servers, callers = 30, 45
	for i := range servers {
		f.add(fmt.Sprint("s", i))
	}
	replicas := []*replica{f.start(), f.start(), f.start()}
	var responses []<-chan *peerv1.ClaimResponse
	for i := range callers {
		responses = append(responses, replicas[i%3].begin(annotating("match", fmt.Sprint(i))))
	}
	full := 0
	for i, pending := range responses {
		if response := <-pending; response.GetOutcome() == billetv1.Outcome_FULL {
			full++
		} else {
			f.requireOutcome(billetv1.Outcome_ALLOCATED, response)
			require.Equal(t, fmt.Sprint(i), f.get(response.GetServer().GetGameServerName()).Annotations["match"])
		}
	}
	require.Equal(t, callers-servers, full)
}

func TestConcurrentClaimsPackAsSequentialOnesWould(t *testing.T) {
	f := newFixture(t)
	for i := range 14 {
		f.add(fmt.Sprintf("s%02d", i), func(s *agonesv1.GameServer) { s.Status.NodeName = fmt.Sprint("node-", i%3) })
	}
	r, nodes := f.start(), map[string]int{}
	var responses []<-chan *peerv1.ClaimResponse
	for range 7 {
		responses = append(responses, r.begin())
	}
	for _, response := range responses {
		nodes[(<-response).GetServer().GetNodeName()]++
	}
	require.Equal(t, map[string]int{"node-0": 5, "node-1": 2}, nodes)
}

func TestAStalePoolTriesAnotherServer(t *testing.T) {
	f := newFixture(t).with("a", "b", "c", "d")
	r := f.start()
	r.freezeWatch()
	f.patch("a", `{"status":{"state":"Allocated"}}`)
	f.delete("b")
	f.patch("c", `{"metadata":{"labels":{"touched":"yes"}}}`)
	conflicts := f.measured("billet_pool_writes_total", "kind", "claim", "result", "conflict")

	f.requireServer("c", r.claim())
	require.NotContains(t, f.get("a").Annotations, claim.Annotation)
	require.GreaterOrEqual(t, f.measured("billet_pool_writes_total", "kind", "claim", "result", "conflict"), conflicts+2)
}

func TestOlderEventsDoNotUndoAWrite(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	r.freezeWatch()
	f.patch("a", `{"metadata":{"labels":{"step":"1"}}}`)
	f.add("marker", state(agonesv1.StateAllocated), func(s *agonesv1.GameServer) { s.Labels = nil })
	f.requireServer("a", r.claim(key("match")))
	require.NotNil(t, r.Holding(f.namespace, claim.ID(digest("match"))), "the write's result enters the pool at once")

	r.deliverEvents(2)
	f.until("the event after the old one has arrived", func() bool { return len(r.Capacity(f.namespace).GetOffers()) == 2 })
	writes := r.writes.Load()
	f.requireOutcome(billetv1.Outcome_FULL, r.claim())
	require.Equal(t, writes, r.writes.Load())
}

func TestFullWaitsForAWriteThatMayFail(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	gate := r.hold()
	first := r.begin()
	<-gate.reached
	second := r.begin()
	r.untilLoad(2, 0)
	check, err := r.Check(t.Context(), &peerv1.CheckRequest{Namespace: f.namespace})
	require.NoError(t, err)
	require.True(t, check.GetMatches())

	gate.then <- refuse(http.StatusForbidden, "no")
	f.requireRefusal(0, <-first)
	f.requireServer("a", <-second)
	f.requireOutcome(billetv1.Outcome_FULL, r.claim())
}

func TestDefiniteRefusalsSayWhyAndFreeTheServer(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	r.inject(refuse(http.StatusForbidden, "may not patch"), refuse(http.StatusTooManyRequests, "slow down"),
		func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		})
	for _, want := range []struct {
		refusal billetv1.Failure_Reason
		cause   string
	}{{0, "may not patch"}, {billetv1.Failure_OVERLOADED, "slow down"}, {0, "connection refused"}} {
		response := r.claim()
		f.requireRefusal(want.refusal, response)
		require.Contains(t, response.GetMessage(), want.cause)
	}
	f.requireServer("a", r.claim())
}

func TestOnlyWhatCannotFinishInTimeOrFitInMemoryIsRefused(t *testing.T) {
	f := newFixture(t).with("a", "b", "c", "d")
	r := f.start(func(p *cluster.Pool) { p.LimitWrites(1); p.LimitClaims(6) })
	requireOverloaded := func(cause string, response *peerv1.ClaimResponse) {
		f.requireRefusal(billetv1.Failure_OVERLOADED, response)
		require.Contains(t, response.GetMessage(), cause)
		require.Positive(t, response.GetRetryAfter().AsDuration())
	}
	gate := r.hold()
	first := r.begin()
	<-gate.reached
	second := r.begin()
	r.untilLoad(2, 1)
	requireOverloaded("in time", r.claim(func(r *peerv1.ClaimRequest) { r.ExpiresAt = time.Now().Add(time.Second).UnixMilli() }))

	third := r.begin()
	r.untilLoad(3, 2)
	requireOverloaded("memory", r.claim())
	another := r.begin(func(r *peerv1.ClaimRequest) { r.Client = 7 })
	r.untilLoad(4, 3)

	require.EqualValues(t, 1, r.writes.Load())
	gate.open()
	f.requireServer("a", <-first)
	f.requireServer("b", <-second)
	f.requireServer("c", <-another)
	f.requireServer("d", <-third)
}

func TestSlotsTakenByWritesInDoubtAreAFaultAndNotLoad(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start(func(p *cluster.Pool) { p.LimitWrites(1) })
	r.always(loseRequest)
	f.requireOutcome(billetv1.Outcome_UNKNOWN, r.claim())
	f.requireRefusal(0, r.claim(func(r *peerv1.ClaimRequest) { r.ExpiresAt = time.Now().Add(300 * time.Millisecond).UnixMilli() }))
}

func TestNoWriteStartsForARequestThatEnded(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start(func(p *cluster.Pool) { p.LimitWrites(1) })
	expiringIn := func(d time.Duration) option {
		return func(r *peerv1.ClaimRequest) { r.ExpiresAt = time.Now().Add(d).UnixMilli() }
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	f.requireRefusal(0, r.Claim(gone, f.request()))
	f.requireRefusal(0, r.claim(expiringIn(-time.Second)))

	gate := r.hold()
	first := r.begin()
	<-gate.reached
	leave := r.beginLeaving(f.request())
	r.untilLoad(2, 1)
	f.requireRefusal(0, leave())
	expired := r.claim(expiringIn(20 * time.Millisecond))
	f.requireOutcome(billetv1.Outcome_NOT_DONE, expired)
	require.Regexp(t, "expired|in time", expired.GetMessage())

	gate.open()
	f.requireServer("a", <-first)
	f.requireServer("b", r.claim())
	require.EqualValues(t, 2, r.writes.Load())
}

func TestRequestsThatCannotBeServed(t *testing.T) {
	f := newFixture(t).with("a")
	idle, err := cluster.New(cluster.Options{Config: f.config})
	require.NoError(t, err)
	f.requireRefusal(billetv1.Failure_NOT_READY, idle.Claim(t.Context(), f.request()))
	require.True(t, idle.Capacity(f.namespace).GetTruncated(), "a pool that knows nothing must not look full")
	_, err = cluster.New(cluster.Options{})
	require.ErrorContains(t, err, "Config")

	r := f.start()
	f.requireRefusal(billetv1.Failure_NOT_ALLOWED, r.send(nil))
	f.requireRefusal(billetv1.Failure_NOT_ALLOWED, r.claim(func(r *peerv1.ClaimRequest) { r.Allocation.Namespace = "other" }))
	f.requireRefusal(billetv1.Failure_INVALID_REQUEST, r.claim(func(r *peerv1.ClaimRequest) { r.Attempt = []byte("short") }))
	f.requireRefusal(billetv1.Failure_INVALID_REQUEST, r.claim(func(r *peerv1.ClaimRequest) { r.Key = []byte("short") }))
	f.requireServer("a", r.claim(func(r *peerv1.ClaimRequest) {
		r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{Lists: map[string]*allocation.ListSelector{"x": nil}}, nil}
		r.Allocation.Priorities, r.Allocation.Counters = []*allocation.Priority{nil}, map[string]*allocation.CounterAction{"x": nil}
	}))

	r.stop()
	f.requireRefusal(billetv1.Failure_NOT_READY, r.claim())
	require.Error(t, r.CatchUp(t.Context(), f.namespace))
}
