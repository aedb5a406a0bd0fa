package federation

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/access"
)

// matchWatch is a caller's watch, through a region's gateway.
type matchWatch struct {
	*testing.T
	stream billetv1.Allocator_WatchMatchesClient
	close  func()
	unread []*billetv1.MatchEvent
}

func (r *region) dialGateway(addr string) billetv1.AllocatorClient {
	material := r.identity.Current()
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*material.Certificate}, RootCAs: material.Pool(),
	})))
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	return billetv1.NewAllocatorClient(conn)
}

func (r *region) watchMatches(selectors ...*allocation.GameServerSelector) *matchWatch {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	r.Cleanup(cancel)
	request := &billetv1.WatchMatchesRequest{Namespace: r.namespace, Selectors: selectors}
	stream, err := r.dialGateway(r.addr).WatchMatches(ctx, request)
	require.NoError(r, err)
	return &matchWatch{T: r.T, stream: stream, close: cancel}
}

func (w *matchWatch) next() *billetv1.MatchEvent {
	w.Helper()
	for len(w.unread) == 0 {
		message, err := w.stream.Recv()
		require.NoError(w, err)
		w.unread = message.GetEvents()
	}
	event := w.unread[0]
	w.unread = w.unread[1:]
	return event
}

func lineOf(e *billetv1.MatchEvent) string {
	line := fmt.Sprint(e.GetType(), " ", e.GetCluster(), " ", e.GetMatch().GetServerName())
	if e.GetEnd() != nil {
		line += " " + e.GetEnd().GetReason().String()
	}
	return strings.TrimSpace(line)
}

// expect reads the next events, which must be exactly these, and returns the last.
func (w *matchWatch) expect(lines ...string) (last *billetv1.MatchEvent) {
	w.Helper()
	for _, line := range lines {
		last = w.next()
		require.Equal(w, line, lineOf(last), "%v", last)
	}
	return last
}

// expectDespiteLoss is expect, for a moment at which a machine that is short of CPU may lose a cluster and find it again.
func (w *matchWatch) expectDespiteLoss(lines ...string) {
	w.Helper()
	for lost := false; len(lines) > 0 || lost; {
		switch event := w.next(); event.GetType() {
		case billetv1.MatchEvent_CLUSTER_LOST, billetv1.MatchEvent_CLUSTER_FOUND:
			lost = event.GetType() == billetv1.MatchEvent_CLUSTER_LOST
		default:
			require.NotEmpty(w, lines, "%v", event)
			require.Equal(w, lines[0], lineOf(event), "%v", event)
			lines = lines[1:]
		}
	}
}

// named seeds servers that each have their name as the label "id" too.
func (r *region) named(names ...string) {
	r.seed(len(names), func(i int, server *agonesv1.GameServer) {
		server.Name, server.Labels["id"] = names[i], names[i]
		server.Status.Lists = map[string]agonesv1.List{"players": {Capacity: 4, Values: []string{}}}
	})
}

// play starts a match on a named server.
func (r *region) play(name, matchKey string) {
	r.Helper()
	r.eventually("the server can be allocated", func() bool {
		_, err := r.allocate(hereOnly, key(matchKey), func(request *billetv1.AllocateRequest) {
			request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{"id": name}}}
		})
		return err == nil
	})
}

func (r *region) patchServer(name, patch string) {
	server := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name}}
	require.NoError(r, r.cluster.Client.Patch(r.Context(), server, client.RawPatch(types.MergePatchType, []byte(patch))))
}

const (
	asShutdown = `{"status":{"state":"Shutdown"}}`
	asCrashed  = `{"status":{"state":"Unhealthy","reason":"GameExited","message":"container game exited with code 1"}}`
	asReady    = `{"metadata":{"annotations":{"billet.dev/claim":null}},"status":{"state":"Ready"}}`
)

func (r *region) list(request *billetv1.ListMatchesRequest) (names []string, page *billetv1.ListMatchesResponse) {
	r.Helper()
	request.Namespace = r.namespace
	page, err := r.api().ListMatches(r.Context(), request)
	require.NoError(r, err)
	for _, match := range page.GetMatches() {
		names = append(names, match.GetCluster()+"/"+match.GetServerName())
	}
	return names, page
}

