package peers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/billet-project/billet/federation/internal/mirror"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/policy"
)

// firstRead is how long a new policy waits for its Secret before it counts as missing.
const firstRead = 500 * time.Millisecond

// trust is what one policy presents and trusts.
type trust struct {
	own   *tls.Certificate
	roots []*x509.Certificate
}

type fingerprint [sha256.Size]byte

// fingerprint is the same for the same content, whichever Secret it came from. A certificate has only one key.
func (c trust) fingerprint() fingerprint {
	hash := sha256.New()
	if c.own != nil {
		hash.Write(slices.Concat(c.own.Certificate...))
	}
	roots := slices.SortedFunc(slices.Values(c.roots), func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) })
	for _, root := range slices.CompactFunc(roots, (*x509.Certificate).Equal) {
		hash.Write([]byte{0})
		hash.Write(root.Raw)
	}
	return fingerprint(hash.Sum(nil))
}

// config trusts the system's roots only if the policy brings none.
func (c trust) config() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", certs.OnlyGRPC}}
	if len(c.roots) > 0 {
		config.RootCAs = (&certs.Material{Roots: c.roots}).Pool()
	}
	if c.own != nil {
		config.Certificates = []tls.Certificate{*c.own}
		// Otherwise it is withheld when the server names other CAs, and a listed self-signed one may not be named.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.own, nil }
	}
	return config
}

// secrets follows the Secrets that policies name, each by name, so that no other is ever read.
type secrets struct {
	ctx      context.Context
	config   Config
	onChange func()
	followed map[types.NamespacedName]*secret
}

type secret struct {
	mirror     *mirror.Mirror[corev1.Secret]
	stop       context.CancelFunc
	since      time.Time
	lastWanted time.Time
	// read is the version last parsed, good the last that parsed well, and problem what was wrong with read.
	read    *corev1.Secret
	good    *certs.Material
	problem error
}

func newSecrets(ctx context.Context, config Config, onChange func()) secrets {
	return secrets{ctx: ctx, config: config, onChange: onChange, followed: map[types.NamespacedName]*secret{}}
}

func (s secrets) follow(namespace, name string) *secret {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if s.followed[key] == nil {
		ctx, stop := context.WithCancel(s.ctx)
		s.followed[key] = &secret{stop: stop, since: time.Now(), mirror: mirror.Start[corev1.Secret](ctx, mirror.Config{
			Resource: s.config.Client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace),
			Fields:   fields.OneTermEqualSelector("metadata.name", name).String(),
			OnChange: s.onChange, Logger: s.config.Logger,
		})}
	}
	s.followed[key].lastWanted = time.Now()
	return s.followed[key]
}

func (s secrets) keep(namespace, name string, now time.Time) {
	if followed := s.followed[types.NamespacedName{Namespace: namespace, Name: name}]; followed != nil {
		followed.lastWanted = now
	}
}

func (s secrets) sweep(now time.Time) {
	for key, followed := range s.followed {
		if now.Sub(followed.lastWanted) > linger {
			followed.stop()
			delete(s.followed, key)
		}
	}
}

func awaitSecrets(ctx context.Context, wanted []*secret) {
	for _, s := range wanted {
		select {
		case <-s.mirror.Settled():
		case <-time.After(time.Until(s.since.Add(firstRead))):
		case <-ctx.Done():
		}
	}
}

func (s secrets) credentials(namespace string, p *policy.Policy) (trust, *Fault) {
	material := s.config.Identity.Current()
	if p.SecretName != "" {
		var fault *Fault
		if material, fault = s.material(namespace, p.SecretName); fault != nil {
			return trust{}, fault
		}
	}
	extra, err := certs.Parse(nil, nil, p.ServerCA)
	if err != nil {
		return trust{}, &Fault{
			Reason: InvalidPolicy, Cause: fmt.Sprintf("spec.connectionInfo.serverCa: %v", err), Cure: "give a PEM certificate, in base64",
		}
	}
	return trust{own: material.Certificate, roots: slices.Concat(material.Roots, extra.Roots)}, nil
}

// material returns a Secret's last good content.
func (s secrets) material(namespace, name string) (*certs.Material, *Fault) {
	followed := s.follow(namespace, name)
	where := fmt.Sprintf("Secret %s/%s", namespace, name)
	found, err := followed.mirror.Items()
	switch {
	case len(found) == 0 && err != nil:
		return nil, &Fault{
			Reason: MissingSecret, Cause: fmt.Sprintf("%s cannot be read: %v", where, err), Cure: "let the allocator list and watch it",
		}
	case len(found) == 0:
		followed.good = nil
		return nil, &Fault{
			Reason: MissingSecret, Cause: where + " does not exist",
			Cure: "create it with tls.crt and tls.key, or remove secretName to use the allocator's own identity",
		}
	case found[0] != followed.read:
		followed.read = found[0]
		var material *certs.Material
		if material, followed.problem = parseSecret(found[0]); followed.problem == nil {
			followed.good = material
		} else if followed.good != nil {
			s.config.Logger.Error("keeping the last good certificate", "secret", where, "error", followed.problem)
		}
	}
	if followed.good == nil {
		return nil, &Fault{Reason: InvalidSecret, Cause: fmt.Sprintf("%s: %v", where, followed.problem)}
	}
	return followed.good, nil
}

func parseSecret(secret *corev1.Secret) (*certs.Material, error) {
	material, err := certs.Parse(secret.Data[certs.CertFile], secret.Data[certs.KeyFile], secret.Data[certs.CAFile])
	if err == nil && material.Certificate == nil {
		return nil, fmt.Errorf("it has no client certificate; add %s and %s", certs.CertFile, certs.KeyFile)
	}
	return material, err
}
