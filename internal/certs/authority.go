// Package certs issues the federation's identities, and keeps the ones a process uses current.
// An identity is an X.509 certificate with its name as CN and its Role as OU.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Role says what an identity is for.
type Role string

const (
	// Region is an allocator: it serves, and calls other regions.
	Region Role = "region"
	// Matchmaker only calls, and never as a region.
	Matchmaker Role = "matchmaker"
)

// In reports whether the certificate carries the role.
func (r Role) In(cert *x509.Certificate) bool {
	return slices.ContainsFunc(cert.Subject.OrganizationalUnit, func(unit string) bool {
		return strings.EqualFold(strings.TrimSpace(unit), string(r))
	})
}

const (
	authorityLifetime = 10 * 365 * 24 * time.Hour
	identityLifetime  = 365 * 24 * time.Hour
	// clockSkew lets a machine whose clock is behind accept a new certificate.
	clockSkew = time.Hour
	// maxNameLength is X.509's limit on a common name.
	maxNameLength = 64
)

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_]([a-z0-9_-]*[a-z0-9])?(\.[a-z0-9_]([a-z0-9_-]*[a-z0-9])?)*$`)

// Authority signs identities.
type Authority struct {
	cert   *x509.Certificate
	key    crypto.Signer
	bundle Bundle
}

// NewAuthority creates a self-signed CA that lasts ten years.
func NewAuthority(name string) (*Authority, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	bundle, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotAfter:              time.Now().Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, nil)
	if err != nil {
		return nil, err
	}
	return ParseAuthority(bundle.CertPEM, bundle.KeyPEM)
}

// ParseAuthority reads a CA back from its CertPEM and KeyPEM.
func ParseAuthority(certPEM, keyPEM []byte) (*Authority, error) {
	material, err := Parse(certPEM, keyPEM, nil)
	if err != nil {
		return nil, err
	}
	pair := material.Certificate
	if pair == nil {
		return nil, errors.New("the CA's certificate and key are empty")
	}
	key, signs := pair.PrivateKey.(crypto.Signer)
	if !pair.Leaf.IsCA || !signs {
		return nil, fmt.Errorf("certificate %q is not a CA; use the CA's own certificate and key", pair.Leaf.Subject.CommonName)
	}
	bundle, err := encode(pair.Leaf.Raw, key)
	return &Authority{cert: pair.Leaf, key: key, bundle: bundle}, err
}

// CertPEM is the certificate that others trust.
func (a *Authority) CertPEM() []byte { return a.bundle.CertPEM }

// KeyPEM is the CA's private key.
func (a *Authority) KeyPEM() []byte { return a.bundle.KeyPEM }

// Request describes an identity to issue.
type Request struct {
	Name string
	Role Role
	// Hosts are the DNS names and IP addresses at which a region is called.
	Hosts []string
	// Lifetime is one year when unset. It is cut to the CA's own.
	Lifetime time.Duration
}

// Issue creates a key and signs its certificate.
func (a *Authority) Issue(request Request) (Bundle, error) {
	if err := checkName(request.Name); err != nil {
		return Bundle{}, err
	}
	if request.Lifetime < 0 {
		return Bundle{}, fmt.Errorf("lifetime %s is negative", request.Lifetime)
	}
	if request.Lifetime == 0 {
		request.Lifetime = identityLifetime
	}
	if time.Now().After(a.cert.NotAfter) {
		return Bundle{}, fmt.Errorf("CA %q expired on %s; create a new one", a.cert.Subject.CommonName, a.cert.NotAfter.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: request.Name, OrganizationalUnit: []string{string(request.Role)}},
		NotAfter:              time.Now().Add(min(request.Lifetime, time.Until(a.cert.NotAfter))),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	switch request.Role {
	case Region:
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		if err := addHosts(template, request.Hosts); err != nil {
			return Bundle{}, err
		}
	case Matchmaker:
		if len(request.Hosts) > 0 {
			return Bundle{}, errors.New("a matchmaker serves nothing; leave out the hosts")
		}
	default:
		return Bundle{}, fmt.Errorf("role %q is unknown; use %s or %s", request.Role, Region, Matchmaker)
	}
	bundle, err := sign(template, a)
	bundle.CAPEM = a.CertPEM()
	return bundle, err
}

func checkName(name string) error {
	length := utf8.RuneCountInString(name)
	if length == 0 || length > maxNameLength || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("name %q cannot go in a certificate; use 1 to %d printable characters, with no space at either end",
			name, maxNameLength)
	}
	return nil
}

func addHosts(template *x509.Certificate, hosts []string) error {
	for _, given := range hosts {
		host := strings.ToLower(strings.TrimSpace(given))
		// People paste endpoints, and a certificate names no port.
		if bare, port, err := net.SplitHostPort(host); err == nil && strings.Trim(port, "0123456789") == "" {
			host = bare
		}
		host = strings.TrimSuffix(host, ".")
		switch ip := net.ParseIP(strings.Trim(host, "[]")); {
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case len(host) <= 253 && hostName.MatchString(host):
			template.DNSNames = append(template.DNSNames, host)
		default:
			return fmt.Errorf("host %q is neither a DNS name nor an IP address; write it like eu.example.com", given)
		}
	}
	return nil
}

// sign makes a key and its certificate, self-signed when there is no issuer.
func sign(template *x509.Certificate, issuer *Authority) (Bundle, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Bundle{}, fmt.Errorf("generating a key: %w", err)
	}
	if issuer == nil {
		issuer = &Authority{cert: template, key: key}
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return Bundle{}, fmt.Errorf("signing %q: %w", template.Subject.CommonName, err)
	}
	return encode(der, key)
}

func encode(certDER []byte, key crypto.Signer) (Bundle, error) {
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Bundle{}, fmt.Errorf("encoding a key: %w", err)
	}
	return Bundle{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