func TestListPagesThroughEveryClusterAndNamesTheSilent(t *testing.T) {
	w := newWorld(t)
	us, eu := w.region("us", 0), w.region("eu", 0)
	for _, r := range []*region{us, eu} {
		r.named("a", "b", "c", "idle")
		for _, name := range []string{"a", "b", "c"} {
			r.play(name, "")
		}
	}
	names, _ := us.list(&billetv1.ListMatchesRequest{})
	assert.Equal(t, []string{"us/a", "us/b", "us/c"}, names, "with no policies")

	us.use(us, 1)
	path := us.use(eu, 2)
	us.policy("eu-again", eu.namespace, path.Addr(), 3, func(p *gsap) { p.Spec.ConnectionInfo.ClusterName, p.Spec.Weight = "eu", 0 })
	us.editPolicy("eu", func(p *gsap) { p.Spec.Weight = 0 })
	us.awaitReason("eu", "Drained")
	first, page := us.list(&billetv1.ListMatchesRequest{PageSize: 3})
	assert.Equal(t, []string{"eu/a", "us/a", "eu/b"}, first)
	eu.patchServer("a", asShutdown) // which must not shift the next page
	token := page.GetNextPageToken()
	second, page := us.list(&billetv1.ListMatchesRequest{PageSize: 3, PageToken: token})
	assert.Equal(t, []string{"us/b", "eu/c", "us/c"}, second)
	assert.Empty(t, page.GetNextPageToken())
	assert.NotContains(t, page.String(), "127.0.0.1")
	assert.NotContains(t, page.String(), "billet.dev")

	for _, bad := range []*billetv1.ListMatchesRequest{{PageToken: token, Cluster: "eu"}, {PageToken: "x" + token}} {
		bad.Namespace = us.namespace
		_, err := us.api().ListMatches(t.Context(), bad)
		w.failure(err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST)
	}
	_, err := us.api().ListMatches(t.Context(), &billetv1.ListMatchesRequest{Namespace: us.namespace, Cluster: "mars"})
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_POLICY)

	eu.patchServer("c", `{"status":{"lists":{"players":{"values":["ann"]}}}}`)
	ann := []*allocation.GameServerSelector{{Lists: map[string]*allocation.ListSelector{"players": {ContainsValue: "ann"}}}}
	w.eventually("the player is found", func() bool {
		names, _ := us.list(&billetv1.ListMatchesRequest{Selectors: ann})
		return slices.Equal(names, []string{"eu/c"})
	})

	confined := access.WithTargets(t.Context(), access.Targets{us.namespace})
	page, err = us.api().ListMatches(confined, &billetv1.ListMatchesRequest{Namespace: us.namespace})
	require.NoError(t, err)
	assert.Len(t, page.GetMatches(), 3)
	assert.Contains(t, page.GetWarnings()[0], "targetNamespaces")
	_, err = us.api().ListMatches(confined, &billetv1.ListMatchesRequest{Namespace: us.namespace, Cluster: "eu"})
	w.failure(err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED)

	us.useAgones("old", 4, nil)
	path.Cut()
	names, page = us.list(&billetv1.ListMatchesRequest{})
	assert.Equal(t, []string{"us/a", "us/b", "us/c"}, names)
	assert.Equal(t, []string{"eu", "old"}, page.GetUnreachable())
	assert.Contains(t, page.GetWarnings()[1], "only the Agones service")
}

func TestWatchFollowsSelectorsAndPolicies(t *testing.T) {
	w := newWorld(t)
	us, eu := w.region("us", 0), w.region("eu", 0)
	us.named("a", "b")
	eu.named("x", "y")
	us.play("a", "")
	eu.play("x", "")
	us.use(us, 1)
	all := us.watchMatches()
	all.expect("PRESENT us a", "SYNCED")
	open := us.watchMatches(&allocation.GameServerSelector{MatchLabels: map[string]string{"open": "yes"}})
	open.expect("SYNCED")

	us.play("b", "")
	all.expect("STARTED us b")
	us.patchServer("b", `{"metadata":{"annotations":{"note":"shown to nobody"}}}`)
	us.patchServer("b", `{"metadata":{"labels":{"open":"yes"}}}`)
	assert.Equal(t, "yes", all.expect("CHANGED us b").GetMatch().GetLabels()["open"])
	open.expect("PRESENT us b")
	us.patchServer("b", `{"metadata":{"labels":{"open":"no"}}}`)
	all.expect("CHANGED us b")
	open.expect("DESELECTED us b")

	path := us.use(eu, 2)
	all.expectDespiteLoss("PRESENT eu x")
	require.NoError(t, w.cluster.Client.Delete(t.Context(), us.stored("eu")))
	assert.Contains(t, all.expect("CLUSTER_LOST eu").GetMessage(), "no policy")
	eu.patchServer("x", asShutdown)
	us.policy("eu", eu.namespace, path.Addr(), 2)
	all.expect("ENDED eu x FINISHED", "CLUSTER_FOUND eu")

	assert.Equal(t, 2, us.federation.matches.Streams(), "watchers share streams")
	all.close()
	open.close()
	w.eventually("nothing is followed", func() bool { return us.federation.matches.Streams() == 0 })
}

