package cluster_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/protobuf/types/known/wrapperspb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var (
	meters = sdkmetric.NewManualReader()
	spans  = tracetest.NewSpanRecorder()
)

func TestMain(m *testing.M) {
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(meters)))
	sampler := sdktrace.ParentBased(sdktrace.NeverSample())
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(sampler)))
	sandboxtest.Main(m)
}

// fixture is one test's namespace in a real API server, with no controller.
type fixture struct {
	testing.TB
	config    *rest.Config
	client    *kubernetes.Clientset
	namespace string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return fixtureIn(t, sandboxtest.Cluster(t))
}

func fixtureIn(t testing.TB, in *sandbox.Cluster) *fixture {
	config := rest.CopyConfig(in.Config)
	config.QPS = -1
	return &fixture{TB: t, config: config, client: kubernetes.NewForConfigOrDie(config), namespace: sandboxtest.Namespace(t, in)}
}

func (f *fixture) servers(request *rest.Request) *rest.Request {
	return request.AbsPath("/apis/agones.dev/v1").Namespace(f.namespace).Resource("gameservers").SetHeader("Accept", "application/json")
}

func (f *fixture) do(request *rest.Request) (server *agonesv1.GameServer) {
	f.Helper()
	text, err := request.DoRaw(f.Context())
	require.NoError(f, err, string(text))
	require.NoError(f, json.Unmarshal(text, &server))
	return server
}

// add creates a Ready development server, which needs neither Pod nor Node.
func (f *fixture) add(name string, edits ...func(*agonesv1.GameServer)) {
	f.Helper()
	server := &agonesv1.GameServer{
		TypeMeta: metav1.TypeMeta{APIVersion: "agones.dev/v1", Kind: "GameServer"},
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{agonesv1.FleetLabel: "duel"},
			Annotations: map[string]string{agonesv1.DevAddressAnnotation: "127.0.0.1"},
		},
		Spec: agonesv1.GameServerSpec{
			Ports:    []agonesv1.Port{{Name: "game", PortPolicy: agonesv1.PortStatic, ContainerPort: 7654, HostPort: 7654}},
			Template: runtime.RawExtension{Raw: []byte(`{"spec":{"containers":[{"name":"game","image":"game"}]}}`)},
		},
		Status: agonesv1.GameServerStatus{
			State: agonesv1.StateReady, Address: "127.0.0.1", NodeName: "127.0.0.1", Ports: []agonesv1.StatusPort{{Name: "game", Port: 7654}},
			Addresses: []agonesv1.Address{{Type: "InternalIP", Address: "127.0.0.1"}},
		},
	}
	for _, edit := range edits {
		edit(server)
	}
	body, err := json.Marshal(server)
	require.NoError(f, err)
	f.do(f.servers(f.client.RESTClient().Post()).SetHeader("Content-Type", "application/json").Body(body))
}

// with adds Ready servers and returns the fixture.
func (f *fixture) with(names ...string) *fixture {
	for _, name := range names {
		f.add(name)
	}
	return f
}

func room(capacity int64) func(*agonesv1.GameServer) {
	return func(s *agonesv1.GameServer) {
		s.Status.Counters = map[string]agonesv1.Counter{"players": {Capacity: capacity}}
	}
}

func state(state agonesv1.State) func(*agonesv1.GameServer) {
	return func(s *agonesv1.GameServer) { s.Status.State = state }
}

func (f *fixture) get(name string) *agonesv1.GameServer {
	f.Helper()
	return f.do(f.servers(f.client.RESTClient().Get()).Name(name))
}

func (f *fixture) patch(name, patch string) {
	f.Helper()
	f.do(f.servers(f.client.RESTClient().Patch(types.MergePatchType)).Name(name).Body([]byte(patch)))
}

func (f *fixture) delete(name string) {
	f.Helper()
	require.NoError(f, f.servers(f.client.RESTClient().Delete()).Name(name).Do(f.Context()).Error())
}

func (f *fixture) requireState(name string, want agonesv1.State) {
	f.Helper()
	require.Equal(f, want, f.get(name).Status.State, name)
}

func (f *fixture) record(name string) claim.Record {
	f.Helper()
	server := f.get(name)
	record, valid := claim.Read(server.Status.State, server.Annotations)
	require.True(f, valid, "the record of %s is void", name)
	return record
}

func (f *fixture) until(what string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "still waiting until %s", what)
	}
}

// replica is a running pool with a link of its own.
type replica struct {
	*cluster.Pool
	*link
	f    *fixture
	stop func()
}

func (f *fixture) start(tune ...func(*cluster.Pool)) *replica {
	return f.startWith(cluster.Options{Namespaces: []string{f.namespace}}, tune...)
}

func (f *fixture) startWith(options cluster.Options, tune ...func(*cluster.Pool)) *replica {
	f.Helper()
	r := &replica{link: &link{}, f: f}
	options.Config = rest.CopyConfig(f.config)
	options.Logger = slog.New(slog.NewTextHandler(f.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	options.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		r.next = next
		return r.link
	})
	var err error
	r.Pool, err = cluster.New(options)
	require.NoError(f, err)
	r.LimitCalls(time.Minute)
	r.SetCommitGrace(0)
	for _, apply := range tune {
		apply(r.Pool)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := async(func() error { return r.Run(ctx) })
	r.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, <-ended)
	})
	f.Cleanup(r.stop)
	r.catchUp()
	return r
}

