// Package agreement finds the policies that disagree with other regions: one that leads to another cluster than it names,
// and those that differ from a peer's. It only reports, and changes no routing. It reads no clock and opens no connection.
package agreement

import (
	"strings"
	"unicode"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/policy"
)

const (
	// maxDescribed is for one namespace.
	maxDescribed = 256
	maxNameBytes = 253
)

// place is a namespace in a cluster.
type place struct{ cluster, namespace string }

// Describe returns what peers are told of a namespace's policies. resources are by name.
// Of several policies for one place, it describes the one that routing uses: the first with any weight.
func Describe(table *policy.Table, resources map[string]*multiclusterv1.GameServerAllocationPolicy) *peerv1.Policies {
	described, index := &peerv1.Policies{}, map[place]int{}
	for i := range table.Policies {
		p := &table.Policies[i]
		next := &peerv1.Policy{
			Cluster: p.Cluster, Namespace: p.Namespace, Priority: p.Priority, Weight: p.Weight, JoinsOnly: p.JoinsOnly,
			Local:  p.Invalid == nil && len(p.Endpoints) == 0,
			Region: resources[p.Name].Labels[multiclusterv1.RegionLabel],
			Exempt: strings.EqualFold(strings.TrimSpace(resources[p.Name].Annotations[multiclusterv1.CompareAnnotation]), "false"),
		}
		next.Drained = p.Weight == 0 && resources[p.Name].Annotations[multiclusterv1.DrainedWeightAnnotation] != ""
		at := place{p.Cluster, p.Namespace}
		if j, listed := index[at]; listed {
			exempt := described.Policies[j].GetExempt() || next.GetExempt()
			if described.Policies[j].GetWeight() == 0 && p.Weight > 0 {
				described.Policies[j] = next
			}
			kept := described.Policies[j]
			kept.Exempt, kept.Drained = exempt, kept.GetWeight() == 0 && (kept.GetDrained() || next.GetDrained())
		} else {
			index[at], described.Policies = len(described.Policies), append(described.Policies, next)
		}
	}
	return Bound(described)
}

// Bound returns a copy that is cut to size, with only printable text. Nil stays nil.
func Bound(said *peerv1.Policies) *peerv1.Policies {
	if said == nil {
		return nil
	}
	all := said.GetPolicies()
	bounded := &peerv1.Policies{Incomplete: said.GetIncomplete() || len(all) > maxDescribed}
	for _, p := range all[:min(len(all), maxDescribed)] {
		bounded.Policies = append(bounded.Policies, &peerv1.Policy{
			Cluster: printable(p.GetCluster()), Namespace: printable(p.GetNamespace()), Region: printable(p.GetRegion()),
			Priority: p.GetPriority(), Weight: max(p.GetWeight(), 0), JoinsOnly: p.GetJoinsOnly(), Local: p.GetLocal(), Exempt: p.GetExempt(),
			Drained: p.GetDrained(),
		})
	}
	return bounded
}

func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], ""))
}
