package capacity_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/cluster/internal/capacity"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/index/indextest"
)

func find[T interface{ GetKey() string }](items []T, key string) (item T, found bool) {
	if i := slices.IndexFunc(items, func(item T) bool { return item.GetKey() == key }); i >= 0 {
		return items[i], true
	}
	return item, false
}

// requireCovered fails if a reader of the summary could rule the server out.
func requireCovered(t require.TestingT, summary *peerv1.Capacity, s indextest.Server) {
	i := slices.IndexFunc(summary.GetOffers(), func(o *peerv1.Offer) bool {
		return o.GetFleet() == s.Labels[agonesv1.FleetLabel] && s.Allocated == (o.GetState() == allocation.GameServerSelector_ALLOCATED)
	})
	if i < 0 {
		require.True(t, summary.GetTruncated())
		return
	}
	offer := summary.GetOffers()[i]
	for key, value := range s.Labels {
		label, listed := find(offer.GetLabels(), key)
		require.True(t, (!listed && offer.GetMoreLabels()) || label.GetMore() || slices.Contains(label.GetValues(), value), key)
	}
	for _, label := range offer.GetLabels() {
		_, has := s.Labels[label.GetKey()]
		require.True(t, has || !label.GetOnAll())
	}
	requireRoom := func(rooms []*peerv1.Room, key string, want int64) {
		room, listed := find(rooms, key)
		require.True(t, (!listed && offer.GetMoreRooms()) || (listed && room.GetMost() >= want), key)
	}
	for key, c := range s.Counters {
		requireRoom(offer.GetCounters(), key, c.Capacity-c.Count)
	}
	for key, l := range s.Lists {
		requireRoom(offer.GetLists(), key, l.Capacity-int64(len(l.Values)))
	}
}

func TestFollowsChangesExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		summary, servers := capacity.New(), map[string]indextest.Server{}
		for range 30 {
			name := fmt.Sprint(rapid.IntRange(0, 11).Draw(t, "name"))
			var before, after *index.Server
			if s, ok := servers[name]; ok {
				before = s.Compact()
			}
			if delete(servers, name); rapid.IntRange(0, 3).Draw(t, "change") < 3 {
				servers[name] = indextest.DrawServer(t, name)
				after = servers[name].Compact()
			}
			earlier := summary.Capacity()
			copied := proto.Clone(earlier)
			summary.Replace(before, after)
			require.NotEqual(t, earlier.GetRevision(), summary.Capacity().GetRevision())
			require.Same(t, summary.Capacity(), summary.Capacity())
			require.True(t, proto.Equal(copied, earlier), "a summary changed after it was handed out")
		}
		fresh, total := capacity.New(), 0
		for _, s := range servers {
			fresh.Replace(nil, s.Compact())
			requireCovered(t, summary.Capacity(), s)
		}
		for _, offer := range summary.Capacity().GetOffers() {
			total += int(offer.GetServers())
		}
		require.Equal(t, len(servers), total)
		want := &peerv1.Capacity{Offers: fresh.Capacity().GetOffers()}
		require.True(t, proto.Equal(want, &peerv1.Capacity{Offers: summary.Capacity().GetOffers()}))
	})
}

func TestIsBoundedAndStillCoversEveryServer(t *testing.T) {
	for name, vary := range map[string]func(s *indextest.Server, id string){
		"fleets":       func(s *indextest.Server, id string) { s.Labels[agonesv1.FleetLabel] = id },
		"label values": func(s *indextest.Server, id string) { s.Labels["match"] = id },
		"label keys":   func(s *indextest.Server, id string) { s.Labels[id] = "x" },
		"counters":     func(s *indextest.Server, id string) { s.Counters[id] = agonesv1.Counter{Capacity: 5} },
		"a huge key": func(s *indextest.Server, _ string) {
			s.Lists = map[string]agonesv1.List{strings.Repeat("k", 100_000): {Capacity: 5}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			summary, servers := capacity.New(), map[int]indextest.Server{}
			for i := range 1000 {
				s := indextest.Server{Labels: map[string]string{"mode": "duel"}, Counters: map[string]agonesv1.Counter{"rooms": {Capacity: int64(i)}}}
				vary(&s, fmt.Sprintf("%040d", i))
				servers[i] = s
				summary.Replace(nil, s.Compact())
			}
			summary.Replace(servers[999].Compact(), nil)
			delete(servers, 999)
			require.Less(t, proto.Size(summary.Capacity()), 20_000)
			for s := range maps.Values(servers) {
				requireCovered(t, summary.Capacity(), s)
			}
		})
	}
}