func (r *replica) catchUp() {
	r.f.Helper()
	ctx, cancel := context.WithTimeout(r.f.Context(), time.Minute)
	defer cancel()
	require.NoError(r.f, r.CatchUp(ctx, r.f.namespace))
}

func (r *replica) untilLoad(claims, waiting int) {
	r.f.Helper()
	r.f.until(fmt.Sprintf("%d claims are in progress and %d are queued", claims, waiting), func() bool {
		c, w := r.Load()
		return c == claims && w == waiting
	})
}

func async[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:16]
}

type option func(*peerv1.ClaimRequest)

// request is a new attempt from the cluster "eu", for any Ready server.
func (f *fixture) request(options ...option) *peerv1.ClaimRequest {
	request := &peerv1.ClaimRequest{
		Allocation: &allocation.AllocationRequest{Namespace: f.namespace}, Attempt: digest(rand.Text()), Sender: "eu",
		SentAt: time.Now().UnixMilli(), ExpiresAt: time.Now().Add(time.Minute).UnixMilli(),
	}
	for _, option := range options {
		option(request)
	}
	return request
}

func key(key string) option {
	return func(r *peerv1.ClaimRequest) { r.Key, r.Request = digest(key), digest("the request") }
}

// joining asks for an Allocated server with room for a player, or else a Ready one.
func joining(r *peerv1.ClaimRequest) {
	hasRoom := map[string]*allocation.CounterSelector{"players": {MinAvailable: 1}}
	r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{
		{GameServerState: allocation.GameServerSelector_ALLOCATED, Counters: hasRoom}, {Counters: hasRoom},
	}
	r.Allocation.Counters = map[string]*allocation.CounterAction{
		"players": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)},
	}
}

func annotating(key, value string) option {
	return func(r *peerv1.ClaimRequest) {
		r.Allocation.Metadata = &allocation.MetaPatch{Annotations: map[string]string{key: value}}
	}
}

func (r *replica) claim(options ...option) *peerv1.ClaimResponse {
	return r.send(r.f.request(options...))
}

func (r *replica) send(request *peerv1.ClaimRequest) *peerv1.ClaimResponse {
	return r.Claim(r.f.Context(), request)
}

func (r *replica) begin(options ...option) <-chan *peerv1.ClaimResponse {
	return async(func() *peerv1.ClaimResponse { return r.claim(options...) })
}

// beginLeaving starts a claim whose caller can leave.
func (r *replica) beginLeaving(request *peerv1.ClaimRequest) (leave func() *peerv1.ClaimResponse) {
	ctx, cancel := context.WithCancel(r.f.Context())
	response := async(func() *peerv1.ClaimResponse { return r.Claim(ctx, request) })
	return func() *peerv1.ClaimResponse {
		cancel()
		return <-response
	}
}

func (f *fixture) requireOutcome(want billetv1.Outcome, response *peerv1.ClaimResponse) {
	f.Helper()
	require.Equal(f, want.String(), response.GetOutcome().String(), "%v", response)
}

func (f *fixture) requireRefusal(want billetv1.Failure_Reason, response *peerv1.ClaimResponse) {
	f.Helper()
	f.requireOutcome(billetv1.Outcome_NOT_DONE, response)
	require.Equal(f, want.String(), response.GetRefusal().String(), "%v", response)
}

func (f *fixture) requireServer(want string, response *peerv1.ClaimResponse) {
	f.Helper()
	f.requireOutcome(billetv1.Outcome_ALLOCATED, response)
	require.Equal(f, want, response.GetServer().GetGameServerName())
}

func (r *replica) use(use peerv1.UseKeyRequest_Use, key string) *peerv1.UseKeyResponse {
	response, err := r.UseKey(r.f.Context(), &peerv1.UseKeyRequest{Namespace: r.f.namespace, Key: digest(key), Use: use})
	assert.NoError(r.f, err)
	return response
}

// measured sums a metric's points that have all these labels, given as key and value in turn.
func (f *fixture) measured(name string, labels ...string) (total int64) {
	var all metricdata.ResourceMetrics
	require.NoError(f, meters.Collect(f.Context(), &all))
	var points []metricdata.DataPoint[int64]
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if sum, ok := m.Data.(metricdata.Sum[int64]); ok && m.Name == name {
				points = sum.DataPoints
			} else if gauge, ok := m.Data.(metricdata.Gauge[int64]); ok && m.Name == name {
				points = gauge.DataPoints
			}
		}
	}
	for _, point := range points {
		for i := 0; i < len(labels); i += 2 {
			if value, _ := point.Attributes.Value(attribute.Key(labels[i])); value.String() != labels[i+1] {
				point.Value = 0
			}
		}
		total += point.Value
	}
	return total
}
