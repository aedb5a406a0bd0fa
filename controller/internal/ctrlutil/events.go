package ctrlutil

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// eventBudget limits Events. One Fleet in trouble can use up the shared rate, so there is a reserve
// behind it, of which each Fleet gets only a little.
type eventBudget struct {
	shared, reserve *rate.Limiter

	mu     sync.Mutex
	shares *lru.Cache // a *rate.Limiter for each Fleet's name
}

func newEventBudget() *eventBudget {
	return &eventBudget{shared: rate.NewLimiter(5, 50), reserve: rate.NewLimiter(5, 50), shares: lru.New(1024)}
}

func (b *eventBudget) allow(object client.Object, now time.Time) bool {
	return b.shared.AllowN(now, 1) || b.shareOf(object).AllowN(now, 1) && b.reserve.AllowN(now, 1)
}

// shareOf counts a namespace's servers of no Fleet as one Fleet.
func (b *eventBudget) shareOf(object client.Object) *rate.Limiter {
	fleet := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetLabels()[agonesv1.FleetLabel]}
	if _, isFleet := object.(*agonesv1.Fleet); isFleet {
		fleet.Name = object.GetName()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if share, known := b.shares.Get(fleet); known {
		return share.(*rate.Limiter)
	}
	share := rate.NewLimiter(rate.Every(10*time.Second), 5)
	b.shares.Add(fleet, share)
	return share
}
