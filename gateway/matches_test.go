package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
)

func lastingWatches(g *testGateway) {
	g.back.onWatch = func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
}

// watchMatches opens a watch over the gateway's transport, and returns what reads its next message.
func (c caller) watchMatches(ctx context.Context) (next func() error) {
	if !c.way.rest {
		stream, err := c.billet().WatchMatches(ctx, &billetv1.WatchMatchesRequest{Namespace: "Games"})
		require.NoError(c.t, err)
		return func() error { return errorOf(stream.Recv()) }
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/v1/watch", strings.NewReader(`{"namespace":"Games"}`))
	require.NoError(c.t, err)
	response, err := c.http.Do(request)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	lines := bufio.NewReader(response.Body)
	return func() error {
		text, err := lines.ReadString('\n')
		require.NoError(c.t, err)
		if response.StatusCode != http.StatusOK {
			return restReply{body: text}.err()
		}
		var line struct{ Result, Error json.RawMessage }
		require.NoError(c.t, json.Unmarshal([]byte(text), &line))
		if line.Result == nil {
			return restReply{body: string(line.Error)}.err()
		}
		return nil
	}
}

func TestAWatchEndsWithItsRuleOrItsGateway(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		rules := func(second string) string {
			return `rules: [{identities: [lobby], namespaces: [games], verbs: [watch]}, {identities: [site], namespaces: [games], ` + second + `}]`
		}
		g := open(t, way, lastingWatches, withRules(rules("verbs: [watch]")))
		site := g.as(issue(t, g.ca, "site", certs.Matchmaker))
		lobbyNext, siteNext := g.matchmaker().watchMatches(t.Context()), site.watchMatches(t.Context())
		require.NoError(t, lobbyNext())
		require.NoError(t, siteNext())

		g.writeRules(rules("verbs: [watch], targetNamespaces: []"))
		requireFailure(t, siteNext(), codes.Unavailable, billetv1.Failure_NOT_READY, "targetNamespaces")
		siteNext = site.watchMatches(t.Context())
		require.NoError(t, siteNext())
		g.writeRules(rules("verbs: [list]"))
		requireFailure(t, siteNext(), codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, "the verb watch")
		requireFailure(t, site.watchMatches(t.Context())(), codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, "the verb watch")
		require.NoError(t, site.post("/v1/matches", `{"namespace":"games"}`).err())
		requireFailure(t, g.matchmaker().post("/v1/matches", `{"namespace":"games"}`).err(),
			codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, "the verb list")

		g.stop()
		requireFailure(t, lobbyNext(), codes.Unavailable, billetv1.Failure_NOT_READY, "stopping")
	})
}

func TestACallersWatchesAreLimited(t *testing.T) {
	each(t, []transport{ownGRPC, http2}, func(t *testing.T, way transport) {
		g := open(t, way, lastingWatches)
		c := g.matchmaker()
		ctx, closeAll := context.WithCancel(t.Context())
		defer closeAll()
		for range 256 {
			require.NoError(t, c.watchMatches(ctx)())
		}
		requireFailure(t, c.watchMatches(ctx)(), codes.Unavailable, billetv1.Failure_OVERLOADED, "256 watches")
		assert.NoError(t, c.try())
		assert.NoError(t, g.region().watchMatches(ctx)())
		closeAll()
		eventually(t, "there is room again", func() bool { return c.watchMatches(t.Context())() == nil })
	})
}

func TestMatchRequestsAreChecked(t *testing.T) {
	t.Parallel()
	g := open(t, ownGRPC)
	c := g.matchmaker()
	long := fmt.Sprintf(`{"lists":{"players":{"containsValue":%q}}},`, strings.Repeat("x", 4000))
	for members, want := range map[string]string{
		`"pageSize":1001`: "pageSize: is 1001; the limit is 1000",
		`"pageToken":"` + strings.Repeat("x", 4097) + `"`: "pageToken: is 4097 bytes",
		`"cluster":" "`: "cluster: is blank",
		`"selectors":[{"matchLabels":{"billet.dev/x":"y"}}]`: "selectors[0]: selects on the label",
		`"selectors":[` + strings.Repeat(long, 17) + `{}]`:   "the limit is 65536",
	} {
		err := c.post("/v1/matches", `{"namespace":"games",`+members+`}`).err()
		requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, want)
	}
	requireFailure(t, c.post("/v1/watch", `{}`).err(), codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "namespace: is required")

	stream, err := c.peer().StreamMatches(t.Context(), &peerv1.StreamMatchesRequest{Namespace: "games"})
	require.NoError(t, err)
	for _, err := range []error{
		errorOf(stream.Recv()), errorOf(c.peer().PageMatches(t.Context(), &peerv1.PageMatchesRequest{Namespace: "games"})),
		errorOf(c.peer().FindEnd(t.Context(), &peerv1.FindEndRequest{Namespace: "games", Key: someID})),
	} {
		requireFailure(t, err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, "only regions")
	}
	assert.Zero(t, g.back.calls.Load())
}
