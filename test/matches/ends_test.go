// Package matches tests how matches end, with real games and every part in a process of its own.
// Pages, selectors and cut links are tested in package federation.
package matches

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

const servers = 5

// world has callers enter at us, which has no servers. The games are in eu, which has two replicas.
type world struct {
	*sandbox.Federation
	eu     *sandbox.Region
	entry  billetv1.AllocatorClient
	stream billetv1.Allocator_WatchMatchesClient
	unread []*billetv1.MatchEvent
}

type match struct {
	*allocation.AllocationResponse
	key string
}

func (m match) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: m.GetGameServerName()}
}

// next returns the next event that is about a match, or SYNCED. A machine that is short of CPU may lose a cluster for a while.
func (w *world) next(t *testing.T) *billetv1.MatchEvent {
	t.Helper()
	for {
		for len(w.unread) == 0 {
			message, err := w.stream.Recv()
			require.NoError(t, err)
			w.unread = message.GetEvents()
		}
		event := w.unread[0]
		if w.unread = w.unread[1:]; event.GetMatch() != nil || event.GetType() == billetv1.MatchEvent_SYNCED {
			return event
		}
	}
}

func (w *world) expect(t *testing.T, kind billetv1.MatchEvent_Type, m match) *billetv1.MatchEvent {
	t.Helper()
	event := w.next(t)
	require.Equal(t, fmt.Sprint(kind, m.GetGameServerName()), fmt.Sprint(event.GetType(), event.GetMatch().GetServerName()), "%v", event)
	return event
}

func (w *world) begin(t *testing.T, confirmWithin time.Duration) match {
	t.Helper()
	request := &billetv1.AllocateRequest{
		Allocation: sandbox.Request(), Key: rand.Text(), Wait: durationpb.New(time.Minute), ConfirmWithin: durationpb.New(confirmWithin),
	}
	reply, err := w.entry.Allocate(t.Context(), request)
	require.NoError(t, err)
	m := match{reply.GetServer(), request.GetKey()}
	w.expect(t, billetv1.MatchEvent_STARTED, m)
	return m
}

// requireEnd checks that the next event is this end, and that Lookup says the same.
func (w *world) requireEnd(t *testing.T, m match, reason billetv1.MatchEnd_Reason) {
	t.Helper()
	began := time.Now()
	end := w.expect(t, billetv1.MatchEvent_ENDED, m).GetEnd()
	t.Logf("%v, after %s", end, time.Since(began))
	require.Equal(t, reason, end.GetReason())
	w.requireLookup(t, w.entry, m, reason)
}

func (w *world) requireLookup(t *testing.T, at billetv1.AllocatorClient, m match, reason billetv1.MatchEnd_Reason) {
	t.Helper()
	sandboxtest.Eventually(t, "Lookup tells of the end", func() error {
		_, err := at.Lookup(t.Context(), &billetv1.KeyRequest{Namespace: sandbox.Namespace, Key: m.key})
		ended := billetv1.FailureOf(err).GetEnded()
		if ended.GetServerName() != m.GetGameServerName() || ended.GetEnd().GetReason() != reason {
			return fmt.Errorf("it says %v: %w", ended, err)
		}
		return nil
	})
}

type way struct {
	name   string
	reason billetv1.MatchEnd_Reason
	end    func(context.Context, match) error
}

func (w *world) run(t *testing.T, ways ...way) {
	for _, way := range ways {
		require.True(t, t.Run(way.name, func(t *testing.T) {
			m := w.begin(t, 0)
			require.NoError(t, way.end(t.Context(), m))
			w.requireEnd(t, m, way.reason)
		}))
	}
}

func say(word string) func(context.Context, match) error {
	return func(_ context.Context, m match) error { return sandbox.Say(m.AllocationResponse, word) }
}

// podWays end a match without a word to its GameServer.
func (w *world) podWays() []way {
	return []way{
		{"a crash", billetv1.MatchEnd_CRASHED, say("CRASH")},
		{"an exit with 0", billetv1.MatchEnd_FINISHED, func(ctx context.Context, m match) error {
			return w.eu.Nodes.EndContainer(ctx, sandbox.Namespace, m.GetGameServerName(), "game", 0)
		}},
		{"an eviction", billetv1.MatchEnd_NODE_LOST, func(ctx context.Context, m match) error {
			return w.eu.Nodes.FailPod(ctx, sandbox.Namespace, m.GetGameServerName(), "Evicted")
		}},
		{"a Pod that is deleted at once", billetv1.MatchEnd_NODE_LOST, func(ctx context.Context, m match) error {
			return w.eu.Client.Delete(ctx, &corev1.Pod{ObjectMeta: m.meta()}, client.GracePeriodSeconds(0))
		}},
	}
}

