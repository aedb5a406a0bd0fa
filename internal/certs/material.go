package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxPEMBytes is also the most that a Secret can hold.
const maxPEMBytes = 1 << 20

// OnlyGRPC, offered after "h2" in a client's tls.Config.NextProtos, promises that the connection carries nothing but gRPC.
// An allocator that shares one port with REST then serves it on gRPC's own, faster transport. Other servers ignore it.
const OnlyGRPC = "grpc-exp"

// Material is an identity and the CAs it trusts. It is never changed once made.
type Material struct {
	// Certificate has Leaf set. It is nil when there are only CAs.
	Certificate *tls.Certificate
	Roots       []*x509.Certificate
}

// Parse reads PEM, in UTF-8 or marked UTF-16. The CAs may be empty, and so may the certificate with its key.
func Parse(certPEM, keyPEM, caPEM []byte) (*Material, error) {
	certPEM, certErr := decodePEM(CertFile, certPEM)
	keyPEM, keyErr := decodePEM(KeyFile, keyPEM)
	roots, caErr := parseRoots(CAFile, caPEM)
	if err := errors.Join(certErr, keyErr, caErr); err != nil {
		return nil, err
	}
	switch {
	case len(certPEM) == 0 && len(keyPEM) == 0:
		return &Material{Roots: roots}, nil
	case len(certPEM) == 0 || len(keyPEM) == 0:
		return nil, fmt.Errorf("only one of %s and %s is present; an identity needs both", CertFile, KeyFile)
	case bytes.Contains(keyPEM, []byte("ENCRYPTED PRIVATE KEY")) || bytes.Contains(keyPEM, []byte("4,ENCRYPTED")):
		return nil, fmt.Errorf("%s is protected by a passphrase; supply it decrypted", KeyFile)
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key: %w", CertFile, KeyFile, err)
	}
	return &Material{Certificate: &pair, Roots: roots}, nil
}

// Pool holds the Roots and no others.
func (m *Material) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, root := range m.Roots {
		pool.AddCert(root)
	}
	return pool
}

func (m *Material) equal(other *Material) bool {
	return slices.EqualFunc(m.chain(), other.chain(), bytes.Equal) &&
		slices.EqualFunc(m.Roots, other.Roots, (*x509.Certificate).Equal)
}

func (m *Material) chain() [][]byte {
	if m.Certificate == nil {
		return nil
	}
	return m.Certificate.Certificate
}

func parseRoots(name string, data []byte) ([]*x509.Certificate, error) {
	data, err := decodePEM(name, data)
	if err != nil {
		return nil, err
	}
	var roots []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		root, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s, certificate %d: %w", name, len(roots)+1, err)
		}
		roots = append(roots, root)
	}
	if len(data) > 0 && len(roots) == 0 {
		return nil, fmt.Errorf("%s holds no certificate; it needs a -----BEGIN CERTIFICATE----- block", name)
	}
	return roots, nil
}

// decodePEM returns a PEM file's text. It refuses a block that package pem would skip in silence.
func decodePEM(name string, data []byte) ([]byte, error) {
	if len(data) > maxPEMBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB", name)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	text = bytes.TrimSpace(text)
	blocks := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks++
	}
	switch begun := bytes.Count(text, []byte("-----BEGIN")); {
	case blocks < begun && bytes.Contains(text, []byte("\ufeff")):
		return nil, fmt.Errorf("%s has a stray byte-order mark, as joining files leaves; remove it, or save them as UTF-8 with no mark", name)
	case blocks < begun:
		return nil, fmt.Errorf("%s has a PEM block that is cut short, indented or run into another; "+
			"copy it again in full, with each -----BEGIN and -----END at the start of its own line", name)
	case blocks == 0 && len(text) > 0:
		return nil, fmt.Errorf("%s is not PEM: it has no -----BEGIN line; if it is base64 or DER, convert it", name)
	}
	return text, nil
}
