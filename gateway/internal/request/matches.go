package request

import (
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/field"
)

// The limits that docs/limits.md states.
const (
	maxPageSize   = 1000
	maxTokenBytes = 4096
	// maxFilterBytes is for all selectors together. A watch keeps them for as long as it lasts.
	maxFilterBytes = 64 << 10
)

// ListMatches checks a ListMatches request.
func ListMatches(r *billetv1.ListMatchesRequest) error {
	var c checker
	c.scope(&r.Namespace, &r.Cluster, r.Selectors)
	c.pageSize("pageSize", r.PageSize)
	r.PageToken = strings.TrimSpace(r.PageToken)
	c.size("pageToken", len(r.PageToken), maxTokenBytes)
	return c.err
}

// maxRecap is longer than a cluster remembers an end.
const maxRecap = 24 * time.Hour

// WatchMatches checks a WatchMatches request.
func WatchMatches(r *billetv1.WatchMatchesRequest) error {
	var c checker
	r.Recap = c.duration("recap", r.Recap, maxRecap)
	c.scope(&r.Namespace, &r.Cluster, r.Selectors)
	return c.err
}

// PageMatches checks a peer's PageMatches.
func PageMatches(r *peerv1.PageMatchesRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.filter(r.Selectors)
	c.size("from", len(r.From), maxTokenBytes)
	c.pageSize("limit", r.Limit)
	return c.err
}

// StreamMatches checks a peer's StreamMatches.
func StreamMatches(r *peerv1.StreamMatchesRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.notNegative("resumeFrom", r.ResumeFrom)
	c.notNegative("endedWithinMs", r.EndedWithinMs)
	return c.err
}

// FindEnd checks a peer's FindEnd.
func FindEnd(r *peerv1.FindEndRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.id("key", r.Key)
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
	}
	return c.err
}

func (c *checker) scope(namespace, cluster *string, selectors []*allocation.GameServerSelector) {
	c.namespace("namespace", namespace)
	if *cluster != "" {
		c.name("cluster", cluster, maxNameBytes)
	}
	c.filter(selectors)
}

func (c *checker) pageSize(at field.Path, size uint32) {
	if size > maxPageSize {
		c.fail(at, "is %d; the limit is %d, so ask for several pages", size, maxPageSize)
	}
}

func (c *checker) filter(selectors []*allocation.GameServerSelector) {
	const at field.Path = "selectors"
	c.selectors(at, selectors, maxSelectors)
	if c.err != nil {
		return
	}
	bytes := 0
	for i, selector := range selectors {
		selector.GameServerState = allocation.GameServerSelector_ALLOCATED
		bytes += proto.Size(selector)
		keys := slices.Sorted(maps.Keys(selector.MatchLabels))
		for _, expression := range selector.MatchExpressions {
			keys = append(keys, expression.Key)
		}
		for _, key := range keys {
			if strings.HasPrefix(key, claim.Prefix) {
				c.fail(at.Index(i), "selects on the label %q, and matches do not show those that start with %s; use another", key, claim.Prefix)
			}
		}
	}
	c.size(at, bytes, maxFilterBytes)
}
