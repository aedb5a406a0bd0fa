// Package policy decides which clusters to ask for a game server, and in
// what order. It reads no clock and opens no connection, so the same
// inputs always give the same order.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

const maxEndpoints = 16

// Policy is a GameServerAllocationPolicy, checked and ready for planning.
type Policy struct {
	Name string
	// Cluster is the policy's clusterName or, if it has none, its own name.
	Cluster  string
	Region   string
	Priority int32
	Weight   int64
	// JoinsOnly means that the weight is 0, and that the cluster's running matches can still be joined.
	JoinsOnly bool
	// Namespace is where to allocate in the cluster.
	Namespace string
	// Endpoints are host:port addresses. None means the allocator's own cluster.
	Endpoints  []string
	SecretName string
	ServerCA   []byte
	// Timeout bounds one attempt. Zero leaves it to the allocator.
	Timeout time.Duration
	// Invalid says why the policy cannot be used, and how to mend it.
	Invalid error

	labels labels.Set
	// joinWeight is the weight before the drain, by which joins go on being shared.
	joinWeight int64
	// group is shared by the policies with one clusterName.
	group int
	hash  uint64
	// rankWords are made once, since every allocation's log line has them.
	rankWords string
}

// Table holds one namespace's policies, in order of priority and then name.
type Table struct {
	Policies []Policy
}

// NewTable prepares policies for an allocator in the cluster named self, which may be empty.
func NewTable(resources []*multiclusterv1.GameServerAllocationPolicy, self string) *Table {
	table := &Table{Policies: make([]Policy, len(resources))}
	groups := map[string]int{}
	for i, resource := range resources {
		name := strings.TrimSpace(resource.Spec.ConnectionInfo.ClusterName)
		if _, seen := groups[name]; !seen {
			groups[name] = len(groups)
		}
		table.Policies[i] = newPolicy(resource, name, self)
		table.Policies[i].group = groups[name]
	}
	slices.SortFunc(table.Policies, func(a, b Policy) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Name, b.Name))
	})
	return table
}

func newPolicy(resource *multiclusterv1.GameServerAllocationPolicy, clusterName, self string) Policy {
	info := resource.Spec.ConnectionInfo
	p := Policy{
		Name:       resource.Name,
		Cluster:    cmp.Or(clusterName, resource.Name),
		Priority:   resource.Spec.Priority,
		Weight:     resource.Spec.Weight,
		Namespace:  cmp.Or(strings.TrimSpace(info.Namespace), resource.Namespace),
		SecretName: strings.TrimSpace(info.SecretName),
		ServerCA:   info.ServerCA,
		labels:     resource.Labels,
	}
	p.Region = cmp.Or(resource.Labels[multiclusterv1.RegionLabel], p.Cluster)
	p.rankWords = describeRank(p.Priority, p.Weight)
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(p.Cluster))
	p.hash = mix(hash.Sum64())

	var endpointErr, timeoutErr, joinsErr error
	if self == "" || clusterName != self {
		p.Endpoints, endpointErr = parseEndpoints(info.AllocationEndpoints)
	}
	p.Timeout, timeoutErr = parseTimeout(resource.Annotations[multiclusterv1.TimeoutAnnotation])
	if p.Weight == 0 {
		p.JoinsOnly, joinsErr = parseAllowJoins(resource.Annotations[multiclusterv1.AllowJoinsAnnotation])
		former, _ := strconv.ParseInt(strings.TrimSpace(resource.Annotations[multiclusterv1.DrainedWeightAnnotation]), 10, 64)
		p.joinWeight = max(former, 1)
	}
	p.Invalid = cmp.Or(endpointErr, timeoutErr, joinsErr, checkRank(resource.Spec))
	return p
}

func checkRank(spec multiclusterv1.PolicySpec) error {
	switch {
	case spec.Priority < 0:
		return errors.New("spec.priority is negative; use 0 or more, lowest first")
	case spec.Weight < 0:
		return errors.New("spec.weight is negative; use 0 to drain, or more")
	}
	return nil
}

func parseAllowJoins(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true":
		return true, nil
	case "false", "":
		return false, nil
	}
	return false, fmt.Errorf("annotation %s is %.80q; give true or false", multiclusterv1.AllowJoinsAnnotation, text)
}

func parseTimeout(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, nil
	}
	timeout, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("annotation %s is %q; give a positive duration with its unit, such as 750ms or 2s",
			multiclusterv1.TimeoutAnnotation, text)
	}
	return timeout, nil
}

func parseEndpoints(texts []string) ([]string, error) {
	const field = "spec.connectionInfo.allocationEndpoints"
	if len(texts) > maxEndpoints {
		return nil, fmt.Errorf("%s has %d entries; keep at most %d", field, len(texts), maxEndpoints)
	}
	var endpoints []string
	for i, text := range texts {
		endpoint, ok := parseEndpoint(strings.TrimSpace(text))
		if !ok {
			return nil, fmt.Errorf("%s[%d] is %q; give host or host:port, with no scheme or path", field, i, text)
		}
		if !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints, nil
}

func parseEndpoint(text string) (string, bool) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), "443"
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", false
	}
	if _, err := netip.ParseAddr(host); err != nil {
		host = strings.ToLower(host)
		if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(host, "."))) > 0 {
			return "", false
		}
	}
	return net.JoinHostPort(host, port), true
}
