package store

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

var errAway = errors.New("connection refused")

// fakeAPI holds one server, for tests that need a fake clock. The tests in test/sidecar use a real API server.
type fakeAPI struct {
	mu     sync.Mutex
	server *agonesv1.GameServer
	// readErr fails reads and watches, and writeErr patches.
	readErr, writeErr error
	reads, writes     []time.Time
	changed           chan struct{}
}

func newFakeAPI(state agonesv1.State) *fakeAPI {
	server := &agonesv1.GameServer{Status: agonesv1.GameServerStatus{State: state, Address: "127.0.0.1"}}
	server.ResourceVersion, server.Generation, server.Annotations = "10", 10, map[string]string{}
	return &fakeAPI{server: server, changed: make(chan struct{})}
}

// change runs edit under the lock, and lets everybody react.
func (f *fakeAPI) change(edit func()) {
	f.mu.Lock()
	edit()
	f.notify()
	f.mu.Unlock()
	synctest.Wait()
}

func (f *fakeAPI) notify() {
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fakeAPI) fail(err error) {
	f.change(func() { f.readErr, f.writeErr, f.reads, f.writes = err, err, nil, nil })
}

func (f *fakeAPI) store(edit func(*agonesv1.GameServer)) {
	f.server = f.server.DeepCopy()
	version, _ := strconv.Atoi(f.server.ResourceVersion)
	edit(f.server)
	f.server.ResourceVersion = strconv.Itoa(version + 1)
	f.server.Generation++
}

func (f *fakeAPI) update(edit func(*agonesv1.GameServer)) { f.change(func() { f.store(edit) }) }

func (f *fakeAPI) calls() (reads, writes []time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.reads), slices.Clone(f.writes)
}

func (f *fakeAPI) live() *agonesv1.GameServer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.server
}

func (f *fakeAPI) Get(context.Context) (*agonesv1.GameServer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reads = append(f.reads, time.Now())
	return f.server, f.readErr
}

func (f *fakeAPI) Patch(_ context.Context, text []byte) (*agonesv1.GameServer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes = append(f.writes, time.Now())
	next := f.server.DeepCopy()
	if err := errors.Join(f.writeErr, json.Unmarshal(text, next)); err != nil {
		return nil, err
	}
	if next.ResourceVersion != f.server.ResourceVersion {
		return nil, apierrors.NewConflict(schema.GroupResource{}, "", nil)
	}
	f.store(next.DeepCopyInto)
	f.notify()
	return f.server, nil
}

func (f *fakeAPI) Watch(ctx context.Context, report func(*agonesv1.GameServer, bool)) error {
	_, _ = f.Get(ctx) // counts the call
	for {
		f.mu.Lock()
		server, err, changed := f.server, f.readErr, f.changed
		f.mu.Unlock()
		if err != nil {
			return err
		}
		report(server, false)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

func runStore(t *testing.T, api *fakeAPI) *Store {
	s, err := Connect(t.Context(), api, time.Second, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	go s.Run(t.Context())
	synctest.Wait()
	return s
}

func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func allocate(server *agonesv1.GameServer) {
	server.Status.State = agonesv1.StateAllocated
	server.Annotations[agonesv1.LastAllocatedAnnotation] = time.Now().Format(time.RFC3339Nano)
}

func gaps(t *testing.T, calls []time.Time) (gaps []time.Duration) {
	require.Greater(t, len(calls), 2)
	for i := range calls[1:] {
		gaps = append(gaps, calls[i+1].Sub(calls[i]))
	}
	return gaps
}

func TestIdleSidecarsBackOffAndReturnSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sidecars = 500
		stores := map[*fakeAPI]*Store{}
		for range sidecars {
			api := newFakeAPI(agonesv1.StateReady)
			stores[api] = runStore(t, api)
		}
		for api := range stores {
			api.fail(errAway)
		}
		pass(10 * time.Minute)
		for api := range stores {
			reads, _ := api.calls()
			pauses := gaps(t, reads)
			require.LessOrEqual(t, slices.Max(pauses), 30*time.Second)
			require.GreaterOrEqual(t, slices.Min(pauses[5:]), 15*time.Second, "one call for each try, once the pauses have grown")
			api.fail(nil)
			api.update(allocate)
		}
		pass(30 * time.Second)
		bySecond := map[int64]int{}
		for api, s := range stores {
			require.Equal(t, agonesv1.StateAllocated, s.Stored().Status.State)
			reads, _ := api.calls()
			bySecond[reads[0].Unix()]++
			require.Less(t, bySecond[reads[0].Unix()], sidecars/7, "about one in 22 should return in a second")
		}
	})
}

