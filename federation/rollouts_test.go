package federation

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

func (r *region) rollout() *rolloutv1.FleetRollout {
	return &rolloutv1.FleetRollout{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: "patch"}}
}

func (r *region) createRollout(waves ...rolloutv1.Wave) {
	rollout := r.rollout()
	rollout.Spec = rolloutv1.FleetRolloutSpec{FleetName: "game", Waves: waves}
	require.NoError(r, r.cluster.Client.Create(r.Context(), rollout))
}

func (r *region) patchRollout(status string) {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`))
	require.NoError(r, r.cluster.Client.Status().Patch(r.Context(), r.rollout(), patch))
}

// awaitFacts waits until status.federation has these lines, each a cluster with its phase or silence and its passed matches.
func (r *region) awaitFacts(want ...string) (federation *rolloutv1.Federation) {
	r.Helper()
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		rollout := r.rollout()
		require.NoError(t, r.cluster.Client.Get(r.Context(), client.ObjectKeyFromObject(rollout), rollout))
		federation = rollout.Status.Federation
		require.NotNil(t, federation)
		got := []string{federation.Cluster}
		for _, c := range federation.Clusters {
			got = append(got, fmt.Sprintf("%s %s%s %d", c.Name, c.Silence, c.Phase, c.Passed))
		}
		assert.Equal(t, want, got)
	}, time.Minute, 20*time.Millisecond)
	return federation
}

func TestARolloutHearsOfEveryCluster(t *testing.T) {
	w := newWorld(t)
	us, eu, bare := w.region("us", 0), w.region("eu", 0), w.region("bare", 0)
	path := us.use(eu, 1)
	us.editPolicy("eu", func(policy *gsap) { policy.Spec.Weight = 0 })
	us.use(bare, 1)
	us.useAgones("stock", 1, nil)
	us.policy("typo", eu.namespace, eu.addr, 1)
	eu.createRollout()
	eu.patchRollout(`{"phase":"Canary","release":"v2","passed":3,"message":"` + strings.Repeat("x", 5000) + `"}`)
	us.createRollout(rolloutv1.Wave{"eu", "ghost"}, rolloutv1.Wave{"us"})
	await := func(eu string) []rolloutv1.Cluster {
		return us.awaitFacts("us", "bare NoRollout 0", eu, "ghost NoPolicy 0", "stock StockAgones 0", "typo Unreachable 0").Clusters
	}

	clusters := await("eu Canary 3")
	assert.Equal(t, "v2", clusters[1].Release)
	assert.Len(t, clusters[1].Message, 1000)
	assert.Contains(t, clusters[4].Message, `calls itself "eu"`)

	eu.patchRollout(`{"passed":4}`)
	await("eu Canary 4")
	path.Cut()
	assert.Contains(t, await("eu Unreachable 0")[1].Message, "policy eu cannot reach "+path.Addr())
	require.NoError(t, path.Heal())
	await("eu Canary 4")

	us.patchRollout(`{"federation":null}`)
	await("eu Canary 4")
	require.NoError(t, w.cluster.Client.Delete(t.Context(), us.rollout()))
	us.createRollout(rolloutv1.Wave{"ghost"})
	await("eu Canary 4")

	us.policy("eu-again", bare.namespace, eu.addr, 1, func(policy *gsap) { policy.Spec.ConnectionInfo.ClusterName = "eu" })
	assert.Contains(t, await("eu NoRollout 0")[1].Message, "policy eu-again")
}

func TestAnEntryPointShowsTheReleasesOfItsPeers(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 0), w.region("us", 0)
	entry.use(eu, 1)
	entry.use(us, 1)
	us.createRollout(rolloutv1.Wave{"us"}, rolloutv1.Wave{"eu"})
	us.patchRollout(`{"phase":"Complete"}`)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var got []string
		for _, rollout := range entry.status().GetRollouts() {
			for _, c := range rollout.GetClusters() {
				state := c.GetSilence() + c.GetProgress().GetPhase()
				got = append(got, fmt.Sprintf("%s %s %d %s", rollout.GetFleet(), c.GetCluster(), c.GetWave(), state))
			}
		}
		assert.Equal(t, []string{"game us 1 Complete", "game eu 2 NoRollout"}, got)
	}, time.Minute, 20*time.Millisecond)
}

func TestAReplicaKnowsTheSharesBeforeItServes(t *testing.T) {
	r := newWorld(t).region("eu", 0)
	r.seed(3, func(_ int, server *agonesv1.GameServer) { server.Labels[agonesv1.GameServerSetLabel] = "bad" })
	r.createRollout()
	r.patchRollout(`{"share":"0%","releaseSet":{"name":"bad"},"lastGoodSet":{"name":"good"}}`)
	r.restart()
	_, err := r.allocate(hereOnly)
	require.ErrorContains(t, err, "full")

	r.patchRollout(`{"share":"100%"}`)
	r.mustAllocate(hereOnly, waitFor(time.Minute))
}

// refuser answers requests for FleetRollouts with a status, unless that is 0.
type refuser struct {
	code *atomic.Int32
	next http.RoundTripper
}

func (r refuser) RoundTrip(request *http.Request) (*http.Response, error) {
	if code := r.code.Load(); code != 0 && strings.Contains(request.URL.Path, "/fleetrollouts") {
		return &http.Response{StatusCode: int(code), Body: http.NoBody}, nil
	}
	return r.next.RoundTrip(request)
}

func TestRolloutsThatCannotBeReadAreReadOnceTheyCan(t *testing.T) {
	for _, refusal := range []int32{http.StatusNotFound, http.StatusForbidden} {
		t.Run(http.StatusText(int(refusal)), func(t *testing.T) {
			w := newWorld(t)
			us, eu := w.region("us", 0), w.region("eu", 1)
			eu.createRollout()
			eu.patchRollout(`{"phase":"Canary"}`)
			var code atomic.Int32
			code.Store(refusal)
			eu.stop()
			eu.replica = eu.start(eu.addr, func(o *Options) {
				o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return refuser{&code, next} })
			})
			us.use(eu, 1)
			us.createRollout()
			us.mustAllocate()
			assert.Contains(t, us.awaitFacts("us", "eu NoRollout 0").Clusters[0].Message, "cannot read FleetRollouts")

			code.Store(0)
			us.awaitFacts("us", "eu Canary 0")
		})
	}
}
