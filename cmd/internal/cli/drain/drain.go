// Package drain stops and resumes new matches in a cluster, by the weights of its policies. It touches no server.
package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// WeightAnnotation keeps a drained policy's former weight.
const WeightAnnotation = multiclusterv1.DrainedWeightAnnotation

type resource = multiclusterv1.GameServerAllocationPolicy

// Edit is the new weight of one policy.
type Edit struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	// AllowJoins keeps the running matches of a drained cluster open to players.
	AllowJoins bool `json:"allowJoins,omitempty"`

	resource *resource
}

// Decider says which edits to make, given the policies as they are.
type Decider func([]*resource) ([]Edit, error)

// Drain sets the named cluster's weights to 0. Unless forced, it leaves every namespace a usable cluster.
func Drain(name string, force, allowJoins bool) Decider {
	return func(policies []*resource) ([]Edit, error) {
		named, err := find(policies, name)
		if err != nil {
			return nil, err
		}
		rows := status.FromPolicies(policies)
		var edits []Edit
		for _, p := range named {
			remains := func(row status.Row) bool {
				return row.Namespace == p.Namespace && row.Usable() && !slices.ContainsFunc(named, is(row))
			}
			if p.Spec.Weight > 0 && !force && !slices.ContainsFunc(rows, remains) {
				return nil, fmt.Errorf("draining %s would leave namespace %s no usable cluster, so every multi-cluster request would fail; "+
					"see `billet status`, or pass --force", name, p.Namespace)
			}
			e := edit(p, 0)
			e.AllowJoins = allowJoins
			edits = append(edits, e)
		}
		return edits, nil
	}
}

// Undrain restores the weights that Drain kept. A weight above 0 is used in their place.
func Undrain(name string, weight int64) Decider {
	return func(policies []*resource) ([]Edit, error) {
		named, err := find(policies, name)
		if err != nil {
			return nil, err
		}
		var edits []Edit
		for _, p := range named {
			former, err := strconv.ParseInt(strings.TrimSpace(p.Annotations[WeightAnnotation]), 10, 64)
			switch {
			case p.Spec.Weight > 0:
				edits = append(edits, edit(p, p.Spec.Weight))
			case weight > 0:
				edits = append(edits, edit(p, weight))
			case err == nil && former > 0:
				edits = append(edits, edit(p, former))
			default: // it was 0 before the drain
				edits = append(edits, edit(p, 0))
			}
		}
		if !slices.ContainsFunc(edits, func(e Edit) bool { return e.To > 0 }) {
			return nil, fmt.Errorf("%s was not drained by `billet drain`, so its former weight is unknown; pass --weight", name)
		}
		return edits, nil
	}
}

func edit(p *resource, weight int64) Edit {
	return Edit{Namespace: p.Namespace, Policy: p.Name, From: p.Spec.Weight, To: weight, resource: p}
}

func is(row status.Row) func(*resource) bool {
	return func(p *resource) bool { return p.Namespace == row.Namespace && p.Name == row.Policy }
}

// find returns the policies of the cluster with this name or, failing that, of the region, or else the policy itself.
func find(policies []*resource, name string) ([]*resource, error) {
	rows := status.FromPolicies(policies)
	name = strings.TrimSpace(name)
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for _, nameOf := range []func(status.Row) string{
			func(row status.Row) string { return row.Cluster },
			func(row status.Row) string { return row.Region },
			func(row status.Row) string { return row.Policy },
		} {
			var named []*resource
			for _, row := range rows {
				if same(nameOf(row), name) {
					named = append(named, policies[slices.IndexFunc(policies, is(row))])
				}
			}
			if len(named) > 0 {
				return named, nil
			}
		}
	}
	if len(rows) == 0 {
		return nil, errors.New("that namespace has no policies; choose another with -n, or all with -A")
	}
	return nil, fmt.Errorf("no policy names a cluster or region %q; the clusters are %s", name, strings.Join(Clusters(policies), ", "))
}

// Clusters names the clusters that policies allow.
func Clusters(policies []*resource) (names []string) {
	for _, row := range status.FromPolicies(policies) {
		names = append(names, row.Cluster)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Apply makes the edits. If a policy has changed since it was read, Apply decides again.
// It returns every edit made or found needless, also when it fails part way.
func Apply(ctx context.Context, cluster *kubeclient.Cluster, namespace string, decide Decider) (done []Edit, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		policies, err := cluster.Policies(ctx, namespace)
		if err != nil {
			return err
		}
		edits, err := decide(policies)
		if err != nil {
			return err
		}
		for _, e := range edits {
			if slices.ContainsFunc(done, func(d Edit) bool { return d.resource.UID == e.resource.UID }) {
				continue
			}
			if err := e.write(ctx, cluster); err != nil {
				return cluster.Failed("editing policy "+e.Policy, err)
			}
			done = append(done, e)
		}
		return nil
	})
	return done, err
}

// Changes reports whether the edit has anything to write.
func (e Edit) Changes() bool {
	return e.From != e.To || !maps.Equal(e.edited().Annotations, e.resource.Annotations)
}

func (e Edit) edited() *resource {
	next := e.resource.DeepCopy()
	if next.Spec.Weight = e.To; e.To != 0 {
		delete(next.Annotations, WeightAnnotation)
	} else if e.From != 0 {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, WeightAnnotation, strconv.FormatInt(e.From, 10))
	}
	if e.AllowJoins {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, multiclusterv1.AllowJoinsAnnotation, "true")
	} else {
		delete(next.Annotations, multiclusterv1.AllowJoinsAnnotation)
	}
	return next
}

func (e Edit) write(ctx context.Context, cluster *kubeclient.Cluster) error {
	if !e.Changes() {
		return nil
	}
	return cluster.Patch(ctx, e.edited(), client.MergeFromWithOptions(e.resource, client.MergeFromWithOptimisticLock{}))
}