func TestAWaitingWriteIsTriedEveryThreeSecondsAndItsSuccessResumesTheWatch(t *testing.T) {
	for name, failure := range map[string]error{"away": errAway, "overloaded": apierrors.NewTooManyRequests("", 20)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newFakeAPI(agonesv1.StateReady)
				s := runStore(t, api)
				api.fail(failure)
				pass(5 * time.Minute)
				asked := time.Now()
				s.Allocate()
				pass(5 * time.Minute)
				_, writes := api.calls()
				require.Equal(t, asked, writes[0], "a new write waits for no pause")
				require.LessOrEqual(t, slices.Max(gaps(t, writes)), 3*time.Second)

				// The API server returns as a long pause begins, with an allocation that the sidecar has not seen.
				api.fail(errAway)
				for reads, _ := api.calls(); len(reads) == 0; reads, _ = api.calls() {
					pass(100 * time.Millisecond)
				}
				api.update(allocate)
				api.fail(nil)
				pass(3 * time.Second)
				require.Equal(t, int64(12), api.live().Generation, "the confirmation is stored")
				api.update(func(server *agonesv1.GameServer) { server.Annotations["map"] = "dust" })
				require.Equal(t, "dust", s.Stored().Annotations["map"])
			})
		})
	}
}

func TestRetryAfterIsHonouredThoughWritesSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI(agonesv1.StateReady)
		s := runStore(t, api)
		began := time.Now()
		api.change(func() { api.readErr, api.reads = apierrors.NewTooManyRequests("", 7), nil })
		for i := range 60 {
			require.NoError(t, s.SetLabel("tick", strconv.Itoa(i)))
			pass(time.Second)
		}
		reads, _ := api.calls()
		require.GreaterOrEqual(t, slices.Min(gaps(t, append([]time.Time{began}, reads...))), 7*time.Second)
	})
}

func TestAGameThatMustConfirmHearsOfItsMatchWithinThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI(agonesv1.StateReady)
		api.server.Annotations["billet.dev/confirm-within"] = "10s"
		s := runStore(t, api)
		api.fail(errAway)
		pass(5 * time.Minute)
		reads, _ := api.calls()
		require.LessOrEqual(t, slices.Max(gaps(t, reads)), 3*time.Second)
		api.fail(nil)
		api.update(allocate)
		pass(3 * time.Second)
		require.Equal(t, agonesv1.StateAllocated, s.Stored().Status.State)

		api.fail(errAway)
		pass(5 * time.Minute)
		reads, _ = api.calls()
		require.Less(t, len(reads), 30, "once it has heard, it backs off like any other")
	})
}

func TestAStartingSidecarTriesEveryThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI(agonesv1.StateScheduled)
		api.fail(errAway)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		_, err := Connect(ctx, api, time.Second, slog.New(slog.DiscardHandler))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.LessOrEqual(t, slices.Max(gaps(t, api.reads)), 3*time.Second)
	})
}

func TestALateSidecarUndoesNoAllocation(t *testing.T) {
	for name, call := range map[string]func(*Store){
		"Ready":             (*Store).Ready,
		"Reserve":           func(s *Store) { s.Reserve(time.Second) },
		"reservation's end": func(*Store) {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newFakeAPI(agonesv1.StateReady)
				s := runStore(t, api)
				s.Reserve(5*time.Minute + time.Second)
				synctest.Wait()
				api.fail(errAway)
				pass(5 * time.Minute)
				api.update(allocate)
				api.fail(nil)
				call(s)
				pass(time.Minute)
				require.Equal(t, agonesv1.StateAllocated, api.live().Status.State)
				require.Equal(t, agonesv1.StateAllocated, s.Stored().Status.State)
			})
		})
	}
}
