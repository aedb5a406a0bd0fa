package request

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

var counterActions = []string{"Increment", "Decrement"}

func (c *checker) allocation(at field.Path, r *allocation.AllocationRequest) {
	if r == nil {
		c.fail(at, "is required; it holds the namespace and the selectors")
		return
	}
	c.size(at, proto.Size(r), MaxBytes)
	c.namespace(at.Child("namespace"), &r.Namespace)
	c.enum(at.Child("scheduling"), r.Scheduling)
	c.labels(at.Child("multiClusterSetting.policySelector.matchLabels"), r.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels())
	c.foldSelectors(at, r)
	c.foldMetadata(at, r)
	if c.within(at.Child("priorities"), len(r.Priorities), maxPriorities) {
		for i, priority := range r.Priorities {
			at := at.Child("priorities").Index(i)
			c.enum(at.Child("type"), priority.Type)
			c.name(at.Child("key"), &priority.Key, maxNameBytes)
			c.enum(at.Child("order"), priority.Order)
		}
	}
	named(c, at.Child("counters"), r.Counters, c.counterAction)
	named(c, at.Child("lists"), r.Lists, c.listAction)
}

// named checks a map whose keys name counters or lists.
func named[M any](c *checker, at field.Path, m map[string]*M, check func(field.Path, *M)) {
	entries(c, at, m, maxEntries, func(at field.Path, key string, value *M) *M {
		if value == nil {
			value = new(M)
		}
		c.name(at, &key, maxNameBytes)
		check(at, value)
		return value
	})
}

func (c *checker) foldSelectors(at field.Path, r *allocation.AllocationRequest) {
	preferred, required := r.PreferredGameServerSelectors, r.RequiredGameServerSelector
	r.PreferredGameServerSelectors, r.RequiredGameServerSelector = nil, nil
	if len(r.GameServerSelectors) > 0 || len(preferred) == 0 && required == nil {
		c.selectors(at.Child("gameServerSelectors"), r.GameServerSelectors, maxSelectors)
		return
	}
	if required == nil {
		required = &allocation.GameServerSelector{} // nothing is required, so any Ready server comes last
	}
	c.selectors(at.Child("preferredGameServerSelectors"), preferred, maxSelectors-1)
	c.selector(at.Child("requiredGameServerSelector"), required)
	r.GameServerSelectors = append(preferred, required) //nolint:gocritic // preferred is given up above
}

func (c *checker) foldMetadata(at field.Path, r *allocation.AllocationRequest) {
	name := "metadata"
	if r.Metadata == nil {
		r.Metadata, name = r.MetaPatch, "metaPatch"
	}
	r.MetaPatch = nil
	labels, annotations := r.Metadata.GetLabels(), r.Metadata.GetAnnotations()
	if len(labels)+len(annotations) == 0 {
		r.Metadata = nil
		return
	}
	at = at.Child(name)
	entries(c, at.Child("labels"), labels, maxEntries, func(at field.Path, key, value string) string {
		c.writableKey(at, key)
		return c.labelValue(at, value)
	})
	total := 0
	entries(c, at.Child("annotations"), annotations, maxEntries, func(at field.Path, key, value string) string {
		c.writableKey(at, strings.ToLower(key)) // as Kubernetes checks an annotation's key
		total += len(key) + len(value)
		return value
	})
	c.size(at.Child("annotations"), total, maxAnnotationBytes)
}

func (c *checker) writableKey(at field.Path, key string) {
	if strings.HasPrefix(key, claim.Prefix) {
		c.fail(at, "keys under %s are Billet's own; choose another prefix", claim.Prefix)
	}
	c.labelKey(at, key)
}

func (c *checker) counterAction(at field.Path, action *allocation.CounterAction) {
	c.notNegative(at.Child("amount"), action.Amount.GetValue())
	c.notNegative(at.Child("capacity"), action.Capacity.GetValue())
	word := strings.TrimSpace(action.Action.GetValue())
	switch known := spelling.Find(word, counterActions); {
	case word == "" && action.Amount == nil:
		action.Action = nil
	case word == "":
		c.fail(at.Child("action"), "is required with an amount; use Increment or Decrement")
	case known < 0:
		c.fail(at.Child("action"), "%s is not a known action; %s", spelling.Quote(word), spelling.Hint(word, counterActions))
	case action.Amount == nil:
		c.fail(at.Child("amount"), "is required with an action; say by how much")
	default:
		action.Action.Value = counterActions[known]
	}
}

func (c *checker) listAction(at field.Path, action *allocation.ListAction) {
	c.notNegative(at.Child("capacity"), action.Capacity.GetValue())
	c.listValues(at.Child("addValues"), action.AddValues)
	c.listValues(at.Child("deleteValues"), action.DeleteValues)
}

func (c *checker) listValues(at field.Path, values []string) {
	if c.within(at, len(values), maxValues) {
		for i, value := range values {
			c.size(at.Index(i), len(value), maxValueBytes)
		}
	}
}
