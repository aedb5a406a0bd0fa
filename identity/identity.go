// Package identity makes the certificates that packages client, gateway and federation take in their options.
package identity

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"

	"github.com/billet-project/billet/internal/certs"
)

// Source holds a certificate with its key, the CAs to trust, or both. Whoever was given it uses each change without a restart.
// It is safe for concurrent use, its zero value is empty, and these are its methods:
//
//   - Set(certPEM, keyPEM, caPEM []byte) error replaces what it holds. After an error, it holds what it did before.
//   - SetCAs(files map[string][]byte) error trusts every *.crt and *.pem among the files, and holds no certificate.
//   - Fail(cause error) error reports that an update could not be fetched, and changes nothing.
//   - Current() *Material returns what it holds.
//   - Changed() <-chan struct{} returns a channel that is closed on the next change.
type Source = certs.Source

// Material is what a Source holds at one moment, and must not be changed. Its fields are Certificate, a *tls.Certificate
// that is nil if there are only CAs, and Roots, the CAs. Its method Pool returns those as an *x509.CertPool.
type Material = certs.Material

// FromDir follows tls.crt, tls.key and ca.crt in dir until ctx ends. The first two, or the last, may be absent.
// A broken update leaves the last good files in use, and is reported to log, which may be nil.
func FromDir(ctx context.Context, dir string, log *slog.Logger) (*Source, error) {
	return certs.WatchDir(ctx, dir, cmp.Or(log, slog.New(slog.DiscardHandler)))
}

// FromPEM reads a certificate, its key and the CAs to trust. The first two, or the last, may be nil. Renew them with Set.
func FromPEM(certPEM, keyPEM, caPEM []byte) (*Source, error) {
	source := &Source{}
	if err := source.Set(certPEM, keyPEM, caPEM); err != nil {
		return nil, err
	}
	return source, nil
}

// FromCertificate takes a certificate whose key may be any crypto.Signer, such as one kept in hardware, and the CAs to trust.
func FromCertificate(certificate tls.Certificate, cas ...*x509.Certificate) (*Source, error) {
	return certs.FromCertificate(certificate, cas)
}
