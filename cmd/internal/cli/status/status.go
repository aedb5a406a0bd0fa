// Package status says which region is unwell, why, and what to do about it.
package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/policy"
)

// ExpiryWarning is how long before a certificate expires that is worth saying.
const ExpiryWarning = 30 * 24 * time.Hour

// Health is a cluster's state in one word.
type Health string

// The states.
const (
	Ready Health = "Ready"
	// Full is in good health, with no Ready server.
	Full    Health = "Full"
	Drained Health = "Drained"
	// Absent is in good health, and reports no such Fleet. Only a FleetRow has it.
	Absent Health = "Absent"
	Unwell Health = "Unwell"
	// Unknown means that no allocator has reported on the policy as it now stands.
	Unknown Health = "Unknown"
)

// ReasonLocal marks the policy for the cluster that was asked.
const ReasonLocal = "Local"

// ReasonDuplicate marks a policy that is passed over for another with its clusterName.
const ReasonDuplicate = "DuplicateClusterName"

// The reasons that this package treats apart. The first two are the allocator's.
const (
	reasonPeerRefused = "PeerServiceRefused"
	reasonConnecting  = "Connecting"
	reasonNoStatus    = "NoStatus"
	reasonOutdated    = "Outdated"
)

// Report is the federation as one cluster sees it.
type Report struct {
	// Source is the context or endpoint that was asked.
	Source string `json:"source"`
	// Cluster, Replicas and PendingTakeBacks come only from an allocator.
	Cluster          string   `json:"cluster,omitempty"`
	Replicas         []string `json:"replicas,omitempty"`
	PendingTakeBacks uint32   `json:"pendingTakeBacks,omitempty"`
	// Requests comes only from an allocator too.
	Requests *Requests `json:"lastMinute,omitempty"`
	// Again has the flags that make `billet status` read the same source.
	Again string `json:"-"`
	// EveryContext has the flags that name a context for each cluster, if the kubeconfig has them all under the clusters' names.
	EveryContext string `json:"-"`
	// Namespace is the one that was asked for, or empty for all. NoNamespace says that it does not exist, if that is known.
	Namespace   string `json:"-"`
	NoNamespace string `json:"noNamespace,omitempty"`
	// Unseen says why other namespaces' policies, which may lead to a drained cluster, were not read.
	Unseen string `json:"unseen,omitempty"`
	// Starting counts the servers that are starting in the cluster that was asked, by namespace and Fleet.
	Starting map[[2]string]int `json:"-"`
	// Stale says why the rows may be out of date.
	Stale   string    `json:"stale,omitempty"`
	SoldOut []SoldOut `json:"soldOut,omitempty"`
	Rows    []Row     `json:"policies"`
}

// Row is one policy's cluster.
type Row struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	Cluster   string `json:"cluster"`
	Region    string `json:"region"`
	Priority  int32  `json:"priority"`
	Weight    int64  `json:"weight"`
	Health    Health `json:"health"`
	Reason    string `json:"reason,omitempty"`
	Message   string `json:"message,omitempty"`
	// JoinsOnly means that it is drained, and that its running matches can be joined.
	JoinsOnly bool `json:"joinsOnly,omitempty"`
	// StillSentBy names what sends new matches to the cluster, though this policy is drained.
	StillSentBy []string `json:"stillSentBy,omitempty"`
	// Since is when it last became Ready, or ceased to be.
	Since time.Time `json:"since,omitzero"`
	// Share is its part of the requests now, from 0 to 1.
	Share     float64 `json:"share"`
	Available *int64  `json:"available,omitempty"`
	// Matches counts those running. It is unset if the cluster does not say.
	Matches *int64  `json:"matches,omitempty"`
	Fleets  []Fleet `json:"fleets,omitempty"`
	// FleetsComplete means that Fleets leaves nothing out.
	FleetsComplete    bool       `json:"fleetsComplete,omitempty"`
	RoundTrip         string     `json:"roundTrip,omitempty"`
	CertificateExpiry time.Time  `json:"certificateExpiry,omitzero"`
	Difference        Difference `json:"difference,omitzero"`
}

