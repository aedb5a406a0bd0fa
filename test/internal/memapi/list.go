package memapi

import (
	"fmt"
	"slices"
	"sort"

	"github.com/google/btree"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	metadataVersion = "meta.k8s.io/v1"
	metadataKind    = "PartialObjectMetadata"
	// continueFormat holds the version of the first page, and the namespace and name that start the next.
	continueFormat = "%d %q %q"
)

// list returns one page. All the pages of a list show the same moment. A limit of 0 is none.
func (s *Server) list(r Resource, selected selection, limit int, token string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[r]
	objects, version, from := c.objects, s.version, &object{namespace: selected.namespace}
	if token != "" {
		if _, err := fmt.Sscanf(token, continueFormat, &version, &from.namespace, &from.name); err != nil {
			return nil, apierrors.NewBadRequest("continue key is not valid")
		}
		if version < c.horizon {
			return nil, apierrors.NewResourceExpired("the continue parameter is too old")
		}
		objects = c.asOf(version)
	}

	var items []byte
	count, next := 0, ""
	objects.AscendGreaterOrEqual(from, func(o *object) bool {
		if !selected.matches(o) {
			return true
		}
		if count++; limit > 0 && count > limit {
			next = fmt.Sprintf(continueFormat, version, o.namespace, o.name)
			return false
		}
		if count > 1 {
			items = append(items, ',')
		}
		items = append(items, selected.render(o)...)
		return true
	})
	apiVersion, kind := selected.typeOf(r)
	return fmt.Appendf(nil, `{"apiVersion":%q,"kind":"%sList","metadata":{"resourceVersion":"%d","continue":%q},"items":[%s]}`,
		apiVersion, kind, version, next, items), nil
}

func (s selection) typeOf(r Resource) (apiVersion, kind string) {
	if s.metadataOnly {
		return metadataVersion, metadataKind
	}
	return r.groupVersion.String(), r.kind
}

// asOf undoes the changes after a version, on a copy.
func (c *collection) asOf(version uint64) *btree.BTreeG[*object] {
	objects := c.objects.Clone()
	for _, undone := range slices.Backward(c.history[c.firstAfter(version):]) {
		if undone.before == nil {
			objects.Delete(undone.after)
		} else {
			objects.ReplaceOrInsert(undone.before)
		}
	}
	return objects
}

// firstAfter is the index in history of the first change after a version.
func (c *collection) firstAfter(version uint64) int {
	return sort.Search(len(c.history), func(i int) bool { return c.history[i].version > version })
}
