// These tests import none of Billet's internal packages, so they do only what another module can.
package identity_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/identity"
)

var _ = federation.Options{Identity: &identity.Source{}}

// selfSigned is a certificate for 127.0.0.1 that is its own CA.
type selfSigned struct {
	pair            tls.Certificate
	leaf            *x509.Certificate
	certPEM, keyPEM []byte
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSelfSigned(t *testing.T) selfSigned {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, key))
	return selfSigned{
		pair:    tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		leaf:    must(x509.ParseCertificate(der)),
		certPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		keyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

func (s selfSigned) writeDir(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range map[string][]byte{"tls.crt": s.certPEM, "tls.key": s.keyPEM, "ca.crt": s.certPEM} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

type backEnd struct {
	billetv1.UnimplementedAllocatorServer
}

func (backEnd) Allocate(context.Context, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	return &billetv1.AllocateResponse{Cluster: "eu", Server: &allocation.AllocationResponse{GameServerName: "arena-1"}}, nil
}

// serve starts a gateway, and returns its address.
func serve(t *testing.T, source *identity.Source) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	options := gateway.Options{GRPC: listener, Identity: source, ClientCAs: source, Logger: slog.New(slog.DiscardHandler)}
	g := must(gateway.New(backEnd{}, peerv1.UnimplementedPeerServer{}, options))
	stopped := make(chan error)
	go func() { stopped <- g.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	return listener.Addr().String()
}

func connect(t *testing.T, address string, options client.Options) *client.Client {
	options.Endpoints = []string{address}
	c := must(client.New(options))
	t.Cleanup(c.Close)
	return c
}

func allocate(t *testing.T, c *client.Client, within time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	_, err := c.Allocate(ctx, &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{Namespace: "games"}})
	return err
}

func TestEverySourceServesAndCallsWithoutLogging(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged) // where slog's default logger writes
	defer log.SetOutput(os.Stderr)
	s := newSelfSigned(t)
	for name, source := range map[string]*identity.Source{
		"directory":   must(identity.FromDir(t.Context(), s.writeDir(t), nil)),
		"PEM":         must(identity.FromPEM(s.certPEM, s.keyPEM, s.certPEM)),
		"certificate": must(identity.FromCertificate(s.pair, s.leaf)),
	} {
		address := serve(t, source)
		assert.NoError(t, allocate(t, connect(t, address, client.Options{Identity: source}), time.Minute), name)
		assert.NoError(t, allocate(t, connect(t, address, client.Options{TLSDir: s.writeDir(t)}), time.Minute), name)
	}
	assert.Empty(t, logged.String())
}

func TestSetReachesARunningClient(t *testing.T) {
	trusted, stranger := newSelfSigned(t), newSelfSigned(t)
	source := must(identity.FromPEM(stranger.certPEM, stranger.keyPEM, trusted.certPEM))
	c := connect(t, serve(t, must(identity.FromCertificate(trusted.pair, trusted.leaf))), client.Options{Identity: source})
	require.Error(t, allocate(t, c, 500*time.Millisecond))

	changed := source.Changed()
	require.NoError(t, source.Set(trusted.certPEM, trusted.keyPEM, trusted.certPEM))
	<-changed
	require.ErrorContains(t, source.Set(trusted.certPEM, stranger.keyPEM, nil), "not a certificate and its key")
	require.NoError(t, allocate(t, c, time.Minute))
}

func TestMistakesAreNamed(t *testing.T) {
	s, other := newSelfSigned(t), newSelfSigned(t)
	failure := func(_ any, err error) error { return err }
	mismatched := tls.Certificate{Certificate: s.pair.Certificate, PrivateKey: other.pair.PrivateKey}
	endpoints := []string{"127.0.0.1:1"}
	for want, err := range map[string]error{
		"found no tls.crt":       failure(identity.FromDir(t.Context(), t.TempDir(), nil)),
		"an identity needs both": failure(identity.FromPEM(s.certPEM, nil, nil)),
		"needs its chain":        failure(identity.FromCertificate(tls.Certificate{})),
		"belongs to another":     failure(identity.FromCertificate(mismatched)),
		"CA certificate is nil":  failure(identity.FromCertificate(s.pair, nil)),
		"has no certificate":     failure(client.New(client.Options{Endpoints: endpoints, Identity: &identity.Source{}})),
		"keep one":               failure(client.New(client.Options{Endpoints: endpoints, Identity: &identity.Source{}, TLSDir: "tls"})),
	} {
		assert.ErrorContains(t, err, want)
	}
}

// The aliases export whatever the internal types do, and apidiff does not look behind them.
func TestTheAliasesExposeOnlyWhatIsDocumented(t *testing.T) {
	exported := func(pointer reflect.Type) (names []string) {
		for method := range pointer.Methods() {
			names = append(names, method.Name)
		}
		for field := range pointer.Elem().Fields() {
			if field.IsExported() {
				names = append(names, field.Name)
			}
		}
		return names
	}
	assert.ElementsMatch(t, []string{"Set", "SetCAs", "Fail", "Current", "Changed"}, exported(reflect.TypeFor[*identity.Source]()))
	assert.ElementsMatch(t, []string{"Certificate", "Roots", "Pool"}, exported(reflect.TypeFor[*identity.Material]()))
}
