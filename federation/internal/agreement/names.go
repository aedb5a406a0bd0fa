package agreement

import (
	"cmp"
	"fmt"
	"slices"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// Lead is one endpoint of one policy, and who answers there.
type Lead struct {
	Policy, Cluster, Namespace string
	// Address is empty if the policy is served by the allocator's own cluster.
	Address string
	// Answer is the name that the cluster there gives itself, and Policies are its own. Either is unset if it does not say.
	Answer   string
	Policies *peerv1.Policies
}

// Mismatch is a policy that leads to a cluster of another name.
type Mismatch struct {
	// Wrong means that the two names are known to be two clusters. Otherwise they may be two names for one.
	Wrong bool
	// Message gives the cause and, after its last semicolon, the cure.
	Message string
}

// Mismatches judges the leads of one namespace, and returns the mismatches by policy.
func Mismatches(leads []Lead) map[string]Mismatch {
	// named has a policy that names each place, and reached those that get there under another name.
	named, reached, confirmed := map[place]string{}, map[place][]Lead{}, map[string]bool{}
	var strays []Lead
	for _, lead := range leads {
		at := place{lead.Cluster, lead.Namespace}
		named[at] = cmp.Or(named[at], lead.Policy)
		switch lead.Answer {
		case "":
		case lead.Cluster:
			confirmed[lead.Policy] = true
		default:
			at.cluster = lead.Answer
			reached[at], strays = append(reached[at], lead), append(strays, lead)
		}
	}
	found := map[string]Mismatch{}
	for _, lead := range strays {
		at := place{lead.Answer, lead.Namespace}
		twin := slices.IndexFunc(reached[at], func(other Lead) bool { return other.Cluster != lead.Cluster })
		switch {
		case found[lead.Policy].Wrong:
		case named[at] != "":
			found[lead.Policy] = lead.wrong("that is the cluster of policy " + named[at])
		case twin >= 0:
			found[lead.Policy] = lead.wrong("policy " + reached[at][twin].Policy + " leads there too")
		case confirmed[lead.Policy]:
			found[lead.Policy] = lead.wrong("its other endpoints lead elsewhere")
		case lead.disowned():
			found[lead.Policy] = lead.wrong("by that cluster's own policies, the two are different")
		case lead.Address != "":
			found[lead.Policy] = Mismatch{Message: fmt.Sprintf(
				"connected to %s, which calls itself %q and not %q; correct the endpoint or, if they are one cluster, use one name for it",
				lead.Address, printable(lead.Answer), lead.Cluster)}
		}
	}
	return found
}

// disowned reports whether the answering cluster has one policy for itself, and another for the cluster that the lead names.
func (l Lead) disowned() bool {
	return Region{Policies: l.Policies}.reaches(l.Cluster) && slices.ContainsFunc(l.Policies.GetPolicies(), (*peerv1.Policy).GetLocal)
}

func (l Lead) wrong(evidence string) Mismatch {
	cause, cure := "its endpoint "+l.Address+" leads to", "put the endpoint of %[2]q in its allocationEndpoints, "+
		"or correct that allocator's --cluster-name if the endpoint is right"
	if l.Address == "" {
		cause, cure = "it has no endpoints, so it leads to", "put the endpoint of %[2]q in its allocationEndpoints"
	}
	return Mismatch{Wrong: true, Message: fmt.Sprintf("%[1]s cluster %[3]q and not %[2]q (%[4]s), so its matches go to %[3]q; "+cure,
		cause, l.Cluster, printable(l.Answer), evidence)}
}
