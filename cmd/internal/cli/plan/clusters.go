package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/policy"
)

const endpointsField = connection + ".allocationEndpoints"

// written is a policy with where it was read.
type written struct {
	*policy.Policy
	source   object
	resource *resource
	// clusterName may be empty, where Cluster is then the policy's name.
	clusterName string
}

// checkClusters finds the policies that are sound alone, but do not lead each cluster's name to one cluster of its own.
func (f *Files) checkClusters() {
	for _, group := range kubeclient.ByNamespace(f.Policies) {
		table := policy.NewTable(group, "")
		policies := make([]written, len(group))
		for i := range table.Policies {
			r := named(group, table.Policies[i].Name)
			policies[i] = written{&table.Policies[i], f.sources[r], r, strings.TrimSpace(r.Spec.ConnectionInfo.ClusterName)}
		}
		f.checkSharedEndpoints(policies)
		f.checkMissingEndpoints(policies)
		f.checkSharedNames(policies)
	}
}

// flag reports a mistake or, where the files may be right, a warning.
func (f *Files) flag(mistake bool, p written, path, format string, args ...any) {
	if mistake {
		p.source.failAt(path, format, args...)
	} else {
		f.warnf("%s:%d: %s", p.source.file, p.source.line(path), fmt.Sprintf(format, args...))
	}
}

func (p written) String() string {
	return fmt.Sprintf("policy %s (%s:%d)", p.Name, p.source.file, p.source.node.Line)
}

// addresses has one spelling for each endpoint.
func (p written) addresses() (addresses []string) {
	for _, endpoint := range p.Endpoints {
		host, port, _ := net.SplitHostPort(endpoint) // the policy package made it
		if ip, err := netip.ParseAddr(host); err == nil {
			host = ip.Unmap().String()
		}
		addresses = append(addresses, net.JoinHostPort(strings.TrimSuffix(host, "."), strings.TrimLeft(port, "0")))
	}
	return addresses
}

func (f *Files) checkSharedEndpoints(policies []written) {
	users := map[string][]written{}
	for _, p := range policies {
		for _, address := range p.addresses() {
			others := slices.DeleteFunc(slices.Clone(users[address]), func(other written) bool { return other.Cluster == p.Cluster })
			if i := slices.IndexFunc(others, func(other written) bool { return other.Namespace == p.Namespace }); i >= 0 {
				f.flag(true, p, endpointsField, "cluster %q has the endpoint %s, and so has %q in %s, so one's matches would go to the other; "+
					"give each its own endpoint", p.Cluster, address, others[i].Cluster, others[i])
			} else if len(others) > 0 {
				f.flag(false, p, endpointsField, "cluster %q has the endpoint %s, and so has %q in %s; "+
					"that is right only if they are two namespaces of one cluster", p.Cluster, address, others[0].Cluster, others[0])
			}
			users[address] = append(users[address], p)
		}
	}
}

// checkMissingEndpoints knows that a policy without endpoints means whichever cluster reads it.
func (f *Files) checkMissingEndpoints(policies []written) {
	self := f.input.ClusterName
	local := slices.DeleteFunc(slices.Clone(policies), func(p written) bool {
		return p.clusterName == "" || len(p.Endpoints) > 0 && p.clusterName != self
	})
	if own := slices.IndexFunc(local, func(p written) bool { return p.clusterName == self }); own > 0 {
		local[0], local[own] = local[own], local[0]
	}
	hasRemote := slices.ContainsFunc(policies, func(p written) bool { return len(p.Endpoints) > 0 })
	for i, p := range local {
		rival := slices.IndexFunc(local[:i], func(other written) bool { return other.Cluster != p.Cluster && other.Namespace == p.Namespace })
		switch {
		case p.clusterName == self:
		case rival >= 0:
			f.flag(true, p, endpointsField, "cluster %q has no endpoints, which means the allocator's own cluster, but that is %q in %s; "+
				"give each remote cluster its endpoint", p.Cluster, local[rival].Cluster, local[rival])
		case self != "":
			f.flag(false, p, endpointsField, "cluster %q has no endpoints, so its matches would stay in %q; "+
				"give it its endpoint, unless the two are one cluster", p.Cluster, self)
		case hasRemote:
			f.flag(false, p, endpointsField, "cluster %q has no endpoints, so any other region that applies this would keep its matches; "+
				"give it its endpoint, or say which region the files are for with --cluster-name", p.Cluster)
		}
	}
}

// checkSharedNames finds the policies that go unused because another has their clusterName.
func (f *Files) checkSharedNames(policies []written) {
	shares, apart := sharesOf(policies, false), sharesOf(policies, true)
	used := map[string]written{}
	for _, p := range policies {
		if _, taken := used[p.clusterName]; !taken && p.Weight > 0 {
			used[p.clusterName] = p
		}
	}
	for _, p := range policies {
		first, taken := used[p.clusterName]
		if !taken || first.Name == p.Name {
			continue
		}
		now, meant := shares[first.Name]+shares[p.Name], apart[first.Name]+apart[p.Name]
		elsewhere := len(p.Endpoints)+len(first.Endpoints) > 0 &&
			!slices.ContainsFunc(p.addresses(), func(address string) bool { return slices.Contains(first.addresses(), address) })
		changesShares := display.Percent(now) != display.Percent(meant)
		if p.Weight == 0 && (p.Priority != first.Priority || !changesShares) {
			continue
		}
		effect := "this one is never asked"
		if changesShares {
			effect += fmt.Sprintf(", and the two get %s of requests instead of %s", display.Percent(now), display.Percent(meant))
		}
		const path, same = connection + ".clusterName", "policy %s has the same clusterName (%s) as %s, so "
		name := cmp.Or(p.clusterName, "none")
		if maps.Equal(selectable(p), selectable(first)) {
			f.flag(elsewhere || changesShares, p, path, same+"%s; give each cluster its own name, and one policy", p.Name, name, first, effect)
		} else {
			f.flag(false, p, path, same+"unless a request's policySelector tells them apart, %s", p.Name, name, first, effect)
		}
	}
}

// selectable returns the labels that were put there for a policySelector.
func selectable(p written) map[string]string {
	kept := maps.Clone(p.resource.Labels)
	delete(kept, multiclusterv1.RegionLabel)
	return kept
}

// sharesOf gives each policy's share: as written or, with apart, if no two had one clusterName.
func sharesOf(policies []written, apart bool) map[string]float64 {
	resources := make([]*resource, len(policies))
	for i, p := range policies {
		if resources[i] = p.resource.DeepCopy(); apart {
			resources[i].Spec.ConnectionInfo.ClusterName = p.Name
		}
	}
	shares := map[string]float64{}
	for _, row := range newPlanner(resources, labels.Everything()).rows() {
		shares[row.Policy] = row.Share
	}
	return shares
}
