package control

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/billet-project/billet/internal/sandbox/loop"
)

const byOwner = "owner"

type object = metav1.PartialObjectMetadata

type ref struct {
	kind schema.GroupKind
	cache.ObjectName
}

func ownerRef(dependent *object, owner metav1.OwnerReference) ref {
	return ref{schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind(), cache.NewObjectName(dependent.Namespace, owner.Name)}
}

// collector deletes objects whose owners are gone, in the background or the foreground, or orphans them.
type collector struct {
	client metadata.Interface
	kinds  resources
	caches map[schema.GroupKind]cache.Indexer
	queue  loop.Queue[ref]
}

// collected leaves out the dozens of built-in kinds that nothing here owns, since each would cost a watch.
func collected(kind schema.GroupKind) bool {
	return strings.HasSuffix(kind.Group, ".dev") || kind.Group == "" && slices.Contains([]string{"Pod", "ConfigMap", "Secret"}, kind.Kind)
}

func collectGarbage(ctx context.Context, client metadata.Interface, kinds resources) {
	c := &collector{client: client, kinds: kinds, caches: map[schema.GroupKind]cache.Indexer{}, queue: loop.NewQueue[ref]()}
	var informers []cache.SharedIndexInformer
	for kind, resource := range kinds {
		if !collected(kind) {
			continue
		}
		informer := metadatainformer.NewFilteredMetadataInformer(client, resource, "", 0, cache.Indexers{byOwner: ownerUIDs}, nil).Informer()
		loop.Watch(informer, func(o *object, gone bool) { c.observe(kind, o, gone) })
		c.caches[kind] = informer.GetIndexer()
		informers = append(informers, informer)
	}
	var synced []cache.InformerSynced
	for _, informer := range informers {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	c.queue.Run(ctx, 4, c.tend)
}

func ownerUIDs(o any) ([]string, error) {
	var uids []string
	for _, owner := range o.(*object).OwnerReferences {
		uids = append(uids, string(owner.UID))
	}
	return uids, nil
}

func (c *collector) observe(kind schema.GroupKind, o *object, gone bool) {
	c.queue.Add(ref{kind, cache.MetaObjectToName(o)})
	for _, owner := range o.OwnerReferences {
		c.queue.Add(ownerRef(o, owner))
	}
	if gone || finalizing(o, metav1.FinalizerDeleteDependents) {
		for dependent := range c.dependents(o) {
			c.queue.Add(dependent)
		}
	}
}

func (c *collector) dependents(owner *object) map[ref]*object {
	found := map[ref]*object{}
	for kind, indexer := range c.caches {
		owned, _ := indexer.ByIndex(byOwner, string(owner.UID)) // the index exists
		for _, o := range owned {
			found[ref{kind, cache.MetaObjectToName(o.(*object))}] = o.(*object)
		}
	}
	return found
}

func (c *collector) cached(r ref) *object {
	if indexer, ok := c.caches[r.kind]; ok {
		if o, ok, _ := indexer.GetByKey(r.String()); ok {
			return o.(*object)
		}
	}
	return nil
}

func (c *collector) resource(r ref) metadata.ResourceInterface {
	return c.client.Resource(c.kinds[r.kind]).Namespace(r.Namespace)
}

func finalizing(o *object, finalizer string) bool {
	return o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, finalizer)
}

func (c *collector) tend(ctx context.Context, r ref) error {
	switch o := c.cached(r); {
	case o == nil:
		return nil
	case finalizing(o, metav1.FinalizerOrphanDependents):
		return c.orphan(ctx, r, o)
	case finalizing(o, metav1.FinalizerDeleteDependents):
		if len(c.dependents(o)) > 0 {
			return nil
		}
		return c.dropFinalizer(ctx, r, o, metav1.FinalizerDeleteDependents)
	case o.DeletionTimestamp == nil && len(o.OwnerReferences) > 0:
		return c.deleteIfUnowned(ctx, r, o)
	}
	return nil
}

func (c *collector) deleteIfUnowned(ctx context.Context, r ref, o *object) error {
	propagation := metav1.DeletePropagationBackground
	for _, reference := range o.OwnerReferences {
		at := ownerRef(o, reference)
		if _, known := c.kinds[at.kind]; !known {
			return nil
		}
		owner := c.cached(at)
		if owner == nil || owner.UID != reference.UID {
			var err error
			if owner, err = c.resource(at).Get(ctx, at.Name, metav1.GetOptions{}); loop.IgnoreGone(err) != nil {
				return err
			} else if err != nil || owner.UID != reference.UID {
				continue
			}
		}
		if !finalizing(owner, metav1.FinalizerDeleteDependents) {
			return nil
		}
		propagation = metav1.DeletePropagationForeground
	}
	return loop.IgnoreGone(c.resource(r).Delete(ctx, r.Name, metav1.DeleteOptions{
		PropagationPolicy: &propagation,
		Preconditions:     &metav1.Preconditions{UID: &o.UID, ResourceVersion: &o.ResourceVersion},
	}))
}

func (c *collector) orphan(ctx context.Context, r ref, owner *object) error {
	for at, dependent := range c.dependents(owner) {
		others := slices.DeleteFunc(slices.Clone(dependent.OwnerReferences), func(o metav1.OwnerReference) bool { return o.UID == owner.UID })
		if err := c.replace(ctx, at, dependent, "ownerReferences", others); err != nil {
			return err
		}
	}
	return c.dropFinalizer(ctx, r, owner, metav1.FinalizerOrphanDependents)
}

func (c *collector) dropFinalizer(ctx context.Context, r ref, o *object, finalizer string) error {
	return c.replace(ctx, r, o, "finalizers", slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return f == finalizer }))
}

// replace sets one field of the metadata, if the object is still as it was seen.
func (c *collector) replace(ctx context.Context, r ref, seen *object, field string, value any) error {
	patch, err := json.Marshal(map[string]map[string]any{"metadata": {"resourceVersion": seen.ResourceVersion, field: value}})
	if err == nil {
		_, err = c.resource(r).Patch(ctx, r.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return loop.IgnoreGone(err)
}
