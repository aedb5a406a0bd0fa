package cluster_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
)

// tooManyRequests answers as priority and fairness does.
func tooManyRequests(retryAfter string) *http.Response {
	response := replyWith(http.StatusTooManyRequests, "Too many requests, please try again later.\n")
	response.Header = http.Header{"Retry-After": {retryAfter}, "Content-Type": {"text/plain; charset=utf-8"}}
	return response
}

// throttle answers one request with a 429, and times how long the next of its kind takes to come.
type throttle struct {
	next       http.RoundTripper
	retryAfter string

	mu      sync.Mutex
	matches func(*http.Request) bool
	refused time.Time
	paused  chan time.Duration
}

func (f *fixture) throttled(retryAfter string) *throttle {
	t := &throttle{retryAfter: retryAfter, paused: make(chan time.Duration, 1)}
	f.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		t.next = next
		return t
	})
	return t
}

func (t *throttle) refuseNext(matches func(*http.Request) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.matches = matches
}

func (t *throttle) RoundTrip(request *http.Request) (*http.Response, error) {
	t.mu.Lock()
	switch {
	case t.matches == nil || !strings.Contains(request.URL.Path, "/gameservers") || !t.matches(request):
	case t.refused.IsZero():
		t.refused = time.Now()
		t.mu.Unlock()
		return tooManyRequests(t.retryAfter), nil
	default:
		t.matches = nil
		t.paused <- time.Since(t.refused)
	}
	t.mu.Unlock()
	return t.next.RoundTrip(request)
}

func TestRetryAfterIsHonoured(t *testing.T) {
	write := func(r *http.Request) bool { return r.Method == http.MethodPatch }
	read := func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/gameservers/")
	}
	watch := func(r *http.Request) bool { return r.URL.Query().Has("watch") }
	list := func(r *http.Request) bool { return !write(r) && !read(r) && !watch(r) }
	relist := func(r *replica) {
		r.freezeWatch()
		r.f.with("c")
		r.expireWatch()
		r.f.until("the new server is offered", func() bool { return len(r.Capacity(r.f.namespace).GetOffers()) == 2 })
	}
	for name, tc := range map[string]struct {
		refused func(*http.Request) bool
		call    func(*replica)
	}{
		"claim": {write, func(r *replica) {
			r.f.with("b")
			r.catchUp()
			r.f.requireServer("b", r.claim())
		}},
		"seal": {write, func(r *replica) {
			r.f.requireServer("a", r.claim(key("match")))
			require.True(r.f, r.f.record("a").Sealed)
		}},
		"release": {write, func(r *replica) {
			require.NotNil(r.f, r.use(peerv1.UseKeyRequest_RELEASE, "match").GetServer())
			r.f.requireState("a", agonesv1.StateShutdown)
		}},
		"read": {read, func(r *replica) {
			r.use(peerv1.UseKeyRequest_LOOKUP, "match")
			require.NotNil(r.f, r.use(peerv1.UseKeyRequest_LOOKUP, "match").GetServer())
		}},
		"write in doubt": {write, func(r *replica) {
			r.f.with("b")
			r.catchUp()
			r.inject(loseRequest)
			r.f.requireServer("b", r.claim())
		}},
		"expiry": {write, func(r *replica) {
			record := r.f.record("a")
			record.ConfirmBy = time.Now()
			annotations := map[string]string{agonesv1.LastAllocatedAnnotation: record.LastAllocated}
			record.Write(annotations)
			text, err := json.Marshal(annotations)
			require.NoError(r.f, err)
			r.f.patch("a", `{"metadata":{"annotations":`+string(text)+`}}`)
			r.f.until("it is shut down", func() bool { return r.f.get("a").Status.State == agonesv1.StateShutdown })
		}},
		"catch-up": {list, (*replica).catchUp},
		"probe": {list, func(r *replica) {
			_, err := r.Check(r.f.Context(), &peerv1.CheckRequest{Namespace: r.f.namespace, Probe: true})
			require.NoError(r.f, err)
		}},
		"list":  {list, relist},
		"watch": {watch, relist},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).with("a")
			throttle := f.throttled("1")
			r := f.start()
			f.requireServer("a", r.claim(key("match")))
			throttle.refuseNext(tc.refused)
			tc.call(r)
			select {
			case pause := <-throttle.paused:
				require.GreaterOrEqual(t, pause, time.Second)
			case <-time.After(time.Minute):
				t.Fatal("the request was not repeated")
			}
		})
	}
}

func TestAPauseThatDoesNotFitIsPassedOn(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	f.requireServer("a", r.claim(key("match")))
	r.always(func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
		return tooManyRequests("90"), nil
	})
	fresh, replay := r.claim(), r.claim(key("match")) // each expires in a minute
	for _, response := range []*peerv1.ClaimResponse{fresh, replay} {
		f.requireRefusal(billetv1.Failure_OVERLOADED, response)
		assert.Equal(t, 90*time.Second, response.GetRetryAfter().AsDuration())
	}
	assert.NotNil(t, replay.GetReplayed())
	assert.EqualValues(t, 3, r.writes.Load())
	assert.Equal(t, 2, r.offered())
}

func TestACatchUpThatCannotWaitGivesThePause(t *testing.T) {
	f := newFixture(t)
	throttle := f.throttled("90")
	r := f.start()
	throttle.refuseNext(func(r *http.Request) bool { return r.URL.Query().Has("limit") })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := r.CatchUp(ctx, f.namespace)
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	seconds, _ := apierrors.SuggestsClientDelay(err)
	require.Equal(t, 90, seconds)
}

func TestAClaimThatPausesHoldsNeitherServerNorWriter(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start(func(p *cluster.Pool) { p.LimitWriters(1) })
	gate := r.hold()
	leave := r.beginLeaving(f.request())
	<-gate.reached
	gate.then <- func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
		return tooManyRequests("50"), nil
	}
	f.requireServer("a", r.claim())
	f.requireRefusal(billetv1.Failure_OVERLOADED, leave())
}

func TestASealThatPausesHoldsUpNoOther(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start(func(p *cluster.Pool) { p.LimitAmendments(1) })
	f.requireServer("a", r.claim(key("paused")))
	f.requireServer("b", r.claim(key("next")))
	gate := r.hold()
	leave := r.beginLeaving(f.request(key("paused")))
	<-gate.reached
	gate.then <- func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
		return tooManyRequests("40"), nil
	}
	f.requireServer("b", r.claim(key("next")))
	assert.False(t, f.record("a").Sealed, "its pause is not over")
	leave()
}
