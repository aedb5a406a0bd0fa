// Package matches lists and follows the running matches of the clusters that a namespace's policies name.
// All who watch one cluster share one stream from it, which is open only while somebody does.
package matches

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/federation/internal/peers"
)

// Scope is what a caller asks about.
type Scope struct {
	// Namespace holds the policies.
	Namespace string
	// Cluster is empty for all.
	Cluster string
}

// Source is a namespace in a cluster, with every route that leads there.
type Source struct {
	peers.Place
	routes []*peers.Route
	// misled is set in place of routes, if they all lead to another cluster. Its matches would pass for this one's.
	misled error
}

// Atlas finds the sources of a scope.
type Atlas struct {
	Directory *peers.Directory
	// Self is this cluster's name.
	Self string
}

// Sources lists each place once, by name. This cluster is among them if a policy leads to it, if there is no policy, or if it is asked for.
func (a Atlas) Sources(scope Scope) []Source {
	table := a.Directory.Table(scope.Namespace)
	routes := table.Routes
	named := slices.ContainsFunc(routes, func(r peers.Route) bool { return r.Cluster == a.Self })
	if len(routes) == 0 || scope.Cluster == a.Self && !named {
		return SourcesOf(a.Directory.Local(a.Self, scope.Namespace).Routes, scope.Cluster)
	}
	misled := table.Misled()
	sound := slices.DeleteFunc(slices.Clone(routes), func(r peers.Route) bool { return misled[r.Name] != "" })
	sources := SourcesOf(sound, scope.Cluster)
	for i := range routes {
		route := &routes[i]
		listed := func(s Source) bool { return s.Place == route.Place() }
		asked := scope.Cluster == "" || scope.Cluster == route.Cluster
		if why := misled[route.Name]; why != "" && asked && !slices.ContainsFunc(sources, listed) {
			sources = append(sources, Source{Place: route.Place(), misled: misledError(why)})
		}
	}
	slices.SortFunc(sources, func(a, b Source) int { return comparePlaces(a.Place, b.Place) })
	return sources
}

// misledError is not cut short, since it ends with the cure.
type misledError string

func (e misledError) Error() string { return string(e) }

// SourcesOf groups routes by where they lead. Of two names for one place, the first in the alphabet stands.
func SourcesOf(routes []peers.Route, only string) (sources []Source) {
	var chosen []*peers.Route
	for i := range routes {
		if only == "" || routes[i].Cluster == only {
			chosen = append(chosen, &routes[i])
		}
	}
	slices.SortStableFunc(chosen, func(a, b *peers.Route) int { return comparePlaces(a.Place(), b.Place()) })
	type address struct{ endpoint, namespace string }
	reached := map[address]bool{}
	for _, route := range chosen {
		isAlias := false
		for _, endpoint := range route.Endpoints {
			at := address{endpoint.Address, route.Namespace}
			isAlias, reached[at] = isAlias || reached[at], true
		}
		if last := len(sources) - 1; last >= 0 && sources[last].Place == route.Place() {
			sources[last].routes = append(sources[last].routes, route)
		} else if !isAlias {
			sources = append(sources, Source{Place: route.Place(), routes: []*peers.Route{route}})
		}
	}
	return sources
}

func comparePlaces(a, b peers.Place) int {
	return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Namespace, b.Namespace))
}

// endpoints returns those that are worth asking, best first, or else why there is none.
func (s Source) endpoints() (usable []*peers.Endpoint, why error) {
	now := time.Now()
	for _, route := range s.routes {
		usable = append(usable, route.Usable(now)...)
		if _, fault := route.Best(now); fault != nil && why == nil {
			why = errors.New(fault.String())
		}
	}
	// What such a cluster remembers may be out of date.
	if usable = slices.DeleteFunc(usable, (*peers.Endpoint).APIServerIsDown); len(usable) > 0 {
		return usable, nil
	}
	return nil, cmp.Or(s.misled, why, errors.New("it is not connected"))
}

// ask makes a call at each endpoint in turn, until one answers.
func ask[Reply any](s Source, call func(peers.Cluster) (Reply, error)) (reply Reply, err error) {
	endpoints, err := s.endpoints()
	for _, endpoint := range endpoints {
		if reply, err = call(endpoint.Cluster()); err == nil {
			break
		}
	}
	return reply, err
}

// describe says why a cluster gave no answer.
func describe(err error) string {
	if misled, ok := errors.AsType[misledError](err); ok {
		return string(misled)
	}
	switch failure := status.Convert(err); failure.Code() {
	case codes.Unimplemented:
		return "its allocator is too old to report matches; upgrade it"
	case codes.DeadlineExceeded:
		return "it did not answer in time"
	default:
		return peers.Clip(failure.Message())
	}
}

func (s Source) silence(err error) string {
	if s.misled != nil {
		return fmt.Sprintf("cluster %q was not reached: %v", s.Cluster, s.misled)
	}
	return fmt.Sprintf("cluster %q gave no answer: %s", s.Cluster, describe(err))
}
