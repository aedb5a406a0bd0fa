package allocator_test

import (
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestAllocator(t *testing.T) {
	s := newTestCluster(t)
	for name, test := range map[string]func(*testing.T, testCluster){
		"Agones settings, metrics and traces": testDropIn,
		"certificates from Secrets":           testSecrets,
		"installed before its identity":       testReadyWithoutIdentity,
		"clean stop":                          testCleanStop,
		"a blocked log":                       testBlockedLog,
		"the allocation log turned off":       testNoAllocationLog,
		"bad flags":                           testBadFlags,
		"memory under huge requests":          testMemoryUnderHugeRequests,
		"aggregated API":                      testAggregatedAPI,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

func testDropIn(t *testing.T, s testCluster) {
	var parents sync.Map // of the gateway's spans, by trace
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var export collector.ExportTraceServiceRequest
		_ = proto.Unmarshal(body, &export) // the process may be killed part way through a send
		for _, process := range export.GetResourceSpans() {
			for _, scope := range process.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					if span.GetName() == "allocation.AllocationService/Allocate" {
						parents.Store(hex.EncodeToString(span.GetTraceId()), hex.EncodeToString(span.GetParentSpanId()))
					}
				}
			}
		}
	}))
	t.Cleanup(receiver.Close)
	namespace := s.oneServer(t)
	a := s.startReady(t, []string{
		"API_SERVER_QPS=400", "API_SERVER_QPS_BURST=500", "PROMETHEUS_EXPORTER=true", "STACKDRIVER_EXPORTER=false",
		"GCP_PROJECT_ID=", "DISABLE_MTLS=false",
		"REMOTE_ALLOCATION_TIMEOUT=10s", "TOTAL_REMOTE_ALLOCATION_TIMEOUT=30s", "LOG_LEVEL=Debug",
		"FEATURE_GATES=CountsAndLists=true&Example=false",
		"ALLOCATION_BATCH_WAIT_TIME=500ms", "HTTP_UNALLOCATED_STATUS_CODE=404",
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + receiver.URL, "OTEL_BSP_SCHEDULE_DELAY=10",
	})
	assert.Contains(t, a.logged(), `"msg":"flag has no effect","flag":"--allocation-batch-wait-time"`)

	const parent = "00f067aa0ba902b7"
	restTrace, grpcTrace := strings.Repeat("a1", 16), strings.Repeat("b2", 16)
	client := s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker))
	body := `{"namespace":"` + namespace + `"}`
	reply, err := a.allocate(client, body, "Idempotency-Key", "match-1", "Traceparent", "00-"+restTrace+"-"+parent+"-01")
	require.NoError(t, err)
	assert.Contains(t, reply, `"gameServerName":"arena-0"`)

	conn, err := grpc.NewClient("passthrough:///"+ports.Addr(a.port), grpc.WithTransportCredentials(credentials.NewTLS(tlsOf(client))))
	require.NoError(t, err)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", "match-1", "traceparent", "00-"+grpcTrace+"-"+parent+"-01")
	again, err := allocation.NewAllocationServiceClient(conn).Allocate(ctx, &allocation.AllocationRequest{Namespace: namespace})
	require.NoError(t, err)
	assert.Equal(t, "arena-0", again.GetGameServerName(), "a key means the same over REST and gRPC")

	_, err = a.allocate(client, body)
	require.ErrorContains(t, err, "status 404")
	_, err = a.allocate(client, "{}")
	require.ErrorContains(t, err, "status 400")

	const duration = `agones_gameserver_allocations_duration_seconds_count{cluster_name="none",fleet_name=`
	a.awaitPage("/metrics",
		duration+`"arena",is_multicluster="false",scheduling_strategy="Packed",status="Allocated"} 2`,
		duration+`"none",is_multicluster="false",scheduling_strategy="Packed",status="UnAllocated"} 1`,
		duration+`"none",is_multicluster="false",scheduling_strategy="Packed",status="none"} 1`,
		`agones_gameserver_allocations_retry_total_bucket{`,
		`agones_grpc_io_server_completed_rpcs{grpc_server_method="allocation.AllocationService/Allocate",grpc_server_status="OK"} 1`,
		`agones_grpc_io_server_server_latency_count{`,
		`agones_healthcheck_status{check="ready"} 0`,
		`agones_k8s_client_http_request_total{status_code="200",verb="GET"}`,
		`agones_k8s_client_http_request_duration_seconds_count{endpoint="/api`,
		`billet_gateway_calls_total{method="allocation.AllocationService/Allocate",protocol="rest",result="NO_SERVER"} 1`,
		`billet_certificate_expiry_timestamp_seconds{kind="identity"`,
	)
	for _, trace := range []string{restTrace, grpcTrace} {
		assert.Contains(t, a.logged(), `"trace_id":"`+trace)
		sandboxtest.Eventually(t, "the caller's trace", func() error {
			if got, _ := parents.Load(trace); got != parent {
				return errors.New("no span continues " + trace)
			}
			return nil
		})
	}
}

func tlsOf(client *http.Client) *tls.Config {
	return client.Transport.(*http.Transport).TLSClientConfig
}

