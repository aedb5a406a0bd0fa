package autoscaler

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

// webhookRest is the least time between a webhook's answer and the next call that a change in usage causes.
const webhookRest = 750 * time.Millisecond

var errAwaitingAnswer = errors.New("the webhook has not answered yet")

// calls asks webhooks in the background, so that a slow one holds up no reconcile, and remembers their answers.
type calls struct {
	// answered queues an autoscaler whose webhook has replied or failed.
	answered func(types.NamespacedName)

	mu      sync.Mutex
	callers map[types.NamespacedName]*caller
}

// caller holds the calls of one version of one autoscaler.
type caller struct {
	uid        types.UID
	generation int64
	byPath     map[string]*callState
}

// callState is the last call to one webhook.
type callState struct {
	endpoint endpoint
	// cancel is set while a call is under way.
	cancel context.CancelFunc
	usage  usage
	ended  time.Time
	answer sizing.Answer
	err    error
}

// usage is the part of a Fleet's status that players change. The rest follows from scaling, and
// asking about that would feed a webhook its own answer.
type usage struct {
	fleet               types.UID
	allocated, reserved int32
	counters, lists     map[string]int64
}

func usageOf(fleet *agonesv1.Fleet) usage {
	u := usage{fleet.UID, fleet.Status.AllocatedReplicas, fleet.Status.ReservedReplicas, map[string]int64{}, map[string]int64{}}
	for key, counter := range fleet.Status.Counters {
		u.counters[key] = counter.AllocatedCount
	}
	for key, list := range fleet.Status.Lists {
		u.lists[key] = list.AllocatedCount
	}
	return u
}

func (u usage) equal(other usage) bool {
	return u.fleet == other.fleet && u.allocated == other.allocated && u.reserved == other.reserved &&
		maps.Equal(u.counters, other.counters) && maps.Equal(u.lists, other.lists)
}

// due is when to call next: after the interval or, for a healthy webhook, soon after usage changes.
func (c *callState) due(now usage, interval time.Duration) time.Time {
	if c.err == nil && !c.usage.equal(now) {
		return c.ended.Add(min(webhookRest, interval))
	}
	return c.ended.Add(interval)
}

// ask returns the latest answer and when to ask again, and starts a call if one is due. ctx bounds that call.
func (c *calls) ask(
	ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, path string, webhook *autoscalingv1.Webhook,
) (sizing.Answer, time.Time, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state, err := c.stateOf(scaler, path, webhook)
	if err != nil {
		return sizing.Answer{}, time.Time{}, err
	}

	now, interval, usage := time.Now(), interval(scaler), usageOf(fleet)
	var again time.Time
	if state.cancel == nil {
		if due := state.due(usage, interval); now.Before(due) {
			again = due
		} else {
			state.usage = usage
			ctx, state.cancel = context.WithCancel(ctx)
			go c.call(ctx, client.ObjectKeyFromObject(scaler), state, fleet.DeepCopy())
		}
	}
	switch {
	case state.err != nil:
		// A failure stands until a call succeeds, so that a chain's fallback keeps working meanwhile.
		return sizing.Answer{}, again, sizing.NoResult{Reason: sizing.ReasonWebhookFailed, Message: path + ".webhook: " + state.err.Error()}
	case now.After(state.ended.Add(interval + webhookTimeout)):
		return sizing.Answer{}, again, errAwaitingAnswer
	}
	return state.answer, again, nil
}

func (c *calls) call(ctx context.Context, scaler types.NamespacedName, state *callState, fleet *agonesv1.Fleet) {
	reply, err := state.endpoint.call(ctx, fleet)
	c.mu.Lock()
	state.cancel()
	state.cancel, state.ended, state.answer, state.err = nil, time.Now(), reply, err
	c.mu.Unlock()
	c.answered(scaler)
}

func (c *calls) stateOf(scaler *autoscalingv1.FleetAutoscaler, path string, webhook *autoscalingv1.Webhook) (*callState, error) {
	key := client.ObjectKeyFromObject(scaler)
	current := c.callers[key]
	if current == nil || current.uid != scaler.UID || current.generation != scaler.Generation {
		c.drop(key)
		current = &caller{scaler.UID, scaler.Generation, map[string]*callState{}}
		c.callers[key] = current
	}
	if current.byPath[path] == nil {
		endpoint, err := newEndpoint(webhook)
		if err != nil {
			return nil, err
		}
		current.byPath[path] = &callState{endpoint: endpoint}
	}
	return current.byPath[path], nil
}

// forget ends a deleted autoscaler's calls.
func (c *calls) forget(scaler types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(scaler)
}

func (c *calls) drop(scaler types.NamespacedName) {
	if old := c.callers[scaler]; old != nil {
		for _, state := range old.byPath {
			if state.cancel != nil {
				state.cancel()
			}
			state.endpoint.client.CloseIdleConnections()
		}
	}
	delete(c.callers, scaler)
}
