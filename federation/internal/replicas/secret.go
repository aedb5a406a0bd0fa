package replicas

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	secretName  = "billet-gossip"
	secretField = "key"
	secretBytes = 32
)

// loadSecret returns what the replicas share. The first to ask creates it, so no installer has to.
func loadSecret(ctx context.Context, secrets corev1client.SecretInterface) ([]byte, error) {
	secret, err := secrets.Get(ctx, secretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		key := make([]byte, secretBytes)
		_, _ = rand.Read(key)
		secret, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: secretName},
			Data:       map[string][]byte{secretField: key},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("reading or creating Secret %s: %w", secretName, err)
	}
	if len(secret.Data[secretField]) < secretBytes {
		return nil, fmt.Errorf("the Secret %s has under %d bytes in %q; delete it and restart the allocators",
			secretName, secretBytes, secretField)
	}
	return secret.Data[secretField], nil
}

// deriveKeys returns the gossip key, and TLS settings that accept only holders of the same secret.
// Replicas thus trust each other whatever the gateway's certificates are.
func deriveKeys(secret []byte) ([]byte, *tls.Config, error) {
	const name = "replica.billet.dev"
	gossip, gossipErr := hkdf.Key(sha256.New, secret, nil, "gossip", 32)
	seed, seedErr := hkdf.Key(sha256.New, secret, nil, "tls", ed25519.SeedSize)
	if err := errors.Join(gossipErr, seedErr); err != nil {
		return nil, nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	// Ed25519 signatures are deterministic, so every replica makes the same certificate.
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{name},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(leaf)
	return gossip, &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}},
		ServerName:   name, RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
