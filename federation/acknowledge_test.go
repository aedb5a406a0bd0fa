package federation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

const patience = time.Minute

func acknowledgeWithin(d time.Duration) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) { request.AcknowledgeWithin = durationpb.New(d) }
}

func (r *region) servers() []agonesv1.GameServer {
	var servers agonesv1.GameServerList
	require.NoError(r, r.cluster.Client.List(r.Context(), &servers, client.InNamespace(r.namespace)))
	return servers.Items
}

// acknowledge does as the games of all Allocated servers would.
func (r *region) acknowledge() {
	word := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"agones.dev/sdk-acknowledged": "true"}}}`))
	for _, server := range r.servers() {
		if server.Status.State == agonesv1.StateAllocated {
			require.NoError(r, r.cluster.Client.Patch(r.Context(), &server, word))
		}
	}
}

func (r *region) send(ctx context.Context, edits ...func(*billetv1.AllocateRequest)) <-chan outcome {
	done, api := make(chan outcome, 1), r.api()
	go func() {
		reply, err := api.Allocate(ctx, r.request(edits...))
		done <- outcome{reply, err}
	}()
	return done
}

func TestSilentServersAreTakenBackAndTheErrorSaysSo(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 3), w.region("us", 1)
	entry.use(entry, 1)
	entry.use(us, 2)
	entry.awaitAvailable("us", 1)
	_, err := entry.allocate(acknowledgeWithin(100*time.Millisecond), key("k"))
	failure := w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	assert.ErrorContains(t, err, "did not acknowledge in time, and was taken back, like 3 before it")
	assert.False(t, failure.GetMayHaveAllocated())
	assert.Equal(t, []string{"entry not done", "entry not done", "us not done"}, story(failure.GetAttempts())[:3])
	assert.Contains(t, failure.GetAttempts()[0].GetMessage(), "did not acknowledge")
	assert.Equal(t, 4, entry.count(agonesv1.StateShutdown)+us.count(agonesv1.StateShutdown))
}

func TestABuildThatNeverAcknowledgesCostsARequestFewServers(t *testing.T) {
	entry := newWorld(t).region("entry", maxLost+2)
	_, err := entry.allocate(hereOnly, acknowledgeWithin(100*time.Millisecond), waitFor(patience))
	assert.ErrorContains(t, err, "no game acknowledged")
	assert.Equal(t, 2, entry.count(agonesv1.StateReady))
}

func TestASlowLoadHoldsUpNobody(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0, maxInFlight(1)), w.region("us", 0)
	entry.use(us, 1, timeout("2s"))
	slow := entry.queueUp(t.Context(), acknowledgeWithin(patience))
	next := entry.queueUp(t.Context())
	us.seed(1, nil)
	us.awaitCount(agonesv1.StateAllocated, 1)
	us.seed(1, nil)
	require.NoError(t, (<-next).err, "it needs the only slot, and the turn")

	// This wait outlasts the policy's timeout, and so has the first.
	us.seedAndCatchUp(1)
	entry.awaitAvailable("us", 1)
	_, err := entry.allocate(acknowledgeWithin(2500 * time.Millisecond))
	assert.ErrorContains(t, err, "was taken back")
	assert.Equal(t, "Connected", entry.statusOf("us").GetReason())
	require.Empty(t, slow)
	us.acknowledge()
	got := <-slow
	require.NoError(t, got.err)
	assert.Equal(t, []string{"us allocated"}, story(got.reply.GetAttempts()))
	assert.NotEmpty(t, got.reply.GetServer().GetAddress())
}

func TestARetryDuringTheLoadGetsTheSameServerAfterIt(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0), w.region("us", 2)
	entry.use(us, 1)
	leaving, leave := context.WithCancel(t.Context())
	first := entry.send(leaving, acknowledgeWithin(patience), key("k"))
	us.awaitCount(agonesv1.StateAllocated, 1)
	leave()
	assert.True(t, billetv1.FailureOf((<-first).err).GetMayHaveAllocated())

	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.Error(t, (<-entry.send(brief, key("k"))).err, "even without the option")

	retry := entry.send(t.Context(), acknowledgeWithin(patience), key("k"))
	us.acknowledge()
	got := <-retry
	require.NoError(t, got.err)
	assert.True(t, got.reply.GetReplayed())
	assert.Empty(t, got.reply.GetWarnings())
	assert.Equal(t, 1, us.count(agonesv1.StateReady))
}

func TestTheWaitOutlastsTheReplicaThatMadeTheClaim(t *testing.T) {
	eu, replicas := newWorld(t).replicated(2)
	eu.replica = replicas[2]
	waiting := eu.send(t.Context(), hereOnly, acknowledgeWithin(patience))
	eu.awaitCount(agonesv1.StateAllocated, 1)
	replicas[0].stop()
	eu.acknowledge()
	require.NoError(t, (<-waiting).err)
	assert.Equal(t, 1, eu.count(agonesv1.StateReady))
}

func TestAnEntryPointThatTakesNothingBackAnswersWithAWarning(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0, func(r *region) { r.options.KeepUnclaimed = true }), w.region("us", 1)
	entry.use(us, 1)
	assert.Contains(t, entry.mustAllocate(acknowledgeWithin(100 * time.Millisecond)).GetWarnings()[0], "taking back is off")
}

func TestTwoEntryPointsThatWaitForOneKeyMoveOnTogether(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 1), w.region("us", 2)
	eu.use(eu, 1)
	eu.use(us, 2)
	// Keys are scoped by namespace, and here each region has its own. So the second entry point is another allocator of eu.
	second := eu.start(w.address())
	first := eu.send(t.Context(), acknowledgeWithin(patience), key("k"))
	eu.awaitCount(agonesv1.StateAllocated, 1)
	eu.replica = second
	retry := eu.send(t.Context(), acknowledgeWithin(patience), key("k"))
	w.eventually("the retry waits", func() bool {
		record, _ := claim.Read(agonesv1.StateAllocated, eu.servers()[0].Annotations)
		return record.Entries[0].Sender == ""
	})
	require.NoError(t, w.cluster.Client.Delete(t.Context(), &eu.servers()[0]))
	us.awaitCount(agonesv1.StateAllocated, 1)
	us.acknowledge()
	a, b := <-first, <-retry
	require.NoError(t, errors.Join(a.err, b.err))
	assert.Equal(t, nameOf(a.reply), nameOf(b.reply))
	assert.Equal(t, 1, us.count(agonesv1.StateReady))
}
