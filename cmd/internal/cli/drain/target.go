package drain

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/spelling"
)

// Target chooses policies.
type Target struct {
	// Name is a cluster's or, failing that, a region's, or else a policy's.
	Name string
	// Region takes Name as a region's, though a cluster has it too.
	Region bool
	// Policies, if there are any, leave out the policies with other names.
	Policies []string
}

func (t Target) find(policies []*resource) ([]*resource, error) {
	named, err := t.findByName(policies)
	if err != nil || len(t.Policies) == 0 {
		return named, err
	}
	var names []string
	for _, p := range named {
		names = append(names, p.Name)
	}
	for _, name := range t.Policies {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--policy: %s has no policy %s; %s", t.Name, spelling.Quote(name), spelling.Hint(name, distinct(names)))
		}
	}
	return slices.DeleteFunc(named, func(p *resource) bool { return !slices.Contains(t.Policies, p.Name) }), nil
}

func (t Target) findByName(policies []*resource) ([]*resource, error) {
	rows := status.FromPolicies(policies)
	kinds := []func(status.Row) string{clusterOf, regionOf, func(row status.Row) string { return row.Policy }}
	if t.Region {
		kinds = kinds[1:2]
	}
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for _, nameOf := range kinds {
			var named []*resource
			for _, row := range rows {
				if same(nameOf(row), t.Name) {
					named = append(named, policies[slices.IndexFunc(policies, is(row))])
				}
			}
			if len(named) > 0 {
				return named, nil
			}
		}
	}
	switch {
	case len(rows) == 0:
		return nil, errors.New("that namespace has no policies; choose another with -n, or all with -A")
	case t.Region:
		var regions []string
		for _, row := range rows {
			regions = append(regions, row.Region)
		}
		return nil, fmt.Errorf("no policy is in a region %q; the regions are %s", t.Name, strings.Join(distinct(regions), ", "))
	}
	return nil, fmt.Errorf("no policy names a cluster or region %q; the clusters are %s", t.Name, strings.Join(status.Clusters(rows), ", "))
}

func clusterOf(row status.Row) string { return row.Cluster }

func regionOf(row status.Row) string { return row.Region }

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func is(row status.Row) func(*resource) bool {
	return func(p *resource) bool { return p.Namespace == row.Namespace && p.Name == row.Policy }
}
