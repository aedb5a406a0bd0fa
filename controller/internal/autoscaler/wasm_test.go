package autoscaler

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/wasm"
	"github.com/billet-project/billet/controller/internal/wasm/wasmtest"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/internal/sizing"
)

const scaleToSeven = `{"response": {"scale": true, "replicas": 7}}`

// moduleSite serves one file, or 404 while that is nil.
type moduleSite struct {
	url     string
	file    atomic.Pointer[[]byte]
	fetches atomic.Int32
}

func serveModule(t *testing.T, code []byte) *moduleSite {
	site := &moduleSite{}
	site.file.Store(&code)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site.fetches.Add(1)
		if file := *site.file.Load(); file != nil && r.Method == http.MethodGet {
			_, _ = w.Write(file)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	site.url = server.URL
	return site
}

func (s *moduleSite) policy(more string) string {
	return fmt.Sprintf(`type: Wasm, wasm: {from: {url: {url: %q}}, %s}`, s.url, more)
}

func (s *moduleSite) plugin(t *testing.T, slots moduleSlots, policy autoscalingv1.Wasm) *plugin {
	source, err := newEndpoint(&autoscalingv1.Webhook{URL: s.url})
	require.NoError(t, err)
	return &plugin{policy: &policy, source: source, slots: slots}
}

func awaitKept(t *testing.T, slots moduleSlots, want int) {
	t.Helper()
	sandboxtest.Eventually(t, fmt.Sprint(want, " modules"), func() error {
		if n := len(slots.kept); n != want {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
}

func TestAModuleScalesInsideAScheduleInsideAChain(t *testing.T) {
	t.Parallel()
	h := start(t)
	code := wasmtest.Module(wasmtest.OutputConfig("reply"))
	site := serveModule(t, nil)
	fleet := h.fleet("game")
	policy := site.policy(fmt.Sprintf(`hash: "%X", config: {reply: %q}`, sha256.Sum256(code), scaleToSeven))
	scaler := h.scaler("a", "game", `type: Chain, chain: [{id: own, type: Schedule, schedule: {policy: {`+policy+`}}}, {`+buffer(2)+`}]`)
	h.patch(scaler, `spec: {sync: {fixedInterval: {seconds: 1}}}`)
	_, ready := h.awaitReason(scaler, reasonScaling)
	require.Contains(t, ready.Message, "spec.policy.chain[0].schedule.policy.wasm: fetching the module: the reply has status 404")
	h.awaitReplicas(fleet, 2)

	site.file.Store(&code)
	h.awaitReplicas(fleet, 7)
}

func TestBadModulesLeaveTheirFleetsAndStallNobody(t *testing.T) {
	t.Parallel()
	h := start(t)
	fleet := h.fleet("game")
	_, ready := h.awaitReason(h.scaler("a", "game", serveModule(t, wasmtest.Module(wasmtest.Trap)).policy("")), sizing.ReasonWasmFailed)
	require.Contains(t, ready.Message, "spec.policy.wasm: the module failed")
	require.NoError(t, h.client.Get(t.Context(), client.ObjectKeyFromObject(fleet), fleet))
	require.Nil(t, fleet.Spec.Replicas)

	endless := serveModule(t, wasmtest.Module(wasmtest.Loop))
	for i := range workers + 1 {
		name := fmt.Sprint("endless-", i)
		h.fleet(name)
		h.scaler(name, name, endless.policy(""))
	}
	h.scaler("other", "other", serveModule(t, wasmtest.Module(wasmtest.Output(scaleToSeven))).policy(""))
	h.awaitReplicas(h.fleet("other"), 7)
}

func TestAModuleThatCannotBeUsedHoldsNoSlot(t *testing.T) {
	t.Parallel()
	good, slots := wasmtest.Module(wasmtest.Output(scaleToSeven)), newModuleSlots()
	for want, tc := range map[string]struct {
		code   []byte
		policy autoscalingv1.Wasm
	}{
		"over 16 MiB": {code: make([]byte, wasm.MaxModuleBytes+1)},
		fmt.Sprintf("is %x", sha256.Sum256(good)): {good, autoscalingv1.Wasm{Hash: strings.Repeat("0", 64)}},
		`no function "size"`:                      {good, autoscalingv1.Wasm{Function: "size"}},
		`no "response"`:                           {code: wasmtest.Module(wasmtest.Echo)},
	} {
		_, err := serveModule(t, tc.code).plugin(t, slots, tc.policy).call(t.Context(), &agonesv1.Fleet{})
		require.ErrorContains(t, err, want)
		awaitKept(t, slots, 0)
	}
}

func TestModulesAreKeptUpToALimit(t *testing.T) {
	t.Parallel()
	site := serveModule(t, wasmtest.Module(wasmtest.Output(scaleToSeven)))
	slots := newModuleSlots()
	slots.kept, slots.compiling = make(chan struct{}, 1), make(chan struct{}, 1)
	first, second := site.plugin(t, slots, autoscalingv1.Wasm{}), site.plugin(t, slots, autoscalingv1.Wasm{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range 2 {
		answer, err := first.call(ctx, &agonesv1.Fleet{})
		require.NoError(t, err)
		require.EqualValues(t, 7, *answer.Replicas)
	}
	_, err := second.call(t.Context(), &agonesv1.Fleet{})
	require.ErrorContains(t, err, "which is its limit")
	require.EqualValues(t, 1, site.fetches.Load())

	cancel()
	awaitKept(t, slots, 0)
	_, err = second.call(t.Context(), &agonesv1.Fleet{})
	require.NoError(t, err)
}

func TestAModuleIsDroppedWithItsPolicy(t *testing.T) {
	t.Parallel()
	site := serveModule(t, wasmtest.Module(wasmtest.Output(scaleToSeven)))
	scaler := parse[autoscalingv1.FleetAutoscaler](t, `{metadata: {name: a, generation: 1}, spec: {policy: {`+site.policy("")+`}}}`)
	answered := make(chan struct{})
	c := newCalls()
	c.answered = func(types.NamespacedName) { close(answered) }
	_, _, err := c.askModule(t.Context(), scaler, &agonesv1.Fleet{}, "spec.policy", scaler.Spec.Policy.Wasm)
	require.ErrorIs(t, err, errAwaitingAnswer)
	<-answered
	c.forgetOutdated(scaler)
	answer, _, err := c.askModule(t.Context(), scaler, &agonesv1.Fleet{}, "spec.policy", scaler.Spec.Policy.Wasm)
	require.NoError(t, err)
	require.True(t, answer.Scale)
	awaitKept(t, c.modules, 1)

	scaler.Generation++
	c.forgetOutdated(scaler)
	awaitKept(t, c.modules, 0)
}
