package peers

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/agreement"
)

// description is what peers are told of a namespace's policies. outdated is closed when another takes its place.
type description struct {
	policies *peerv1.Policies
	outdated chan struct{}
}

func newDescription(policies *peerv1.Policies) *description {
	return &description{policies: policies, outdated: make(chan struct{})}
}

// Describe returns what peers are told of a namespace's policies, and a channel that is closed once that may have changed.
// It is nil until the policies have been read, and then the same pointer until they change.
func (d *Directory) Describe(namespace string) (*peerv1.Policies, <-chan struct{}) {
	current := d.current.Load()
	described := current.absent
	if table := current.tables[namespace]; table != nil {
		described = table.described
	}
	return described.policies, described.outdated
}

// inherit keeps the descriptions that have not changed, so that a write to one policy's status wakes no stream. It returns the rest.
func (s *snapshot) inherit(last *snapshot) (outdated []*description) {
	kept := 0
	for namespace, was := range last.tables {
		now := s.tables[namespace]
		if now != nil {
			kept++
		}
		if now != nil && proto.Equal(now.described.policies, was.described.policies) {
			now.described = was.described
		} else {
			outdated = append(outdated, was.described)
		}
	}
	if s.absent = last.absent; kept < len(s.tables) || last.absent.policies == nil {
		s.absent = newDescription(cmp.Or(last.absent.policies, &peerv1.Policies{}))
		outdated = append(outdated, last.absent)
	}
	return outdated
}

// Mismatches returns the policies that lead to a cluster of another name, by policy.
func (t *Table) Mismatches() map[string]agreement.Mismatch {
	var leads []agreement.Lead
	for i := range t.Routes {
		route := &t.Routes[i]
		unanswered := agreement.Lead{Policy: route.Name, Cluster: route.Cluster, Namespace: route.Namespace}
		leads = append(leads, unanswered)
		for _, endpoint := range route.Endpoints {
			lead, view := unanswered, endpoint.View()
			switch {
			case route.IsLocal():
				if route.Resource != nil && strings.TrimSpace(route.Resource.Spec.ConnectionInfo.ClusterName) != "" {
					lead.Answer = t.self
				}
			case view.Phase == Up:
				lead.Address, lead.Answer, lead.Policies = endpoint.Address, view.cluster, view.policies
			}
			leads = append(leads, lead)
		}
	}
	return agreement.Mismatches(leads)
}

// Compare says how the policies of a route's cluster differ from the table's. It is nil unless that cluster tells them now.
func (t *Table) Compare(route *Route) *billetv1.PolicyComparison {
	for _, endpoint := range route.Endpoints {
		if view := endpoint.View(); view.Phase == Up && view.policies != nil {
			return agreement.Compare(
				agreement.Region{Name: t.self, Namespace: t.namespace, Policies: t.described.policies},
				agreement.Region{Name: route.Cluster, Namespace: route.Namespace, Policies: view.policies})
		}
	}
	return nil
}
