// Package access decides who may do what, where and how often.
package access

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"net/url"

	"github.com/billet-project/billet/internal/certs"
)

// Caller is who a verified certificate says is calling.
type Caller struct {
	// Name survives the certificate's rotation.
	Name string
	cert *x509.Certificate
}

// NewCaller names a caller by its certificate, which is nil when mTLS is off.
func NewCaller(cert *x509.Certificate) Caller {
	caller := Caller{cert: cert}
	switch {
	case cert == nil:
		caller.Name = "anonymous"
	case cert.Subject.CommonName != "":
		caller.Name = cert.Subject.CommonName
	case len(cert.URIs) > 0:
		caller.Name = cert.URIs[0].String()
	case len(cert.DNSNames) > 0:
		caller.Name = cert.DNSNames[0]
	default:
		caller.Name = "unnamed" // as the client certificate from Agones's chart is
	}
	return caller
}

func (c Caller) has(role certs.Role) bool { return c.cert != nil && role.In(c.cert) }

// Sender binds the cluster name that a peer declares to its certificate.
// The first part never holds a slash, so no caller can produce another's result.
func (c Caller) Sender(declared string) string {
	const most = 64
	name := url.PathEscape(c.Name)
	if len(name) > most {
		digest := sha256.Sum256([]byte(c.Name))
		name = "#" + hex.EncodeToString(digest[:16]) // PathEscape never leaves a #
	}
	return name + "/" + declared
}
