package gateway_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
)

var someID = bytes.Repeat([]byte{7}, 16)

func withRules(rules string) func(*testGateway) {
	return func(g *testGateway) {
		g.options.AccessRules = filepath.Join(g.t.TempDir(), "rules.yaml")
		g.writeRules(rules)
	}
}

func (g *testGateway) writeRules(rules string) {
	require.NoError(g.t, os.WriteFile(g.options.AccessRules, []byte(rules), 0o600))
}

func errorOf[T any](_ T, err error) error { return err }

// everyCall makes each call that a verb covers, by every API that has it.
func everyCall(c caller, verb, namespace string) []error {
	ctx := c.t.Context()
	spec := &allocation.AllocationRequest{Namespace: namespace}
	wrapped, keyed := &billetv1.AllocateRequest{Allocation: spec}, &billetv1.KeyRequest{Namespace: namespace, Key: "k"}
	specJSON := `{"namespace":"` + namespace + `"}`
	rest := func(body string) error { return c.post("/v1/"+verb, body, "Idempotency-Key", "k").err() }
	switch verb {
	case "allocate":
		return []error{
			errorOf(c.billet().Allocate(ctx, wrapped)), rest(`{"allocation":` + specJSON + `}`),
			errorOf(allocation.NewAllocationServiceClient(c.conn).Allocate(ctx, spec)), c.post("/gameserverallocation", specJSON).err(),
		}
	case "explain":
		return []error{errorOf(c.billet().Explain(ctx, wrapped)), rest(`{"allocation":` + specJSON + `}`)}
	case "lookup":
		return []error{errorOf(c.billet().Lookup(ctx, keyed)), rest(specJSON)}
	case "confirm":
		return []error{errorOf(c.billet().Confirm(ctx, keyed)), rest(specJSON)}
	case "release":
		return []error{errorOf(c.billet().Release(ctx, keyed)), rest(specJSON)}
	case "status":
		reply, err := c.send(ctx, http.MethodGet, "/v1/status?namespace="+namespace, "")
		require.NoError(c.t, err)
		return []error{errorOf(c.billet().Status(ctx, &billetv1.StatusRequest{Namespace: namespace})), reply.err()}
	}
	return []error{
		errorOf(c.peer().Claim(ctx, &peerv1.ClaimRequest{Allocation: spec, Attempt: someID})),
		errorOf(c.peer().Check(ctx, &peerv1.CheckRequest{Namespace: namespace})),
		errorOf(c.peer().UseKey(ctx, &peerv1.UseKeyRequest{Namespace: namespace, Key: someID})),
		errorOf(c.peer().TakeBack(ctx, &peerv1.TakeBackRequest{Namespace: namespace})),
		errorOf(watch(ctx, c, namespace)),
	}
}

func requireAllowed(t *testing.T, c caller, verb, namespace string) {
	t.Helper()
	for i, err := range everyCall(c, verb, namespace) {
		require.NoError(t, err, "%s in %s, call %d", verb, namespace, i)
	}
}

func requireRefused(t *testing.T, c caller, verb, namespace, why string) {
	t.Helper()
	before := c.back.calls.Load()
	for _, err := range everyCall(c, verb, namespace) {
		requireFailure(t, err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, why)
	}
	require.Equal(t, before, c.back.calls.Load(), "a refused call reached the back end")
}

var verbs = []string{"allocate", "lookup", "confirm", "release", "explain", "status", "peer"}

func TestWithoutRulesOnlyThePeerServiceIsGuarded(t *testing.T) {
	each(t, grpcTransports, func(t *testing.T, way transport) {
		g := open(t, way)
		region, matchmaker := g.region(), g.matchmaker()
		for _, verb := range verbs {
			requireAllowed(t, region, verb, "games")
			if verb != "peer" {
				requireAllowed(t, matchmaker, verb, "games")
			}
		}
		requireRefused(t, matchmaker, "peer", "games", "is a matchmaker")
	})
}

func TestEachVerbAllowsItselfAloneInItsNamespaceAlone(t *testing.T) {
	t.Parallel()
	rules := "rules:\n- {identities: [lobby], namespaces: ['*'], verbs: ['*']}\n"
	for _, verb := range verbs {
		rules += "- {identities: [may-" + verb + "], namespaces: [games], verbs: [" + verb + "]}\n"
	}
	g := open(t, sharedGRPC, withRules(rules))
	stranger := g.region()
	for _, held := range verbs {
		c := g.as(issue(t, g.ca, "may-"+held, certs.Region))
		for _, verb := range verbs {
			if verb != held {
				requireRefused(t, c, verb, "games", "the verb "+verb)
			}
		}
		requireAllowed(t, c, held, "games")
		requireAllowed(t, c, held, "GAMES")
		requireRefused(t, c, held, "other", `in namespace "other"`)
		requireRefused(t, stranger, held, "games", `no access rule gives "us"`)
	}
	requireRefused(t, g.matchmaker(), "peer", "games", "is a matchmaker")
}

