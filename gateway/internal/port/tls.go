package port

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/billet-project/billet/internal/certs"
)

// handshakeTimeout is long, since thousands of handshakes that begin together share the CPU and all end late.
const handshakeTimeout = time.Minute

func (p *Port) tlsConfig() *tls.Config {
	if p.Identity == nil {
		return nil
	}
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"h2", "http/1.1"},
		// A resumed session would bring back a client certificate that has since been replaced.
		SessionTicketsDisabled: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if raw, ours := hello.Conn.(*conn); ours {
				raw.saidHello, raw.onlyGRPC = true, slices.Contains(hello.SupportedProtos, certs.OnlyGRPC)
			}
			return nil, nil
		},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if cert := p.Identity.Current().Certificate; cert != nil {
				return cert, nil
			}
			return nil, errors.New("this allocator has no certificate yet")
		},
	}
	if p.ClientCAs != nil {
		// Verifying here, and not by ClientCAs, follows changes and lets a client certificate be trusted by itself.
		config.ClientAuth = tls.RequireAnyClientCert
		config.VerifyConnection = func(state tls.ConnectionState) error { return p.verify(state.PeerCertificates, time.Now()) }
	}
	return config
}

func (p *Port) verify(chain []*x509.Certificate, at time.Time) error {
	if len(chain) == 0 {
		return errors.New("the client sent no certificate")
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots:         p.ClientCAs.Current().Pool(),
		Intermediates: (&certs.Material{Roots: chain[1:]}).Pool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		CurrentTime:   at,
	})
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("client %q is signed by %q, which is not trusted; add that CA to the client CAs", chain[0].Subject, chain[0].Issuer)
	} else if err != nil {
		return fmt.Errorf("client %q: %w; issue it a new certificate", chain[0].Subject, err)
	}
	return nil
}

// handshake returns the stream to serve and the client's verified chain, if one was asked for.
func (p *Port) handshake(ctx context.Context, raw *conn) (net.Conn, []*x509.Certificate, error) {
	if p.tls == nil {
		return raw, nil, nil
	}
	// A handshake under way at shutdown may finish, but a silent socket may not hold the shutdown up.
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()
	stream := tls.Server(raw, p.tls)
	err := stream.HandshakeContext(limit)
	return stream, stream.ConnectionState().PeerCertificates, err
}

// refuse reports a failed handshake. A probe that connects and says nothing is not one.
func (p *Port) refuse(ctx context.Context, raw *conn, cause error) {
	var plaintext tls.RecordHeaderError
	_ = raw.SetDeadline(time.Now().Add(grace))
	if errors.As(cause, &plaintext) && plaintext.Conn != nil {
		_, _ = io.WriteString(raw, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS; use https.\n")
	} else if !raw.saidHello {
		return
	}
	p.Refused.Add(ctx, 1)
	p.refusalLogs.Do(func() {
		p.Log.Warn("refused a connection", "address", raw.RemoteAddr().String(), "error", cause.Error())
	})

	// Closing with bytes unread would reset the connection, and the client would never see the alert that says why.
	if tcp, ok := raw.Conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
		_, _ = io.CopyN(io.Discard, raw, 1<<20)
	}
}
