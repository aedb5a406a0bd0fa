package federation

import (
	"context"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/policy"
)

// checkTimeout is generous: a check is answered from memory.
const checkTimeout = 2 * time.Second

// checks asks many clusters at once, without claiming. The zero value has asked none.
type checks struct {
	cancel context.CancelFunc
	of     map[*peers.Route]*check
}

type check struct {
	endpoint *peers.Endpoint
	// capacity is what the cluster offered when it was asked.
	capacity *peerv1.Capacity
	// The rest may be read once done is closed.
	done  chan struct{}
	reply *peerv1.CheckResponse
	err   error
	took  time.Duration
}

// start checks each route that is connected.
func (c *checks) start(ctx context.Context, routes []*peers.Route, question func(*peers.Route) *peerv1.CheckRequest) {
	ctx, c.cancel = context.WithTimeout(ctx, checkTimeout)
	c.of = map[*peers.Route]*check{}
	for _, route := range routes {
		endpoint, _ := route.Best(time.Now())
		if endpoint == nil || endpoint.View().Phase != peers.Up {
			continue
		}
		cluster := endpoint.Cluster()
		asked := &check{endpoint: endpoint, capacity: cluster.Capacity(route.Namespace), done: make(chan struct{})}
		c.of[route] = asked
		go func() {
			defer close(asked.done)
			began := time.Now()
			asked.reply, asked.err = cluster.Check(ctx, question(route))
			asked.took = time.Since(began)
		}()
	}
}

func (c *checks) stop() {
	if c.cancel != nil {
		c.cancel()
	}
}

func liveRoutes(table *peers.Table, targets []search.Target) (live []*peers.Route) {
	for _, target := range targets {
		if target.Outlook < policy.Down {
			live = append(live, &table.Routes[target.Index])
		}
	}
	return live
}
