package agreement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

const (
	maxDifferences = 10
	// wholePolicy stands for the field of a difference in which one region has no policy.
	wholePolicy     = "policy"
	present, absent = "present", "absent"

	drainCure = "run billet drain or billet undrain for every region%s, or if they are meant to differ, " +
		"annotate the policy of weight 0 with " + multiclusterv1.CompareAnnotation + "=false"
)

// Region is one side of a comparison.
type Region struct {
	// Name may be empty for the allocator's own cluster.
	Name string
	// Namespace holds the policies. A policy that leads to another namespace is compared with those of that one.
	Namespace string
	// Policies have been through Bound. They are nil if the region does not say.
	Policies *peerv1.Policies
}

// Compare says how a peer's policies differ from this region's. It returns nil if the peer does not say, or has none.
//
// The only problem is a drain that one of the two has not heard of. Any other difference may be the design, and is a note:
// so is a weight of 0 that `billet drain` did not set, as when one region never sends matches to another.
func Compare(here, there Region) *billetv1.PolicyComparison {
	if len(there.Policies.GetPolicies()) == 0 {
		return nil
	}
	there.Name = printable(there.Name)
	found := differences(newSide(here, there), newSide(there, here))
	if len(found) == 0 {
		return &billetv1.PolicyComparison{Reason: "Same", Message: "the policies of " + there.Name + " agree with this region's"}
	}
	shown := found[:min(len(found), maxDifferences)]
	comparison := &billetv1.PolicyComparison{
		Problem: found[0].GetProblem(), Reason: "Differ", Differences: shown, OmittedDifferences: uint32(len(found) - len(shown)),
	}
	ours, theirs, scope := "here", there.Name, ""
	if here.Namespace != there.Namespace {
		ours, scope = "in namespace "+here.Namespace+" here", " and both namespaces"
		theirs = "namespace " + printable(there.Namespace) + " of " + there.Name
	}
	var clauses []string
	for _, d := range shown {
		clauses = append(clauses, inWords(d, ours, theirs))
	}
	if omitted := comparison.GetOmittedDifferences(); omitted > 0 {
		clauses = append(clauses, fmt.Sprintf("and %d more", omitted))
	}
	if comparison.GetProblem() {
		comparison.Reason, clauses = "DrainDiffers", append(clauses, fmt.Sprintf(drainCure, scope))
	}
	comparison.Message = strings.Join(clauses, "; ")
	return comparison
}

// inWords is read back by `billet status`, which finds the differences in weight by their wording.
func inWords(d *billetv1.PolicyDifference, here, peer string) string {
	switch {
	case d.GetField() != wholePolicy:
		return fmt.Sprintf("cluster %q has %s %s %s and %s in %s", d.GetCluster(), d.GetField(), d.GetHere(), here, d.GetThere(), peer)
	case d.GetHere() == present:
		return fmt.Sprintf("cluster %q has a policy %s and none in %s", d.GetCluster(), here, peer)
	}
	return fmt.Sprintf("cluster %q has a policy in %s and none %s", d.GetCluster(), peer, here)
}

// side is a region's policies, under names that mean the same to the other.
type side struct {
	policies map[place]*peerv1.Policy
	// own is where it serves itself, if it does.
	own        place
	incomplete bool
	// spoke means that it names no other cluster.
	spoke bool
}

func newSide(region, other Region) side {
	s := side{policies: map[place]*peerv1.Policy{}, incomplete: region.Policies.GetIncomplete(), spoke: true}
	for _, p := range region.Policies.GetPolicies() {
		at := place{p.GetCluster(), p.GetNamespace()}
		if p.GetLocal() || at.cluster == region.Name {
			// A policy without endpoints may have any name, such as "local" in every region.
			if region.Name != "" && !region.names(region.Name) && !other.reaches(at.cluster) {
				at.cluster = region.Name
			}
			s.own = cmp.Or(s.own, at)
		} else {
			s.spoke = false
		}
		s.policies[at] = cmp.Or(s.policies[at], p)
	}
	if region.Name == "" && s.own != (place{}) && !other.reaches(s.own.cluster) {
		// Nothing tells which of the other's policies is for this region.
		delete(s.policies, s.own)
		s.incomplete = true
	}
	return s
}

func (r Region) names(cluster string) bool {
	return slices.ContainsFunc(r.Policies.GetPolicies(), func(p *peerv1.Policy) bool { return p.GetCluster() == cluster })
}

// reaches reports whether the region has a policy with endpoints for the cluster.
func (r Region) reaches(cluster string) bool {
	return slices.ContainsFunc(r.Policies.GetPolicies(), func(p *peerv1.Policy) bool { return p.GetCluster() == cluster && !p.GetLocal() })
}

// prefersItself reports whether the side asks itself before the other.
func (s side) prefersItself(other side) bool {
	own, theirs := s.policies[s.own], s.policies[other.own]
	return own != nil && theirs != nil && own.GetPriority() < theirs.GetPriority()
}

// differences has the problems first, and is otherwise by cluster.
func differences(here, there side) []*billetv1.PolicyDifference {
	places := slices.AppendSeq(slices.Collect(maps.Keys(here.policies)), maps.Keys(there.policies))
	slices.SortFunc(places, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.cluster, b.cluster), cmp.Compare(a.namespace, b.namespace))
	})
	// A spoke is not expected to know the other clusters, and has nowhere to drain to.
	meshed := !here.spoke && !there.spoke
	eachFirst := here.prefersItself(there) && there.prefersItself(here)

	var problems, notes []*billetv1.PolicyDifference
	for _, at := range slices.Compact(places) {
		ours, theirs := here.policies[at], there.policies[at]
		note := func(field, here, there string) {
			if here != there {
				notes = append(notes, &billetv1.PolicyDifference{Cluster: at.cluster, Field: field, Here: here, There: there})
			}
		}
		weights := [2]string{fmt.Sprint(ours.GetWeight()), fmt.Sprint(theirs.GetWeight())}
		switch {
		case ours.GetExempt() || theirs.GetExempt():
		case ours == nil:
			if meshed && !here.incomplete && theirs.GetWeight() > 0 {
				note(wholePolicy, absent, present)
			}
		case theirs == nil:
			if meshed && !there.incomplete && ours.GetWeight() > 0 {
				note(wholePolicy, present, absent)
			}
		case ours.GetWeight() == 0 && theirs.GetWeight() == 0:
			note("allow-joins", strconv.FormatBool(ours.GetJoinsOnly()), strconv.FormatBool(theirs.GetJoinsOnly()))
		case ours.GetWeight() == 0 || theirs.GetWeight() == 0:
			if meshed && (ours.GetDrained() || theirs.GetDrained()) {
				problems = append(problems, &billetv1.PolicyDifference{
					Cluster: at.cluster, Field: "weight", Here: weights[0], There: weights[1], Problem: true,
				})
			} else {
				note("weight", weights[0], weights[1])
			}
		case meshed:
			if !eachFirst || at != here.own && at != there.own {
				note("priority", fmt.Sprint(ours.GetPriority()), fmt.Sprint(theirs.GetPriority()))
			}
			note("weight", weights[0], weights[1])
			if a, b := cmp.Or(ours.GetRegion(), at.cluster), cmp.Or(theirs.GetRegion(), at.cluster); !strings.EqualFold(a, b) {
				note("region", a, b)
			}
		}
	}
	return append(problems, notes...)
}
