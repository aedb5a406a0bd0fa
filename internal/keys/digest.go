// Package keys is all that Billet knows of a caller's key: its digest, who holds a server for it,
// which of several holders wins, and the lock that lets one request at a time use it.
package keys

import (
	"crypto/sha256"

	"github.com/billet-project/billet/api/claim"
)

// Digests are stored in claim records and sent between regions, so how they are made can never change.

// Sum returns the digest of any content.
func Sum(content []byte) claim.ID {
	sum := sha256.Sum256(content)
	return claim.ID(sum[:len(claim.ID{})])
}

// Text is what a key's digest is made from. A namespace holds no slash.
func Text(namespace, key string) string { return namespace + "/" + key }

// Digest returns the digest of a caller's key.
func Digest(namespace, key string) claim.ID { return Sum([]byte(Text(namespace, key))) }

// HideAttempt names an attempt to a caller that is not a region. Only the id itself can take the attempt back.
func HideAttempt(id claim.ID) claim.ID { return Sum(append([]byte("attempt:"), id[:]...)) }

// SameAttempt reports whether two names, each an id or a hidden one, are of one attempt.
func SameAttempt(a, b claim.ID) bool { return a == b || HideAttempt(a) == b || a == HideAttempt(b) }
