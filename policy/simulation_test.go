package policy

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// BenchmarkPlan plans over regions of three fleets each, a tenth of them down and a fifth without the fleet asked for.
func BenchmarkPlan(b *testing.B) {
	for _, regions := range []int{10, 50, 200} {
		random := rand.New(rand.NewPCG(1, 2))
		var policies []*resource
		seen := make([]Observation, regions)
		for i := range seen {
			policies = append(policies, gsap(fmt.Sprint("region-", i), random.Int32N(3), 1+random.Int64N(100)))
			seen[i].Capacity = &peerv1.Capacity{}
			for _, fleet := range []string{"arena", "duel", "race"} {
				if random.IntN(5) > 0 {
					seen[i].Capacity.Offers = append(seen[i].Capacity.Offers, &peerv1.Offer{Fleet: fleet, Servers: 50, Labels: []*peerv1.LabelValues{
						{Key: "agones.dev/fleet", Values: []string{fleet}, OnAll: true},
						{Key: "agones.dev/gameserverset", Values: []string{fleet + "-x7k2p"}, OnAll: true},
					}})
				}
			}
			if random.IntN(10) == 0 {
				seen[i].Outlook = Down
			}
		}
		table := NewTable(policies, "")
		request := Request{Allocate: &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
			GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "duel"}}},
		}}}
		b.Run(fmt.Sprint("regions=", regions), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				request.Seed++
				table.Plan(request, seen)
			}
		})
	}
}
