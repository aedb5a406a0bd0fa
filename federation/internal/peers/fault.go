package peers

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

// Fault is why a cluster cannot be used.
type Fault struct {
	Reason      Reason
	Cause, Cure string
}

// Reason is a fault in one word, as a condition shows it.
type Reason string

// The reasons.
const (
	Unreachable Reason = "Unreachable"
	Untrusted   Reason = "UntrustedCertificate"
	Expired     Reason = "ExpiredCertificate"
	WrongHost   Reason = "WrongHostName"
	Rejected    Reason = "CertificateRejected"

	InvalidPolicy Reason = "InvalidPolicy"
	MissingSecret Reason = "MissingSecret"
	InvalidSecret Reason = "InvalidSecret"
	Failing       Reason = "Failing"
	APIServerDown Reason = "APIServerDown"
)

// handshakes remembers the last TLS handshake, since gRPC passes its error on only as text.
type handshakes struct {
	mu           sync.Mutex
	err          error
	serverExpiry time.Time
}

type recordingCredentials struct {
	credentials.TransportCredentials
	record *handshakes
}

func (h *handshakes) credentials(config *tls.Config) credentials.TransportCredentials {
	return recordingCredentials{TransportCredentials: credentials.NewTLS(config), record: h}
}

func (c recordingCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	c.record.err = err
	if done, ok := info.(credentials.TLSInfo); ok && len(done.State.PeerCertificates) > 0 {
		c.record.serverExpiry = done.State.PeerCertificates[0].NotAfter
	}
	return conn, info, err
}

func (h *handshakes) expiry(config *tls.Config) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	first := h.serverExpiry
	for _, own := range config.Certificates {
		if first.IsZero() || own.Leaf.NotAfter.Before(first) {
			first = own.Leaf.NotAfter
		}
	}
	return first
}

func (h *handshakes) diagnose(err error) Fault {
	h.mu.Lock()
	defer h.mu.Unlock()
	cause := status.Convert(err).Message()
	if h.err != nil && strings.Contains(cause, "handshake failed") {
		err, cause = h.err, h.err.Error()
	}
	var invalid x509.CertificateInvalidError
	switch {
	case fromProxy(err):
		return Fault{
			Unreachable, "a proxy answers in its place: " + Clip(cmp.Or(cause, status.Code(err).String())),
			"check the endpoint, and have the proxy pass on every gRPC path",
		}
	case errors.As(err, new(x509.HostnameError)):
		return Fault{WrongHost, cause, "name the endpoint as its certificate does, or reissue the certificate for this host"}
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return Fault{Expired, cause, "renew that cluster's certificate, or correct the clocks"}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return Fault{Untrusted, cause, "add that cluster's CA to ca.crt, or to the policy's serverCa"}
	case strings.Contains(cause, "remote error: tls: expired certificate"):
		return Fault{Expired, "it says that our client certificate has expired", "renew the certificate that this policy uses"}
	case strings.Contains(cause, "remote error: tls:") || status.Code(err) == codes.Unauthenticated:
		return Fault{Rejected, "it refuses our client certificate: " + cause, "add our CA to that cluster's client CAs"}
	}
	return Fault{Unreachable, plainly(cause), "check that its allocator runs, and the network path to it"}
}

// plainly takes gRPC's wrapping off the cause of a failed connection.
func plainly(cause string) string {
	if strings.Contains(cause, "deadline exceeded") || strings.Contains(cause, "i/o timeout") {
		return "it does not answer a new connection"
	}
	if _, inner, wrapped := strings.Cut(cause, "Error while dialing: "); wrapped {
		return strings.TrimSuffix(inner, `"`)
	}
	return cause
}

// lostAlert reports whether err could be a TLS refusal whose alert was overtaken by the connection's end.
func lostAlert(err error) bool {
	text := err.Error()
	return strings.Contains(text, "broken pipe") || strings.Contains(text, "reset by peer") || strings.Contains(text, "EOF")
}

// String gives the cause, then the cure if the cause does not already hold it.
func (f Fault) String() string {
	if f.Cure == "" {
		return f.Cause
	}
	return f.Cause + "; " + f.Cure
}