func testSecrets(t *testing.T, s testCluster) {
	body := joining(s.oneServer(t))
	a := s.start(t, nil, "--tls-secret", "identity", "--client-ca-secret", "callers")
	a.awaitPage("/ready", "secrets/identity in namespace default: it does not exist")

	secrets := s.Core.CoreV1().Secrets(metav1.NamespaceDefault)
	secret := func(name string, data map[string][]byte) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
	}
	first, second := newCA(t, "first"), newCA(t, "second")
	for name, data := range map[string]map[string][]byte{
		"identity": issue(t, s.ca, "eu", certs.Region).Files(),
		"callers":  {"first.crt": first.CertPEM()},
	} {
		_, err := secrets.Create(t.Context(), secret(name, data), metav1.CreateOptions{})
		require.NoError(t, err)
	}
	a.awaitPage("/ready", "ok\n")
	try := func(ca *certs.Authority) error {
		_, err := a.allocate(s.client(t, issue(t, ca, "lobby", certs.Matchmaker)), body)
		return err
	}
	require.NoError(t, try(first))
	require.Error(t, try(second))
	require.Error(t, try(s.ca), "with client CAs named, the identity's own CA is not trusted too")

	for name, data := range map[string]map[string][]byte{
		"identity": {certs.CertFile: []byte("junk")},
		"callers":  {"second.pem": second.CertPEM()},
	} {
		_, err := secrets.Update(t.Context(), secret(name, data), metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	a.awaitPage("/metrics", `billet_certificate_update_broken{source="secrets/identity in namespace default"} 1`)
	sandboxtest.Eventually(t, "the new CA, served with the last good identity", func() error { return try(second) })
	require.Error(t, try(first))
}

func testReadyWithoutIdentity(t *testing.T, s testCluster) {
	a := s.start(t, nil, "--tls-secret", "later", "--ready-without-identity")
	a.awaitPage("/ready", "ok\n")

	secrets := s.Core.CoreV1().Secrets(metav1.NamespaceDefault)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "later"}}
	_, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)
	a.awaitPage("/ready", "it has no tls.crt") // a broken identity must still stop a rollout

	secret.Data = issue(t, s.ca, "eu", certs.Region).Files()
	_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	require.NoError(t, err)
	a.awaitPage("/ready", "ok\n")
	_, err = a.allocate(s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker)), joining(s.oneServer(t)))
	require.NoError(t, err)
}

func testCleanStop(t *testing.T, s testCluster) {
	namespace := s.oneServer(t)
	client := s.client(t, issue(t, s.ca, "lobby", certs.Matchmaker))

	lingering := s.startReady(t, []string{"READINESS_SHUTDOWN_DURATION=1h"})
	require.NoError(t, lingering.cmd.Process.Signal(syscall.SIGTERM))
	lingering.awaitPage("/ready", "shutting down")
	_, err := lingering.allocate(client, joining(namespace))
	require.NoError(t, err, "serving goes on while readiness fails")

	// This request is waiting when the signal comes, and its server appears only afterwards.
	a := s.startReady(t, nil)
	answer := make(chan string, 1)
	go func() {
		body := `{"allocation":{"namespace":"` + namespace + `"},"wait":"60s"}`
		_, reply, err := fetch(client, http.MethodPost, "https://"+ports.Addr(a.port)+"/v1/allocate", body)
		assert.NoError(t, err)
		answer <- reply
	}()
	a.awaitPage("/metrics", "\nbillet_requests_waiting 1\n")
	require.NoError(t, a.cmd.Process.Signal(syscall.SIGTERM))
	sandboxtest.Eventually(t, "the port to close", func() error {
		conn, err := net.Dial("tcp", ports.Addr(a.port))
		if err != nil {
			return nil
		}
		return errors.Join(errors.New("it still accepts"), conn.Close())
	})
	s.addServer(t, namespace, "late")
	assert.Contains(t, <-answer, `"gameServerName":"late"`)
	require.NoError(t, a.cmd.Wait(), "it exits with status 0")
}

func testBadFlags(t *testing.T, s testCluster) {
	var pool ports.Pool
	defer pool.Release()
	taken, err := pool.Take(1)
	require.NoError(t, err)
	serve := "--health-port=0 --grpc-port=" + strconv.Itoa(taken[0])
	bare := issue(t, s.ca, "eu", certs.Region)
	bare.CAPEM = nil
	for flags, want := range map[string]string{
		"":                                     "set --grpc-port, --http-port or both",
		serve + " --leaving-node-taints=a=b":   `--leaving-node-taints: "a=b" has a value`,
		"--grpc-port=70000":                    "ports end at 65535",
		serve + " --tls-dir=" + t.TempDir():    "give one with --tls-dir or --tls-secret",
		serve + " --tls-dir=" + write(t, bare): "no caller would be trusted",
		serve + " --tls-dir=" + write(t, bare) + " --client-ca-dir=absent": "--client-ca-dir: open absent",
		serve + " --disable-tls --access-rules=absent":                     "access rules in absent",
		serve + " --remote-allocation-timeout=-1s --namespaces=a_b":        "is negative\n        --namespaces",
	} {
		output, err := command(nil, append(strings.Fields(flags), "--kubeconfig", s.Kubeconfig)...).CombinedOutput()
		require.Error(t, err, flags)
		assert.Contains(t, string(output), want)
	}
}
