package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/internal/certs"
)

// smallFleet offers only the Agones service, and has ten servers.
type smallFleet struct {
	allocation.UnimplementedAllocationServiceServer
	mu    sync.Mutex
	calls int
	keys  map[string]bool
}

func (s *smallFleet) Allocate(ctx context.Context, r *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range metadata.ValueFromIncomingContext(ctx, "idempotency-key") {
		s.keys[key] = true
	}
	s.calls++
	if s.calls > 10 || r.GetNamespace() != "games" || r.GetGameServerSelectors()[0].GetMatchLabels()[agonesv1.FleetLabel] != "small" {
		return nil, status.Error(codes.ResourceExhausted, "no server")
	}
	return &allocation.AllocationResponse{}, nil
}

// serve returns the address, and the folder of an identity that it trusts.
func (s *smallFleet) serve(t *testing.T) (addr, tlsDir string) {
	authority, err := certs.NewAuthority("test")
	require.NoError(t, err)
	bundle, err := authority.Issue(certs.Request{Name: "eu", Role: certs.Region, Hosts: []string{"127.0.0.1"}})
	require.NoError(t, err)
	tlsDir = t.TempDir()
	require.NoError(t, bundle.WriteDir(tlsDir))
	identity, err := readIdentity(t.Context(), tlsDir)
	require.NoError(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*identity.Certificate}, ClientCAs: identity.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	})))
	allocation.RegisterAllocationServiceServer(server, s)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), tlsDir
}

func TestBench(t *testing.T) {
	fleet := &smallFleet{keys: map[string]bool{}}
	addr, tlsDir := fleet.serve(t)
	t.Setenv("BILLET_ENDPOINT", addr)
	t.Setenv("BILLET_TLS_DIR", tlsDir)
	run := func(want int, line string) (stdout, stderr string) {
		var out, errs bytes.Buffer
		root := newRoot()
		root.SetOut(&out)
		root.SetErr(&errs)
		root.SetArgs(strings.Fields("bench --namespace games --timeout 1m " + line))
		require.Equal(t, want, execute(t.Context(), root), "%s\n%s%s", line, &out, &errs)
		return out.String(), errs.String()
	}
	named := "--endpoint " + addr + " "
	for line, complaint := range map[string]string{
		"--fleet small":                                   "name the allocator with --endpoint",
		named:                                             "--fleet or --selector",
		named + "--selector mode!=duel":                   "include a NAME=VALUE",
		named + "--fleet small --count 0":                 "--count is 0",
		named + "--fleet small --duration 2h":             "--duration is 2h",
		named + "--fleet small --rate NaN":                "--rate is NaN",
		named + "--fleet small --callers 0":               "--callers is 0",
		named + "--fleet small --rate 1e6 --count 999999": "unanswered",
	} {
		_, stderr := run(exitUsage, line)
		assert.Contains(t, stderr, complaint)
	}
	_, stderr := run(exitFailed, named+"--fleet small --server-name other.example.com")
	assert.Contains(t, stderr, "certificate")
	require.Zero(t, fleet.calls, "a refused command allocates nothing")

	stdout, stderr := run(0, named+"--fleet small --count 6 --callers 4")
	assert.Contains(t, stderr, "They stay Allocated")
	assert.Regexp(t, `Allocated: +6 in .*\nLatency: +p50 `, stdout)

	stdout, _ = run(exitNo, named+"--fleet small --count 7 --rate 1000 --keys -o json")
	var summary benchSummary
	require.NoError(t, json.Unmarshal([]byte(stdout), &summary))
	assert.Equal(t, 4, summary.Allocated)
	assert.Equal(t, []bench.Failure{{Code: "ResourceExhausted", Count: 3, Example: "no server"}}, summary.Failures)
	assert.Len(t, fleet.keys, 7)
}