func TestRateLimitNeverLooksLikeNoServer(t *testing.T) {
	t.Parallel()
	g := open(t, sharedGRPC, withRules("rules: [{identities: '*', namespaces: '*', verbs: '*', rate: 0.0001, burst: 2}]"))
	c := g.region()
	require.NoError(t, c.try())
	require.NoError(t, c.try())
	requireFailure(t, c.try(), codes.Unavailable, billetv1.Failure_RATE_LIMITED, "slow down")
	reply := c.post("/gameserverallocation", `{"namespace":"games"}`)
	assert.Equal(t, http.StatusServiceUnavailable, reply.code)
	seconds, err := strconv.Atoi(reply.header.Get("Retry-After"))
	require.NoError(t, err)
	assert.InDelta(t, 10_000, seconds, 300, "the time until this rate allows another call")

	claim, err := c.peer().Claim(t.Context(), &peerv1.ClaimRequest{Allocation: anyServer(), Attempt: someID})
	require.NoError(t, err)
	assert.Equal(t, billetv1.Outcome_NOT_DONE, claim.GetOutcome(), "the sender must know that nothing was claimed")
	assert.Positive(t, claim.GetRetryAfter().AsDuration())
	assert.EqualValues(t, 2, g.back.calls.Load())

	require.NoError(t, errorOf(c.peer().TakeBack(t.Context(), &peerv1.TakeBackRequest{Namespace: "games"})))
	require.NoError(t, g.matchmaker().try(), "each identity has its own allowance")
}

func TestRulesReloadAndABrokenFileKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	g := open(t, sharedGRPC, withRules("rules: [{identities: us, namespaces: games, verbs: [peer]}]"))
	lobby := g.matchmaker()
	stream, err := watch(t.Context(), g.region(), "games")
	require.NoError(t, err)
	require.Error(t, lobby.try())

	g.writeRules("rules: [{identities: lobby, namespaces: games, verbs: [allocate]}]")
	eventually(t, "the new rule applies", func() bool { return lobby.try() == nil })
	requireFailure(t, ping(stream), codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, "the verb peer")

	g.writeRules("rules: [{identities: lobby, namespaces: games, verbs: [alocate]}]")
	eventually(t, "the mistake is logged", func() bool { return strings.Contains(g.logs.String(), "did you mean") })
	require.NoError(t, lobby.try())

	_, err = gateway.New(g.back, g.back, g.options)
	require.ErrorContains(t, err, `line 1: unknown verb "alocate"`, "at start there is no last good file")
}

func TestSenderIsBoundToTheCertificate(t *testing.T) {
	t.Parallel()
	g := open(t, nativeGRPC)
	for _, c := range []caller{g.region(), g.region()} { // two certificates of one name
		require.NoError(t, errorOf(c.peer().Claim(t.Context(), &peerv1.ClaimRequest{Allocation: anyServer(), Attempt: someID, Sender: "eu/eu"})))
		assert.Equal(t, "us/eu/eu", g.back.lastRequest().(*peerv1.ClaimRequest).GetSender())
		require.NoError(t, errorOf(c.peer().TakeBack(t.Context(), &peerv1.TakeBackRequest{Namespace: "games", Sender: "eu/eu"})))
		assert.Equal(t, "us/eu/eu", g.back.lastRequest().(*peerv1.TakeBackRequest).GetSender())
	}
}

func TestWatchCannotChangeItsNamespace(t *testing.T) {
	t.Parallel()
	c := open(t, sharedGRPC, withRules("rules: [{identities: us, namespaces: games, verbs: peer}]")).region()
	stream, err := watch(t.Context(), c, "")
	require.NoError(t, err, "heartbeats need no namespace")
	require.NoError(t, stream.Send(&peerv1.Ping{Namespace: "other", Sequence: 2}))
	update, err := stream.Recv()
	require.NoError(t, err)
	requireProto(t, &peerv1.Update{Sequence: 2}, update)
}

func TestPeerRequestsAreValidatedToo(t *testing.T) {
	t.Parallel()
	c := open(t, ownGRPC).region()
	for _, err := range everyCall(c, "peer", "not_a_namespace") {
		requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "cannot be a namespace")
	}
	assert.Zero(t, c.back.calls.Load())
}
