package cluster

import (
	"maps"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/share"
)

// SetRollouts replaces the FleetRollouts that govern Fleets, at most one for each. While one has a releaseSet,
// that set gets its share of the Fleet's new matches. They must not be changed afterwards. It may be called before Run.
func (p *Pool) SetRollouts(governing []*rolloutv1.FleetRollout) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.splits
	p.splits = map[string]share.Splits{}
	for _, rollout := range governing {
		if rollout.Status.ReleaseSet == nil {
			continue
		}
		if p.splits[rollout.Namespace] == nil {
			p.splits[rollout.Namespace] = share.Splits{}
		}
		p.splits[rollout.Namespace][rollout.Spec.FleetName] = share.Next(last[rollout.Namespace][rollout.Spec.FleetName], rollout)
	}
	for name, n := range p.namespaces {
		if !maps.Equal(last[name], p.splits[name]) {
			n.resplit(last[name])
		}
	}
}

// resplit brings the namespace into line with its splits, after a release has begun, moved a step or ended.
func (n *namespace) resplit(last share.Splits) {
	splits := n.splits()
	fresh := maps.Clone(splits)
	maps.DeleteFunc(fresh, func(fleet string, split *share.Split) bool { return last[fleet] == split })
	for _, server := range n.usable {
		fresh.Replace(nil, server)
	}
	for name, s := range n.servers {
		if last.Withholds(s.candidate) != splits.Withholds(s.candidate) {
			n.offer(name)
		}
	}
	// Servers that were over the release's share may now be within it.
	n.summary.Revise()
	n.pool.notify(n.name)
}

func (n *namespace) splits() share.Splits { return n.pool.splits[n.name] }

// steer makes a query keep to the shares of the namespace's releases.
func (n *namespace) steer(query index.Query) index.Query {
	if splits := n.splits(); len(splits) > 0 {
		query.Steer = splits.Steer
	}
	return query
}