// requireTakeBack plays a region that claims a server, and whose caller never hears of it.
func (w *world) requireTakeBack(t *testing.T) {
	config, err := sandbox.LoadTLS(w.Region("us").TLSDir)
	require.NoError(t, err)
	conn, err := grpc.NewClient("passthrough:///"+w.eu.Endpoint.Addr(), grpc.WithTransportCredentials(credentials.NewTLS(config)))
	require.NoError(t, err)
	defer conn.Close()
	peer, attempt := peerv1.NewPeerClient(conn), []byte(rand.Text()[:16])
	require.NoError(t, w.eu.AwaitReady(t.Context(), servers-1))
	reply, err := peer.Claim(t.Context(), &peerv1.ClaimRequest{Allocation: sandbox.Request(), Attempt: attempt, Sender: "us"})
	require.NoError(t, err)
	m := match{AllocationResponse: reply.GetServer()}
	require.NotNil(t, reply.GetServer(), "%v", reply)
	w.expect(t, billetv1.MatchEvent_STARTED, m)
	_, err = peer.TakeBack(t.Context(), &peerv1.TakeBackRequest{
		Namespace: sandbox.Namespace, Sender: "us", Items: []*peerv1.TakeBackRequest_Item{{Attempt: attempt}},
	})
	require.NoError(t, err)
	assert.Equal(t, billetv1.MatchEnd_TAKEN_BACK, w.expect(t, billetv1.MatchEvent_ENDED, m).GetEnd().GetReason())
}

func TestEnds(t *testing.T) {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Allocators: 2, Servers: servers},
		sandbox.RegionOptions{Name: "us", Priority: 1, NoController: true},
	)
	w := &world{Federation: federation, eu: federation.Region("eu")}
	w.entry = billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, federation.Region("us").Endpoint.Addr()))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var err error
	w.stream, err = w.entry.WatchMatches(ctx, &billetv1.WatchMatchesRequest{Namespace: sandbox.Namespace})
	require.NoError(t, err)
	require.Equal(t, billetv1.MatchEvent_SYNCED, w.next(t).GetType())

	// Every event is expected, so any end of this match fails the test.
	survivor := w.begin(t, 0)
	require.NoError(t, sandbox.Say(survivor.AllocationResponse, "ALLOCATE"))

	w.run(t, w.podWays()...)
	w.run(t,
		way{"Shutdown", billetv1.MatchEnd_FINISHED, say("EXIT")},
		way{"Ready", billetv1.MatchEnd_BACK_TO_READY, func(ctx context.Context, m match) error {
			return w.eu.Rematch(ctx, m.AllocationResponse)
		}},
		way{"Release", billetv1.MatchEnd_RELEASED, func(ctx context.Context, m match) error {
			_, err := w.entry.Release(ctx, &billetv1.KeyRequest{Namespace: sandbox.Namespace, Key: m.key})
			return err
		}},
		way{"a deleted GameServer", billetv1.MatchEnd_DELETED, func(ctx context.Context, m match) error {
			return w.eu.Client.Delete(ctx, &agonesv1.GameServer{ObjectMeta: m.meta()})
		}},
	)
	unconfirmed := w.begin(t, time.Second)
	w.requireEnd(t, unconfirmed, billetv1.MatchEnd_UNCONFIRMED)

	w.requireTakeBack(t)

	t.Log("a replica that starts asks the other how a match ended")
	for i, replica := range w.eu.Allocators {
		require.NoError(t, replica.Stop())
		require.NoError(t, w.Heal(ctx))
		if i == 0 {
			restarted := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, replica.Addr))
			w.requireLookup(t, restarted, unconfirmed, billetv1.MatchEnd_UNCONFIRMED)
		}
	}

	t.Log("with no controller, the allocators read the Pods")
	require.NoError(t, w.eu.AwaitReady(ctx, servers-1))
	w.eu.Controller.Kill()
	unlabel := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, agonesv1.RoleLabel))
	require.NoError(t, w.eu.Client.Patch(ctx, &corev1.Pod{ObjectMeta: survivor.meta()}, unlabel))
	w.run(t, w.podWays()...)

	t.Log("a Node that is not ready ends nothing, and one that is gone does")
	require.NoError(t, w.eu.Nodes.SetReady(ctx, survivor.GetNodeName(), false))
	sandboxtest.Eventually(t, "only the survivor is listed", func() error {
		page, err := w.entry.ListMatches(ctx, &billetv1.ListMatchesRequest{Namespace: sandbox.Namespace})
		if err == nil && (len(page.GetMatches()) != 1 || page.GetMatches()[0].GetServerName() != survivor.GetGameServerName()) {
			return fmt.Errorf("the page is %v", page)
		}
		return err
	})
	relabel := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, agonesv1.RoleLabel, agonesv1.RoleGameServer)
	require.NoError(t, w.eu.Client.Patch(ctx, &corev1.Pod{ObjectMeta: survivor.meta()}, client.RawPatch(types.MergePatchType, relabel)))

	t.Log("a region whose API server hangs is unreachable")
	w.eu.APIServer.Freeze()
	sandboxtest.Eventually(t, "eu is unreachable", func() error {
		page, err := w.entry.ListMatches(ctx, &billetv1.ListMatchesRequest{Namespace: sandbox.Namespace, Cluster: "eu"})
		if err == nil && len(page.GetUnreachable()) == 0 {
			return fmt.Errorf("the page is %v", page)
		}
		return err
	})
	w.eu.APIServer.Thaw()
	mark := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"still":"running"}}}`))
	require.NoError(t, w.eu.Client.Patch(ctx, &agonesv1.GameServer{ObjectMeta: survivor.meta()}, mark))
	assert.Equal(t, "running", w.expect(t, billetv1.MatchEvent_CHANGED, survivor).GetMatch().GetLabels()["still"])
	require.NoError(t, w.eu.Nodes.DeleteNode(ctx, survivor.GetNodeName()))
	w.requireEnd(t, survivor, billetv1.MatchEnd_NODE_LOST)
}
