package federation

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestDeniedWritesInOneNamespaceLeaveAnothersMatchesLocal(t *testing.T) {
	w := newWorld(t)
	eu, far := w.region("eu", 10), w.region("far", 10)
	troubled := sandboxtest.Namespace(t, w.cluster)
	require.NoError(t, w.cluster.Seed(t.Context(), troubled, 3, func(i int, server *agonesv1.GameServer) {
		server.Name = fmt.Sprint("server-", i)
		if i == 0 {
			server.Annotations["earlier"] = strings.Repeat("x", 256<<10-100)
		}
		server.Annotations["reused"] = strings.Repeat("x", min(i, 1)*200<<10)
	}))
	eu.stop()
	eu.replica = eu.start(eu.addr, func(o *Options) { o.Namespaces = append(o.Namespaces, troubled) })
	eu.use(eu, 1)
	eu.use(far, 2)
	eu.policy("troubled", troubled, eu.addr, 1, func(p *gsap) { p.Namespace, p.Spec.ConnectionInfo.ClusterName = troubled, "eu" })
	w.eventually("the policy is loaded", func() bool { return len(eu.federation.directory.Table(troubled).Routes) == 1 })
	inTroubled := func(size int) func(*billetv1.AllocateRequest) {
		return func(r *billetv1.AllocateRequest) {
			r.Allocation.Namespace = troubled
			r.Allocation.Metadata = &allocation.MetaPatch{Annotations: map[string]string{"match": strings.Repeat("x", size)}}
		}
	}
	failsAlone := func(size int, cause string) {
		for range 4 {
			_, err := eu.allocate(inTroubled(size))
			require.ErrorContains(t, err, cause)
		}
		assert.Equal(t, []string{"eu allocated"}, story(eu.mustAllocate().GetAttempts()))
	}

	failsAlone(100<<10, "metadata.annotations")

	eu.onWrite(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(request.URL.Path, troubled) {
			request = request.Clone(request.Context())
			request.Header.Set("Impersonate-User", "nobody")
		}
		return next.RoundTrip(request)
	})
	failsAlone(1, "lacks a permission")

	eu.writes.Store(nil)
	for _, want := range []string{"server-1", "server-2"} {
		assert.Equal(t, want, eu.mustAllocate(inTroubled(1)).GetServer().GetGameServerName())
	}
}
