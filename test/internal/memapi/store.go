// Package memapi is a Kubernetes API server in memory, fit for a testing/synctest bubble. It does what an allocator
// asks of the real one, and its tests hold it to the real one's answers. It has no schemas, defaults or authorization.
package memapi

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	"github.com/google/btree"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// firstVersion leaves room for versions that are too old, as a real cluster has.
	firstVersion = 100
	// historyLength is the least number of changes to a resource that a watch or a paged list can be behind.
	historyLength = 4096
)

// Server is one cluster's API server. Its methods act at once, and faults touch only the clients of Config.
type Server struct {
	collections map[Resource]*collection

	mu          sync.Mutex
	version     uint64
	draws       *rand.Rand
	faults      faults
	unsupported error
	// writes are those that were taken from clients and have yet to land.
	writes sync.WaitGroup
	// lastLate is when the last of the delayed ones is due.
	lastLate time.Time
}

type collection struct {
	Resource
	objects *btree.BTreeG[*object]
	// history is every change after version horizon. forgotten counts those before.
	history   []change
	horizon   uint64
	forgotten int
	// changed is closed at the next change. It is nil unless a watch waits.
	changed   chan struct{}
	observers []func(Change)
}

// change has no before for a creation. After a deletion, after is the object's last state.
type change struct {
	version       uint64
	at            time.Time
	before, after *object
	deleted       bool
}

// Change is an object as a write left it.
type Change struct {
	JSON    []byte
	Deleted bool
}

// New returns an empty server. The seed decides its delays, and which writes a fault touches.
func New(seed uint64) *Server {
	s := &Server{collections: map[Resource]*collection{}, version: firstVersion, draws: rand.New(rand.NewPCG(seed, 0))}
	for _, r := range resources {
		s.collections[r] = &collection{Resource: r, objects: btree.NewG(16, (*object).before), horizon: firstVersion}
	}
	return s
}

// Observe has every later change passed to see, in order, before its writer is answered. see must not call the server.
func (s *Server) Observe(r Resource, see func(Change)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.collections[r].observers = append(s.collections[r].observers, see)
}

// Close heals the server and waits for late writes. It reports the first request that needed more than this stand-in can do.
func (s *Server) Close() error {
	s.Heal()
	s.writes.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unsupported
}

// Create stores a new object, given as JSON.
func (s *Server) Create(r Resource, namespace string, body []byte) ([]byte, error) {
	doc, err := decode(body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	meta := document{"uid": fmt.Sprintf("uid-%d", s.version+1), "creationTimestamp": timestamp()}
	name := text(child(doc, "metadata"), "name")
	if name == "" {
		name = fmt.Sprint(text(child(doc, "metadata"), "generateName"), s.version+1)
		meta["name"] = name
	}
	if namespace != "" {
		meta["namespace"] = namespace
	}
	if r.custom {
		meta["generation"] = 1.0
	}
	if r.statusApart {
		delete(doc, "status")
	}
	c := s.collections[r]
	if _, err := c.find(namespace, name); err == nil {
		return nil, apierrors.NewAlreadyExists(r.groupResource(), name)
	}
	return s.commit(c, nil, merge(doc, document{"apiVersion": r.groupVersion.String(), "kind": r.kind, "metadata": meta}), false), nil
}

// Get returns an object as JSON.
func (s *Server) Get(r Resource, namespace, name string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.collections[r].find(namespace, name)
	if err != nil {
		return nil, err
	}
	return found.json, nil
}

// Patch applies a JSON merge patch. A resourceVersion in it is a precondition.
func (s *Server) Patch(r Resource, namespace, name string, body []byte) ([]byte, error) {
	return s.update(target{Resource: r, namespace: namespace, name: name}, mergePatch(body))
}

// Update replaces an object, if it is still at the resourceVersion in body.
func (s *Server) Update(r Resource, namespace, name string, body []byte) ([]byte, error) {
	doc, err := decode(body)
	return s.update(target{Resource: r, namespace: namespace, name: name}, func(*object) (document, error) { return doc, err })
}

// Delete removes an object, or marks one that has finalizers.
func (s *Server) Delete(r Resource, namespace, name string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[r]
	old, err := c.find(namespace, name)
	switch {
	case err != nil:
		return nil, err
	case !hasFinalizers(old.doc):
		return s.commit(c, old, old.doc, true), nil
	case old.meta()["deletionTimestamp"] != nil:
		return old.json, nil
	}
	return s.commit(c, old, merge(old.doc, document{"metadata": document{"deletionTimestamp": timestamp()}}), false), nil
}

// edit returns what an object is to become.
type edit func(*object) (document, error)

func mergePatch(body []byte) edit {
	patch, err := decode(body)
	return func(old *object) (document, error) { return merge(old.doc, patch), err }
}

func (s *Server) update(t target, edit edit) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[t.Resource]
	old, err := c.find(t.namespace, t.name)
	if err != nil {
		return nil, err
	}
	doc, err := edit(old)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	current := text(old.meta(), "resourceVersion")
	switch text(child(doc, "metadata"), "resourceVersion") {
	case current:
	case "", "0":
		return nil, errors.New("a write that blanks the resourceVersion")
	default:
		return nil, apierrors.NewConflict(t.groupResource(), t.name, errors.New("the object has been modified"))
	}
	switch {
	case t.status:
		doc = withStatus(old.doc, doc)
	case t.statusApart:
		doc = withStatus(doc, old.doc)
	}
	if reflect.DeepEqual(doc, old.doc) {
		return old.json, nil
	}
	if t.custom && !t.status && differsOutsideMetadata(doc, old.doc) {
		doc = merge(doc, document{"metadata": document{"generation": old.meta()["generation"].(float64) + 1}})
	}
	if old.meta()["deletionTimestamp"] != nil && !hasFinalizers(doc) {
		return s.commit(c, old, old.doc, true), nil
	}
	return s.commit(c, old, doc, false), nil
}

func withStatus(doc, from document) document {
	doc = merge(doc, document{"status": nil})
	if status := from["status"]; status != nil {
		doc["status"] = status
	}
	return doc
}

func differsOutsideMetadata(a, b document) bool {
	return !reflect.DeepEqual(a["status"], b["status"]) || !reflect.DeepEqual(a["spec"], b["spec"])
}

func hasFinalizers(doc document) bool {
	finalizers, _ := child(doc, "metadata")["finalizers"].([]any)
	return len(finalizers) > 0
}

func timestamp() string { return time.Now().UTC().Format(time.RFC3339) }

func (s *Server) commit(c *collection, before *object, doc document, deleted bool) []byte {
	s.version++
	after := newObject(doc, s.version)
	if deleted {
		c.objects.Delete(after)
	} else {
		c.objects.ReplaceOrInsert(after)
	}
	c.history = append(c.history, change{version: s.version, at: time.Now(), before: before, after: after, deleted: deleted})
	if len(c.history) == historyLength+historyLength/4 {
		c.forget(historyLength / 4)
	}
	for _, see := range c.observers {
		see(Change{JSON: after.json, Deleted: deleted})
	}
	c.wake()
	return after.json
}

func (c *collection) find(namespace, name string) (*object, error) {
	found, ok := c.objects.Get(&object{namespace: namespace, name: name})
	if !ok {
		return nil, apierrors.NewNotFound(c.groupResource(), name)
	}
	return found, nil
}

func (c *collection) forget(changes int) {
	if changes > 0 {
		c.horizon, c.forgotten = c.history[changes-1].version, c.forgotten+changes
		c.history = append([]change(nil), c.history[changes:]...)
	}
}

func (c *collection) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