// Fleet counts one Fleet's servers in a cluster.
type Fleet struct {
	Name      string `json:"name"`
	Ready     uint32 `json:"ready"`
	Allocated uint32 `json:"allocated"`
}

// Usable reports whether requests may be served there, as far as is known.
func (r Row) Usable() bool { return r.Weight > 0 && r.Health != Unwell }

// Has reports whether the cluster is known to have a Fleet.
func (r Row) Has(fleet string) bool {
	return slices.ContainsFunc(r.Fleets, func(f Fleet) bool { return f.Name == fleet })
}

// Clusters names the rows' clusters, sorted and each once.
func Clusters(rows []Row) (names []string) {
	for _, row := range rows {
		names = append(names, row.Cluster)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// OK reports whether every cluster is known to be well or drained, each namespace has one to use, and requests are served.
func (r Report) OK() bool {
	return r.Stale == "" && !r.Requests.failing() && len(r.Rows) > 0 && len(r.Stranded()) == 0 &&
		!slices.ContainsFunc(r.SoldOut, func(out SoldOut) bool { return out.Refusing }) &&
		!slices.ContainsFunc(r.Rows, func(row Row) bool {
			return row.Health == Unwell || row.Reason == reasonNoStatus || row.Difference.Problem
		})
}

// Steady leaves out what differs on every look: round trips, and the wording of errors.
func (r Report) Steady() Report {
	r.Rows, r.Requests = slices.Clone(r.Rows), r.Requests.steady()
	for i := range r.Rows {
		row := &r.Rows[i]
		if row.RoundTrip = ""; strings.Contains(row.Message, alsoUnwell) {
			row.Message = alsoUnwell
		} else {
			row.Message = ""
		}
	}
	r.Stale, _, _ = strings.Cut(r.Stale, ":")
	return r
}

// Stranded names the namespaces whose policies allow no usable cluster.
func (r Report) Stranded() (namespaces []string) {
	usable := map[string]bool{}
	for _, row := range r.Rows {
		usable[row.Namespace] = usable[row.Namespace] || row.Usable() || row.Reason == reasonWrongCluster && row.Weight > 0
	}
	for namespace, ok := range usable {
		if !ok {
			namespaces = append(namespaces, namespace)
		}
	}
	slices.Sort(namespaces)
	return namespaces
}

func (r *Row) judge(ready bool) {
	switch {
	case r.Weight == 0:
		r.Health = Drained
	case r.Reason == reasonNoStatus, r.Reason == reasonOutdated, r.Reason == reasonConnecting:
		r.Health = Unknown
	case !ready:
		r.Health = Unwell
	case r.Available != nil && *r.Available == 0:
		r.Health = Full
	default:
		r.Health = Ready
	}
}

// FromAllocator reads an allocator's own answer.
func FromAllocator(endpoint, namespace string, reply *billetv1.StatusResponse) Report {
	report := Report{
		Source: endpoint, Cluster: reply.GetCluster(), Replicas: reply.GetReplicas(),
		PendingTakeBacks: reply.GetPendingTakeBacks(), Rows: []Row{}, Requests: requestsFrom(reply.GetLastMinute()),
		Namespace: namespace, Unseen: "an endpoint shows only one", Starting: map[[2]string]int{},
	}
	for _, fleet := range reply.GetFleets() {
		report.Starting[[2]string{namespace, fleet.GetFleet()}] = int(fleet.GetStarting())
	}
	for _, p := range reply.GetPolicies() {
		row := Row{
			Namespace: namespace, Policy: p.GetPolicy(), Cluster: p.GetCluster(), Region: p.GetRegion(), Priority: p.GetPriority(),
			Weight: p.GetWeight(), Reason: p.GetReason(), Message: p.GetMessage(), Share: p.GetShare(), JoinsOnly: p.GetJoinsOnly(),
		}
		if p.Available != nil {
			row.Available = new(int64(p.GetAvailable()))
		}
		if p.GetRoundTrip() != nil {
			row.RoundTrip = fmt.Sprintf("%dms", p.GetRoundTrip().AsDuration().Round(time.Millisecond).Milliseconds())
		}
		if p.GetCertificateExpiry() != nil {
			row.CertificateExpiry = p.GetCertificateExpiry().AsTime()
		}
		for _, fleet := range p.GetFleets() {
			row.Fleets = append(row.Fleets, Fleet{fleet.GetFleet(), fleet.GetReady(), fleet.GetAllocated()})
		}
		row.FleetsComplete = p.GetFleetsComplete()
		row.countMatches()
		row.Difference = differenceFromAllocator(p.GetComparison())
		row.judge(p.GetReady())
		report.Rows = append(report.Rows, row)
	}
	for _, out := range reply.GetSoldOut() {
		report.SoldOut = append(report.SoldOut, SoldOut{namespace, out.GetFleet(), out.GetRefusing()})
	}
	report.FindSenders(report.Rows)
	return report
}

// FromPolicies reads what allocators have written on policies, in order of namespace, priority and name.
func FromPolicies(policies []*multiclusterv1.GameServerAllocationPolicy) []Row {
	rows := []Row{}
	for _, group := range kubeclient.ByNamespace(policies) {
		table := policy.NewTable(group, "")
		seen, first := make([]policy.Observation, len(group)), len(rows)
		for i, p := range table.Policies {
			row := readStatus(p, group[slices.IndexFunc(group, func(r *multiclusterv1.GameServerAllocationPolicy) bool { return r.Name == p.Name })])
			if row.Health == Unwell && row.Reason != ReasonDuplicate && row.Reason != reasonWrongCluster {
				seen[i].Outlook = policy.Down
			} else if row.Health == Full {
				seen[i].Outlook = policy.LooksFull
			}
			rows = append(rows, row)
		}
		plan := table.Plan(policy.Request{}, seen)
		for _, step := range plan.Steps {
			rows[first+step.Index].Share = plan.Share(step)
		}
	}
	return rows
}

func readStatus(p policy.Policy, resource *multiclusterv1.GameServerAllocationPolicy) Row {
	status := resource.Status
	row := Row{
		Namespace: resource.Namespace, Policy: p.Name, Cluster: p.Cluster, Region: p.Region,
		Priority: p.Priority, Weight: p.Weight, RoundTrip: status.RoundTrip, JoinsOnly: p.JoinsOnly, Difference: differenceFromPolicy(resource),
	}
	if status.Available != nil {
		row.Available = new(int64(*status.Available))
	}
	for _, fleet := range status.Fleets {
		row.Fleets = append(row.Fleets, Fleet{fleet.Name, uint32(fleet.Ready), uint32(fleet.Allocated)})
	}
	// Counts from before an edit cannot show that a drain has left the cluster empty.
	row.FleetsComplete = status.FleetsComplete && status.ObservedGeneration == resource.Generation
	row.countMatches()
	row.CertificateExpiry = cmp.Or(status.CertificateExpiry, &metav1.Time{}).Time
	ready := meta.FindStatusCondition(status.Conditions, "Ready")
	switch {
	case ready == nil && p.Invalid != nil:
		row.Reason, row.Message = "InvalidPolicy", p.Invalid.Error()
	case ready == nil:
		row.Reason, row.Message = reasonNoStatus, "no allocator has reported on it"
	case ready.ObservedGeneration != resource.Generation && !stillUnwell(ready):
		row.Reason, row.Message = reasonOutdated, "the allocator has yet to report on its last edit"
	default:
		row.Reason, row.Message, row.Since = ready.Reason, ready.Message, ready.LastTransitionTime.Time
	}
	row.judge(ready != nil && ready.Status == metav1.ConditionTrue && ready.Reason != string(Drained))
	return row
}

// stillUnwell reports whether an old condition tells of a fault. Editing the policy may not have cured it.
func stillUnwell(ready *metav1.Condition) bool {
	if ready.Reason == string(Drained) {
		return strings.Contains(ready.Message, alsoUnwell)
	}
	return ready.Status != metav1.ConditionTrue
}

// alsoUnwell is how the allocator adds a fault to a drained policy's message.
const alsoUnwell = "(it is also "
