package request

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

// KeyHeader carries a request's key, on both APIs.
const KeyHeader = "idempotency-key"

// Allocate checks an Allocate or Explain request, with the values of its KeyHeader.
// Errors inside r.Allocation are reported under allocationAt, which depends on the API that was called.
func Allocate(r *billetv1.AllocateRequest, allocationAt field.Path, headerKeys []string) error {
	var c checker
	c.size("", proto.Size(r), MaxBytes)
	c.allocation(allocationAt, r.Allocation)
	c.key(&r.Key, headerKeys)
	c.players(r)
	c.regionOrder(r)
	c.latencyCaps(r)
	if allocationAt == "allocation" {
		c.expressions("policyExpressions", r.PolicyExpressions)
	} else { // the Agones routes have only this way to give them
		c.expressions(allocationAt.Child("multiClusterSetting.policySelector.matchExpressions"), r.PolicyExpressions)
	}
	c.joining(r, allocationAt)
	usesPolicies := r.Allocation.GetMultiClusterSetting().GetEnabled() || r.Cluster != ""
	if !usesPolicies && len(r.Players)+len(r.RegionOrder)+len(r.PolicyExpressions) > 0 {
		c.fail(allocationAt.Child("multiClusterSetting.enabled"), "must be true to choose a region by players, regionOrder or policyExpressions")
	}
	r.Wait = c.duration("wait", r.Wait, maxWait)
	r.ConfirmWithin = c.duration("confirmWithin", r.ConfirmWithin, maxConfirmWithin)
	if r.ConfirmWithin != nil && r.Key == "" {
		c.fail("confirmWithin", "needs a key, by which Confirm finds the server")
	}
	if r.CheckAllClusters && r.Key == "" {
		c.fail("checkAllClusters", "needs a key, which is what the clusters are asked for")
	}
	if count := len(r.Allocation.GetGameServerSelectors()); r.SelectorsFirst && count > maxSelectorsFirst {
		c.fail("selectorsFirst", "takes at most %d selectors, as every cluster is asked about each, and the request has %d",
			maxSelectorsFirst, count)
	}
	return c.err
}

// Key checks a Lookup, Confirm or Release request, with the values of its KeyHeader.
func Key(r *billetv1.KeyRequest, headerKeys []string) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.key(&r.Key, headerKeys)
	if r.Key == "" {
		c.fail("key", "is required; give the key that Allocate was called with")
	}
	// A blank one is refused: read as unset, it would lift the precondition.
	if r.Cluster != "" {
		c.name("cluster", &r.Cluster, maxNameBytes)
	}
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
	}
	return c.err
}

// Status checks a Status request.
func Status(r *billetv1.StatusRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	return c.err
}

func (c *checker) serverName(name *string) {
	if *name = strings.ToLower(strings.TrimSpace(*name)); len(validation.IsDNS1123Subdomain(*name)) > 0 {
		c.fail("serverName", "%s cannot be a server's name; give the gameServerName that Allocate answered with", spelling.Quote(*name))
	}
}

func (c *checker) key(key *string, headerKeys []string) {
	if *key != "" {
		c.name("key", key, maxKeyBytes)
	}
	for _, header := range headerKeys {
		if strings.TrimSpace(header) == "" {
			continue
		}
		c.name(KeyHeader, &header, maxKeyBytes)
		if *key != "" && *key != header {
			c.fail(KeyHeader, "is %s, but the request also has the key %s; send one key", spelling.Quote(header), spelling.Quote(*key))
		}
		*key = header
	}
}

func (c *checker) players(r *billetv1.AllocateRequest) {
	if !c.within("players", len(r.Players), maxPlayers) {
		return
	}
	for i, player := range r.Players {
		latencies := field.Path("players").Index(i).Child("latencyMs")
		entries(c, latencies, player.LatencyMs, maxRegions, func(at field.Path, region string, ms uint32) uint32 {
			c.name(at, &region, maxNameBytes)
			return ms
		})
	}
}

func (c *checker) regionOrder(r *billetv1.AllocateRequest) {
	const at field.Path = "regionOrder"
	if len(r.RegionOrder) > 0 && len(r.Players) > 0 {
		c.fail(at, "cannot be used together with players; send one or the other")
	}
	if !c.within(at, len(r.RegionOrder), maxRegions) {
		return
	}
	for i := range r.RegionOrder {
		c.name(at.Index(i), &r.RegionOrder[i], maxNameBytes)
		if slices.Contains(r.RegionOrder[:i], r.RegionOrder[i]) {
			c.fail(at.Index(i), "%s is listed twice; keep one", spelling.Quote(r.RegionOrder[i]))
		}
	}
}

func (c *checker) latencyCaps(r *billetv1.AllocateRequest) {
	const at field.Path = "latencyCaps"
	if len(r.LatencyCaps) > 0 && len(r.Players) == 0 {
		c.fail(at, "needs players, whose latencies it caps")
	}
	if !c.within(at, len(r.LatencyCaps), maxLatencyCaps) {
		return
	}
	var previous *billetv1.LatencyCap
	for i, limit := range r.LatencyCaps {
		at := at.Index(i)
		limit.After = c.duration(at.Child("after"), limit.After, maxWait)
		switch {
		case limit.MaxMs == 0:
			c.fail(at.Child("maxMs"), "is required; give the most milliseconds to allow")
		case previous == nil && limit.After != nil:
			c.fail(at.Child("after"), "must be unset on the first cap, which holds from the start")
		case previous != nil && limit.After.AsDuration() <= previous.After.AsDuration():
			c.fail(at.Child("after"), "must be later than the cap before it")
		case previous != nil && limit.MaxMs < previous.MaxMs:
			c.fail(at.Child("maxMs"), "is %d, tighter than the %d before it; caps only loosen", limit.MaxMs, previous.MaxMs)
		}
		previous = limit
	}
}
