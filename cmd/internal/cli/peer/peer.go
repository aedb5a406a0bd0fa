// Package peer connects to an allocator as another region would, and says why that fails.
package peer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/policy"
)

// Address reads an endpoint as a policy does, though it may be pasted as an https URL.
func Address(endpoint string) (string, error) {
	var p multiclusterv1.GameServerAllocationPolicy
	p.Spec.ConnectionInfo.AllocationEndpoints = []string{strings.TrimSuffix(strings.TrimPrefix(endpoint, "https://"), "/")}
	parsed := policy.NewTable([]*multiclusterv1.GameServerAllocationPolicy{&p}, "").Policies[0]
	if parsed.Invalid != nil {
		return "", fmt.Errorf("%q is not a host or host:port, such as eu.example.com:443", endpoint)
	}
	return parsed.Endpoints[0], nil
}

// Config presents the identity whatever CAs the server names, so that a server that distrusts it says so.
func Config(identity *certs.Material) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2"}}
	if identity.Certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return identity.Certificate, nil }
	}
	if len(identity.Roots) > 0 {
		config.RootCAs = identity.Pool()
	}
	return config
}

// Fault is why a handshake failed.
type Fault struct {
	Cause, Cure string
	// Unreachable means that no TLS server answered, which may be true only from this machine.
	Unreachable bool
}

// refusalWait is how long a server may take to refuse a client certificate, which in TLS 1.3 follows the handshake.
const refusalWait = 2 * time.Second

// Probe shakes hands with an endpoint and returns its certificate. It sends no request.
func Probe(ctx context.Context, endpoint string, identity *certs.Material) (*x509.Certificate, *Fault) {
	conn, err := (&tls.Dialer{Config: Config(identity)}).DialContext(ctx, "tcp", endpoint)
	if err != nil {
		return nil, diagnose(err)
	}
	defer conn.Close()
	if err = conn.SetReadDeadline(time.Now().Add(refusalWait)); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, diagnose(err)
	}
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}

func diagnose(err error) *Fault {
	var invalid x509.CertificateInvalidError
	var wrongHost x509.HostnameError
	switch {
	case errors.As(err, &wrongHost):
		return &Fault{
			Cause: wrongHost.Error(),
			Cure:  "name the endpoint as its certificate does, or reissue that with `billet trust region NAME=ENDPOINT --install`",
		}
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return &Fault{
			Cause: invalid.Error(),
			Cure:  "renew that region's identity with `billet trust renew NAME --install`, or correct the clocks",
		}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return &Fault{
			Cause: "its certificate is not trusted: " + err.Error(),
			Cure:  "issue both regions' identities from one CA, or add its CA to ca.crt or the policy's serverCa",
		}
	case strings.Contains(err.Error(), "remote error: tls:"):
		return &Fault{
			Cause: "it refuses our certificate: " + err.Error(),
			Cure:  "add our CA to that region's client CAs, or renew our identity if it has expired",
		}
	case errors.As(err, new(tls.RecordHeaderError)):
		return &Fault{Cause: "it does not speak TLS", Cure: "correct the policy's port, and have any load balancer pass TCP through"}
	}
	return &Fault{Cause: err.Error(), Cure: "check that its allocator runs, and the name and network path to it", Unreachable: true}
}
