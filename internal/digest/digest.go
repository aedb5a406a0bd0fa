// Package digest makes the digests that claim records store and regions exchange, so it can never change how.
package digest

import (
	"crypto/sha256"

	"github.com/billet-project/billet/api/claim"
)

// Of returns the digest of any content.
func Of(content []byte) claim.ID {
	sum := sha256.Sum256(content)
	return claim.ID(sum[:len(claim.ID{})])
}

// KeyText is what a key's digest is made from. A namespace holds no slash.
func KeyText(namespace, key string) string { return namespace + "/" + key }

// Key returns the digest of a caller's key.
func Key(namespace, key string) claim.ID { return Of([]byte(KeyText(namespace, key))) }

// Attempt names an attempt to a caller that is not a region. Only the id itself can take the attempt back.
func Attempt(id claim.ID) claim.ID { return Of(append([]byte("attempt:"), id[:]...)) }

// SameAttempt reports whether two names, each an id or its digest, are of one attempt.
func SameAttempt(a, b claim.ID) bool { return a == b || Attempt(a) == b || a == Attempt(b) }
