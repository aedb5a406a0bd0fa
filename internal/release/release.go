// Package release is what the controller, the allocator and the command line must agree on about a FleetRollout.
package release

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// VersionLabel, on a Fleet's template, names its release.
const VersionLabel = "app.kubernetes.io/version"

// ReasonAtZero is that of a release whose Fleet wants no servers. Promoting it past its last step completes it untried.
const ReasonAtZero = "AtZero"

// Digest identifies a template as it is spelt.
func Digest(template *agonesv1.GameServerTemplate) string {
	text, _ := json.Marshal(template) // it was decoded from JSON
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// Name returns the name of the release whose template has these labels and this digest.
func Name(labels map[string]string, digest string) string {
	return cmp.Or(labels[VersionLabel], digest[:min(len(digest), 10)])
}

// Fraction reads a percentage such as "5%" as 0.05. Admission refuses any other text, which reads as 0.
func Fraction(percentage string) float64 {
	number, _ := strconv.ParseFloat(strings.Trim(percentage, " %"), 64)
	return number / 100
}

// WaveOf returns a cluster's wave, counting from 0. One that is in none comes after the last.
func WaveOf(waves []rolloutv1.Wave, cluster string) int {
	if i := slices.IndexFunc(waves, func(wave rolloutv1.Wave) bool { return slices.Contains(wave, cluster) }); i >= 0 {
		return i
	}
	return len(waves)
}

// Governing returns the one of a namespace's FleetRollouts that governs a Fleet, or nil. It is the oldest.
func Governing(rollouts []*rolloutv1.FleetRollout, fleet string) *rolloutv1.FleetRollout {
	var oldest *rolloutv1.FleetRollout
	for _, r := range rollouts {
		if r.Spec.FleetName == fleet && (oldest == nil || before(r, oldest)) {
			oldest = r
		}
	}
	return oldest
}

// before puts one that already governs first among those of the same second.
func before(a, b *rolloutv1.FleetRollout) bool {
	idle := func(r *rolloutv1.FleetRollout) int { return 1 - min(len(r.Status.Phase), 1) }
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), idle(a)-idle(b), cmp.Compare(a.Name, b.Name)) < 0
}
