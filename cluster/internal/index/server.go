package index

import (
	"slices"
	"strings"
	"unique"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Server is what choosing needs to know of a Ready or Allocated game server. It never changes.
type Server struct {
	Name      string
	Node      unique.Handle[string]
	Allocated bool
	// Labels, Counters and Lists are sorted by key.
	Labels   []Label
	Counters []Counter
	Lists    []List
}

// Label is a key and value, stored once however many servers carry it.
type Label struct{ pair unique.Handle[[2]string] }

func newLabel(key, value string) Label { return Label{unique.Make([2]string{key, value})} }

// Key returns the label's key.
func (l Label) Key() string { return l.pair.Value()[0] }

// Value returns the label's value.
func (l Label) Value() string { return l.pair.Value()[1] }

// Counter is a counter with its key.
type Counter struct {
	Key string
	agonesv1.Counter
}

// Room is how much the counter can still grow.
func (c Counter) Room() int64 { return c.Capacity - c.Count }

// List is a list with its key.
type List struct {
	Key string
	agonesv1.List
}

// Room is how many more values the list can take.
func (l List) Room() int64 { return l.Capacity - int64(len(l.Values)) }

// NewServer returns a Ready server's compact form.
func NewServer(name, node string, labels map[string]string, counters map[string]agonesv1.Counter, lists map[string]agonesv1.List) *Server {
	return &Server{
		Name: name, Node: unique.Make(node),
		Labels: sorted(labels, newLabel, Label.Key),
		Counters: sorted(counters, func(key string, c agonesv1.Counter) Counter { return Counter{key, c} },
			func(c Counter) string { return c.Key }),
		Lists: sorted(lists, func(key string, l agonesv1.List) List { return List{key, l} },
			func(l List) string { return l.Key }),
	}
}

func sorted[V, T any](values map[string]V, convert func(string, V) T, key func(T) string) []T {
	if len(values) == 0 {
		return nil
	}
	items := make([]T, 0, len(values))
	for k, v := range values {
		items = append(items, convert(k, v))
	}
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	return items
}

func (s *Server) findLabel(key string) (int, bool) {
	return slices.BinarySearchFunc(s.Labels, key, func(l Label, key string) int { return strings.Compare(l.Key(), key) })
}

func (s *Server) findCounter(key string) (int, bool) {
	return slices.BinarySearchFunc(s.Counters, key, func(c Counter, key string) int { return strings.Compare(c.Key, key) })
}

func (s *Server) findList(key string) (int, bool) {
	return slices.BinarySearchFunc(s.Lists, key, func(l List, key string) int { return strings.Compare(l.Key, key) })
}

// Fleet returns the name of the server's Fleet, if it has one.
func (s *Server) Fleet() string { return s.label(agonesv1.FleetLabel) }

// Set returns the name of the server's GameServerSet, if it has one.
func (s *Server) Set() string { return s.label(agonesv1.GameServerSetLabel) }

func (s *Server) label(key string) string {
	if i, ok := s.findLabel(key); ok {
		return s.Labels[i].Value()
	}
	return ""
}
