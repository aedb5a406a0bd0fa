package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Source holds Material that can change. A broken update is logged and leaves the last good one in use.
// The zero value is empty, and neither logs nor records metrics.
//
// Package identity exports this type, so each exported method is a promise to other modules.
type Source struct {
	name    string
	log     *slog.Logger
	current atomic.Pointer[Material]

	mu      sync.Mutex
	changed chan struct{}
	// problem is the last one logged, so that each is logged once.
	problem string
	// caFiles is the last good content of each file given to SetCAs.
	caFiles map[string][]*x509.Certificate
}

// NewSource returns a Source that is empty until Set or SetCAs feeds it.
// The name, such as a directory or a Secret, appears in logs and metrics. A nil log means the default one.
func NewSource(name string, log *slog.Logger) *Source {
	return &Source{name: name, log: cmp.Or(log, slog.Default())}
}

// FromCertificate returns a Source that holds the certificate and trusts the roots.
func FromCertificate(certificate tls.Certificate, roots []*x509.Certificate) (*Source, error) {
	signer, ok := certificate.PrivateKey.(crypto.Signer)
	if !ok || len(certificate.Certificate) == 0 {
		return nil, errors.New("the certificate needs its chain, and a private key that is a crypto.Signer")
	}
	leaf, err := x509.ParseCertificate(certificate.Certificate[0])
	if err != nil {
		return nil, fmt.Errorf("reading the certificate: %w", err)
	}
	if public, ok := leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(signer.Public()) {
		return nil, errors.New("the private key belongs to another certificate")
	}
	if slices.Contains(roots, nil) {
		return nil, errors.New("a CA certificate is nil")
	}
	certificate.Leaf = leaf
	s := &Source{}
	s.store(&Material{Certificate: &certificate, Roots: slices.Clone(roots)})
	return s, nil
}

var noMaterial = &Material{}

// Current is never nil, and is the same pointer until the material changes.
func (s *Source) Current() *Material { return cmp.Or(s.current.Load(), noMaterial) }

// Changed is closed on the next change. Call it before Current, and no change is missed.
func (s *Source) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// Set replaces the material. A nil caPEM removes the CAs; an empty one is taken for a half-written file.
func (s *Source) Set(certPEM, keyPEM, caPEM []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, err := Parse(certPEM, keyPEM, caPEM)
	if err != nil {
		return s.report(err)
	}
	last := s.Current()
	switch {
	case last.Certificate != nil && next.Certificate == nil:
		return s.report(fmt.Errorf("%s and %s are gone or empty", CertFile, KeyFile))
	case last.Certificate != nil && !expired(last) && expired(next):
		return s.report(fmt.Errorf("%s expired at %s; issue a new one", CertFile, next.Certificate.Leaf.NotAfter.Format(time.RFC3339)))
	case len(last.Roots) > 0 && len(next.Roots) == 0 && caPEM != nil:
		return s.report(fmt.Errorf("%s is empty; to trust no CA, remove it", CAFile))
	}
	s.publish(next)
	return s.report(nil)
}

// SetCAs trusts every *.crt and *.pem among the files. A file that is left out is no longer trusted.
// A broken one keeps its last good content, and does not hold back the others.
func (s *Source) SetCAs(files map[string][]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var problems []error
	next, good := &Material{}, map[string][]*x509.Certificate{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !isCAFile(name) {
			continue
		}
		roots, err := parseRoots(name, files[name])
		if err == nil && len(roots) == 0 {
			err = fmt.Errorf("%s is empty or unreadable; to stop trusting it, remove it", name)
		}
		if err != nil {
			problems, roots = append(problems, err), s.caFiles[name]
		}
		good[name] = roots
		next.Roots = append(next.Roots, roots...)
	}
	s.caFiles = good
	s.publish(next)
	return s.report(errors.Join(problems...))
}

// Fail records that an update could not be fetched at all.
func (s *Source) Fail(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report(cause)
}

func isCAFile(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".crt" || extension == ".pem"
}

func expired(m *Material) bool { return time.Now().After(m.Certificate.Leaf.NotAfter) }

// MergeCAs follows the Roots of all the sources until ctx ends.
func MergeCAs(ctx context.Context, sources ...*Source) *Source {
	merged := NewSource("merged CAs", nil)
	merge := func() {
		merged.mu.Lock()
		defer merged.mu.Unlock()
		next := &Material{}
		for _, source := range sources {
			next.Roots = append(next.Roots, source.Current().Roots...)
		}
		if !next.equal(merged.Current()) {
			merged.store(next)
		}
	}
	for _, source := range sources {
		changed := source.Changed()
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-changed:
					changed = source.Changed()
					merge()
				}
			}
		}()
	}
	merge()
	return merged
}

func (s *Source) store(next *Material) {
	s.current.Store(next)
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *Source) publish(next *Material) {
	if next.equal(s.Current()) {
		return
	}
	s.store(next)
	if s.log == nil {
		return
	}
	details := []any{"source", s.name, "cas", len(next.Roots)}
	if next.Certificate != nil {
		leaf := next.Certificate.Leaf
		details = append(details, "name", leaf.Subject.CommonName, "expires", leaf.NotAfter)
		s.recordExpiry("identity", leaf)
	}
	if len(next.Roots) > 0 {
		s.recordExpiry("ca", slices.MinFunc(next.Roots, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }))
	}
	s.log.Info("certificates loaded", details...)
}

func (s *Source) report(err error) error {
	if s.log == nil {
		return err
	}
	problem, broken := "", int64(0)
	if err != nil {
		problem, broken = err.Error(), 1
		err = fmt.Errorf("%s: %w", s.name, err)
	}
	if problem != s.problem && err != nil {
		s.log.Warn("certificates cannot be used; the last good ones stay", "source", s.name, "error", problem)
	}
	s.problem = problem
	record("billet_certificate_update_broken", "1 while a source's latest update cannot be used.", broken, attribute.String("source", s.name))
	return err
}

func (s *Source) recordExpiry(kind string, cert *x509.Certificate) {
	record("billet_certificate_expiry_timestamp_seconds", "When a source's identity, or the first of its CAs, expires.",
		cert.NotAfter.Unix(), attribute.String("source", s.name), attribute.String("kind", kind))
}

func record(name, description string, value int64, labels ...attribute.KeyValue) {
	gauge, err := otel.Meter("billet/certs").Int64Gauge(name, metric.WithDescription(description))
	if err != nil {
		otel.Handle(err)
		return
	}
	gauge.Record(context.Background(), value, metric.WithAttributes(labels...))
}
