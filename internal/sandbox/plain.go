package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"time"

	"github.com/billet-project/billet/internal/certs"
)

// PlainCertificate has neither name nor OU, like the one that Agones's chart makes for matchmakers and regions alike.
func PlainCertificate(authority *certs.Authority) (certs.Bundle, error) {
	ca, caErr := tls.X509KeyPair(authority.CertPEM(), authority.KeyPEM())
	private, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, keyErr); err != nil {
		return certs.Bundle{}, err
	}
	der, certErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		SerialNumber: big.NewInt(2), NotBefore: time.Now().Add(-time.Hour), NotAfter: ca.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, private.Public(), ca.PrivateKey)
	privateDER, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return certs.Bundle{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), CAPEM: authority.CertPEM(),
		KeyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}),
	}, errors.Join(certErr, keyErr)
}

// PlainCertificate is one that the federation's regions trust.
func (f *Federation) PlainCertificate() (certs.Bundle, error) { return PlainCertificate(f.authority) }
