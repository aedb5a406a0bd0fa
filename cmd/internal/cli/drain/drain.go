// Package drain stops and resumes new matches in a cluster, by the weights of its policies. It touches no server.
package drain

import (
	"cmp"
	"context"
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

// Command is a drain or an undrain in one context.
type Command struct {
	Target
	// Namespace is empty for all.
	Namespace string
	Undrain   bool
	// Weight is for an undrain, and Force and AllowJoins are for a drain.
	Weight            int64
	Force, AllowJoins bool
}

// Decide says which edits to make, given the policies in the command's namespace. A drain sets weights to 0 and,
// unless forced, leaves every namespace a usable cluster. An undrain restores the weights that a drain kept.
func (c Command) Decide(policies []*resource) ([]Edit, error) {
	named, err := c.find(policies)
	if err != nil {
		return nil, err
	}
	rows := status.FromPolicies(policies)
	var edits []Edit
	for _, p := range named {
		remains := func(row status.Row) bool {
			return row.Namespace == p.Namespace && row.Usable() && !slices.ContainsFunc(named, is(row))
		}
		if !c.Undrain && p.Spec.Weight > 0 && !c.Force && !slices.ContainsFunc(rows, remains) {
			return nil, fmt.Errorf("draining %s would leave namespace %s no usable cluster, so every multi-cluster request would fail; "+
				"see `billet status`, or pass --force", c.Name, p.Namespace)
		}
		edits = append(edits, c.decideOne(p))
	}
	if c.Undrain && !slices.ContainsFunc(edits, func(e Edit) bool { return e.To > 0 }) {
		return nil, fmt.Errorf("%s was not drained by `billet drain`, so its former weight is unknown; pass --weight", c.Name)
	}
	return edits, nil
}

func (c Command) decideOne(p *resource) Edit {
	e := Edit{Namespace: p.Namespace, Policy: p.Name, From: p.Spec.Weight, AllowJoins: c.AllowJoins, resource: p}
	if c.Undrain {
		e.To = cmp.Or(p.Spec.Weight, c.Weight, formerWeight(p))
	}
	return e
}

// formerWeight is 0 if a drain has kept none.
func formerWeight(p *resource) int64 {
	former, err := strconv.ParseInt(strings.TrimSpace(p.Annotations[WeightAnnotation]), 10, 64)
	if err != nil {
		return 0
	}
	return max(former, 0)
}

// Apply makes the edits. If a policy has changed since it was read, Apply decides again.
// It returns every edit made or found needless, also when it fails part way.
func (c Command) Apply(ctx context.Context, cluster *kubeclient.Cluster) (done []Edit, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		policies, err := cluster.Policies(ctx, c.Namespace)
		if err != nil {
			return err
		}
		edits, err := c.Decide(policies)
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
