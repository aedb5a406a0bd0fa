package cluster

import (
	"context"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster/internal/apiclient"
)

type namespaceFeeds struct{ servers, pods *apiclient.Feed }

func (p *Pool) follow(namespaces []string) {
	nodes := apiclient.Sink[*apiclient.Node]{Put: p.putNode, Delete: p.deleteNode, Sweep: p.sweepNodes}
	pods := apiclient.Sink[*apiclient.Pod]{Put: p.putPod, Delete: p.deletePod, Sweep: p.sweepPods}
	servers := apiclient.Sink[*apiclient.GameServer]{Put: p.putServer, Listing: p.listServers, Delete: p.deleteServer, Sweep: p.sweepServers}
	p.nodeFeed = apiclient.NewFeed(p.api, apiclient.Nodes, "", nodes, p.log)
	p.feeds = map[string]namespaceFeeds{}
	for _, name := range namespaces {
		p.feeds[name] = namespaceFeeds{
			servers: apiclient.NewFeed(p.api, apiclient.GameServers, name, servers, p.log),
			pods:    apiclient.NewFeed(p.api, apiclient.Pods, name, pods, p.log),
		}
	}
}

func (p *Pool) feedsOf(namespace string) (namespaceFeeds, bool) {
	feeds, ok := p.feeds[namespace]
	if !ok {
		feeds, ok = p.feeds[""]
	}
	return feeds, ok
}

// startFeeds reports whether all have synced before ctx ended.
func (p *Pool) startFeeds(ctx context.Context) bool {
	start := func(feeds ...*apiclient.Feed) {
		for _, feed := range feeds {
			p.work.Go(func() { feed.Run(ctx) })
		}
		for _, feed := range feeds {
			select {
			case <-feed.Synced():
			case <-ctx.Done():
			}
		}
	}
	// Nodes go first, because the pool scans every server whenever a Node turns ready.
	start(p.nodeFeed)
	var rest []*apiclient.Feed
	for _, feeds := range p.feeds {
		rest = append(rest, feeds.servers, feeds.pods)
	}
	start(rest...)
	return ctx.Err() == nil
}

func (p *Pool) warnIfMalformed(from *apiclient.GameServer) {
	if from.Malformed != nil {
		p.log.Warn("A GameServer is malformed and will not be offered; correct or delete it",
			"namespace", from.Meta.Namespace, "name", from.Meta.Name.Name, "error", from.Malformed)
	}
}

// listServers returns what takes in a list that is about to begin. The list overrules all that is known
// now, whatever the versions say. What the pool's own writes teach it meanwhile may be newer.
func (p *Pool) listServers(listed string) func(*apiclient.GameServer) {
	known := map[*server]bool{}
	p.sweep(apiclient.Listing{Namespace: listed}, func(n *namespace) {
		for _, s := range n.servers {
			known[s] = true
		}
	})
	return func(from *apiclient.GameServer) {
		p.warnIfMalformed(from)
		s := newServer(from)
		p.mu.Lock()
		defer p.mu.Unlock()
		if n := p.namespace(from.Meta.Namespace); n.servers[s.name] == nil || known[n.servers[s.name]] {
			n.overrule(s)
		} else {
			n.learn(s)
		}
	}
}

func (p *Pool) putServer(from *apiclient.GameServer) {
	p.warnIfMalformed(from)
	// Most events under load echo our own writes, and are not worth converting.
	if !p.knows(from.Meta.Ref) {
		s := newServer(from)
		p.mu.Lock()
		defer p.mu.Unlock()
		if n := p.namespace(from.Meta.Namespace); n.servers[s.name] == nil {
			n.set(s.name, s)
		} else {
			n.learn(s)
		}
	}
}

func (p *Pool) knows(ref apiclient.Ref) bool {
	s := p.lookUp(ref.Name)
	return s != nil && s.version >= ref.Version
}

func (p *Pool) lookUp(name apiclient.Name) *server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[name.Namespace]; n != nil {
		return n.servers[name.Name]
	}
	return nil
}

func (p *Pool) deleteServer(ref apiclient.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.namespace(ref.Namespace)
	if s := n.servers[ref.Name.Name]; s != nil && s.version <= ref.Version {
		n.set(s.name, nil)
		n.endMatch(s.name, billetv1.MatchEnd_DELETED, wasDeleted)
	}
	n.forgetIfEmpty()
}

func (p *Pool) sweepServers(listing apiclient.Listing) {
	p.sweep(listing, func(n *namespace) {
		for name, s := range n.servers {
			if listing.Gone(n.nameOf(name), s.version) {
				n.set(name, nil)
				n.endMatch(name, billetv1.MatchEnd_REASON_UNSPECIFIED, goneUnseen)
			}
		}
	})
}

func (p *Pool) sweep(listing apiclient.Listing, sweep func(*namespace)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, n := range p.namespaces {
		if listing.Namespace == "" || listing.Namespace == name {
			sweep(n)
			n.forgetIfEmpty()
		}
	}
}

func (p *Pool) putPod(pod *apiclient.Pod) {
	game := pod.Game()
	if !game.Offered("") {
		p.deletePod(pod.Meta.Ref)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.namespace(pod.Meta.Namespace)
	n.livePods[pod.Meta.Name.Name] = livePod{version: pod.Meta.Version, game: game}
	n.offer(pod.Meta.Name.Name)
	n.suspectIfUnwell(pod.Meta.Name.Name)
}

func (p *Pool) deletePod(ref apiclient.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[ref.Namespace]; n != nil {
		n.losePod(ref.Name.Name)
		n.forgetIfEmpty()
	}
}

func (n *namespace) losePod(name string) {
	delete(n.livePods, name)
	n.offer(name)
	n.suspectIfUnwell(name)
}

func (p *Pool) sweepPods(listing apiclient.Listing) {
	p.sweep(listing, func(n *namespace) {
		for name, pod := range n.livePods {
			if listing.Gone(n.nameOf(name), pod.version) {
				n.losePod(name)
			}
		}
		for name := range n.servers { // a Pod that was already unwell may have gone too
			n.suspectIfUnwell(name)
		}
	})
}

func (p *Pool) putNode(node *apiclient.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setNode(node.Meta.Ref, node.Ready(), node.Leaving(p.leavingNodes))
}

func (p *Pool) deleteNode(ref apiclient.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setNode(ref, false, false)
}

func (p *Pool) sweepNodes(listing apiclient.Listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, version := range p.readyNodes {
		if ref := (apiclient.Ref{Name: apiclient.Name{Name: name}, Version: version}); listing.Gone(ref.Name, version) {
			p.setNode(ref, false, false)
		}
	}
}

func (p *Pool) setNode(ref apiclient.Ref, ready, leaving bool) {
	node := ref.Name.Name
	_, wasReady := p.readyNodes[node]
	if ready {
		p.readyNodes[node] = ref.Version
	} else {
		delete(p.readyNodes, node)
	}
	// Only ready Nodes are swept, so only they are remembered as leaving.
	leavingChanged := p.nodeTotals.SetLeaving(node, ready && leaving)
	if ready == wasReady && !leavingChanged {
		return
	}
	affected := 0
	for _, n := range p.namespaces {
		for name, s := range n.servers {
			if s.candidate != nil && s.candidate.Node.Value() == node {
				n.offer(name)
				affected++
			}
		}
	}
	if affected > 0 {
		p.log.Info("A Node changed; its servers are offered only while it is ready, and last while it is leaving",
			"node", node, "ready", ready, "leaving", leaving, "servers", affected)
	}
}