func TestWatchMakesUpForALostRegion(t *testing.T) {
	w := newWorld(t)
	us, eu := w.region("us", 0), w.region("eu", 0)
	eu.named("crashes", "lasts", "brief", "reused", "earlier")
	for _, name := range []string{"crashes", "lasts", "reused", "earlier"} {
		eu.play(name, "")
	}
	path := us.use(eu, 1)
	watch := us.watchMatches()
	before := watch.expect("PRESENT eu crashes", "PRESENT eu earlier", "PRESENT eu lasts", "PRESENT eu reused")
	watch.expect("SYNCED")
	eu.patchServer("earlier", asShutdown)
	watch.expect("ENDED eu earlier FINISHED")

	path.Cut()
	watch.expect("CLUSTER_LOST eu")
	late := us.watchMatches()
	late.expect("CLUSTER_LOST eu", "SYNCED")
	eu.patchServer("crashes", asCrashed)
	eu.patchServer("reused", asReady)
	eu.play("reused", "")
	eu.play("brief", "")
	eu.patchServer("brief", asShutdown)
	require.NoError(t, path.Heal())
	after := watch.expect("ENDED eu crashes CRASHED", "ENDED eu reused BACK_TO_READY", "STARTED eu brief", "ENDED eu brief FINISHED",
		"STARTED eu reused")
	assert.True(t, after.GetMatch().GetStartedAt().AsTime().After(before.GetMatch().GetStartedAt().AsTime()))
	watch.expect("CLUSTER_FOUND eu")
	late.expect("PRESENT eu lasts", "PRESENT eu reused", "CLUSTER_FOUND eu")

	// A restart forgets how matches ended, but not which of them did.
	eu.stop()
	watch.expect("CLUSTER_LOST eu")
	eu.patchServer("reused", asReady)
	const asAgonesAllocates = `{"metadata":{"annotations":{"agones.dev/last-allocated":"2100-01-01T00:00:00Z"}},
		"status":{"state":"Allocated"}}`
	eu.patchServer("reused", asAgonesAllocates)
	eu.patchServer("lasts", asAgonesAllocates) // a join
	eu.restart()
	watch.expect("ENDED eu reused BACK_TO_READY", "STARTED eu reused", "CLUSTER_FOUND eu")

	us.stop()
	_, err := watch.stream.Recv()
	for err == nil {
		_, err = watch.stream.Recv()
	}
	w.failure(err, codes.Unavailable, billetv1.Failure_NOT_READY)
}

func TestWatchOutlastsAgeingConnections(t *testing.T) {
	w := newWorld(t)
	age := func(r *region) { r.gateway.MaxConnectionAge = 300 * time.Millisecond }
	us, eu := w.region("us", 0, age), w.region("eu", 0, age)
	eu.named("a")
	us.use(eu, 1)
	watch := us.watchMatches()
	watch.expectDespiteLoss("SYNCED")
	for began := time.Now(); time.Since(began) < 4*eu.gateway.MaxConnectionAge; {
		eu.play("a", "")
		eu.patchServer("a", asReady)
		watch.expectDespiteLoss("STARTED eu a", "ENDED eu a BACK_TO_READY")
	}
}

func TestLookupSaysHowAMatchEnded(t *testing.T) {
	w := newWorld(t)
	us, eu := w.region("us", 0), w.region("eu", 1)
	us.use(eu, 1)
	name := us.mustAllocate(key("match")).GetServer().GetGameServerName()
	eu.patchServer(name, asCrashed)
	for _, use := range []func(context.Context, *billetv1.KeyRequest) (*billetv1.KeyResponse, error){
		us.api().Lookup, us.api().Confirm, us.api().Release,
	} {
		_, err := use(t.Context(), &billetv1.KeyRequest{Namespace: us.namespace, Key: "match"})
		ended := w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND).GetEnded()
		assert.Equal(t, "eu/"+name, ended.GetCluster()+"/"+ended.GetServerName())
		assert.Equal(t, billetv1.MatchEnd_CRASHED, ended.GetEnd().GetReason())
		assert.ErrorContains(t, err, "crashed at "+ended.GetEnd().GetEndedAt().AsTime().Format(time.RFC3339))
		assert.ErrorContains(t, err, "exited with code 1")
	}
	unknown := func(ctx context.Context, request *billetv1.KeyRequest) {
		t.Helper()
		request.Namespace = us.namespace
		_, err := us.api().Lookup(ctx, request)
		assert.Nil(t, w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND).GetEnded())
		assert.ErrorContains(t, err, "never used")
	}
	unknown(t.Context(), &billetv1.KeyRequest{Key: "another"})
	unknown(t.Context(), &billetv1.KeyRequest{Key: "match", ServerName: "another"})
	confined := access.WithTargets(t.Context(), access.Targets{us.namespace})
	w.eventually("us hears that the key is free", func() bool {
		_, err := us.api().Lookup(confined, &billetv1.KeyRequest{Namespace: us.namespace, Key: "match"})
		return billetv1.FailureOf(err).GetReason() != billetv1.Failure_NOT_ALLOWED
	})
	unknown(confined, &billetv1.KeyRequest{Key: "match"})
}
