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
)

// webhookRest is the least time between a webhook's answer and the next call that a change in demand causes.
const webhookRest = 750 * time.Millisecond

var errAwaitingAnswer = errors.New("the webhook has not answered yet")

// calls asks webhooks in the background, so that a slow one holds up no reconcile, and remembers their answers.
type calls struct {
	// answered queues an autoscaler whose webhook has replied or failed.
	answered func(types.NamespacedName)

	mu      sync.Mutex
	callers map[types.NamespacedName]*caller
}

// caller is one version of one autoscaler.
type caller struct {
	uid        types.UID
	generation int64
	byPath     map[string]*conversation
}

// conversation is the last exchange with one webhook.
type conversation struct {
	endpoint endpoint
	// hangUp is set while a call is in flight.
	hangUp context.CancelFunc
	demand demand
	ended  time.Time
	answer answer
	err    error
}

// demand is the part of a Fleet's status that players change. The rest follows from scaling, and
// asking about that would feed a webhook its own answer.
type demand struct {
	fleet               types.UID
	allocated, reserved int32
	counts              map[gauge]int64
}

func demandOn(fleet *agonesv1.Fleet) demand {
	d := demand{fleet.UID, fleet.Status.AllocatedReplicas, fleet.Status.ReservedReplicas, map[gauge]int64{}}
	for key, counter := range fleet.Status.Counters {
		d.counts[gauge{key: key}] = counter.AllocatedCount
	}
	for key, list := range fleet.Status.Lists {
		d.counts[gauge{list: true, key: key}] = list.AllocatedCount
	}
	return d
}

func (d demand) equal(other demand) bool {
	return d.fleet == other.fleet && d.allocated == other.allocated && d.reserved == other.reserved && maps.Equal(d.counts, other.counts)
}

// due is when to call next: after the interval or, for a healthy webhook, soon after demand changes.
func (c *conversation) due(now demand, interval time.Duration) time.Time {
	if c.err == nil && !c.demand.equal(now) {
		return c.ended.Add(min(webhookRest, interval))
	}
	return c.ended.Add(interval)
}

// ask returns the latest answer and when to ask again, and starts a call if one is due. ctx bounds that call.
func (c *calls) ask(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, path string, webhook *autoscalingv1.Webhook) (answer, time.Time, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	talk, err := c.conversation(scaler, path, webhook)
	if err != nil {
		return answer{}, time.Time{}, err
	}

	now, interval, demand := time.Now(), interval(scaler), demandOn(fleet)
	var again time.Time
	if talk.hangUp == nil {
		if due := talk.due(demand, interval); now.Before(due) {
			again = due
		} else {
			talk.demand = demand
			ctx, talk.hangUp = context.WithCancel(ctx)
			go c.call(ctx, client.ObjectKeyFromObject(scaler), talk, fleet.DeepCopy())
		}
	}
	switch {
	case talk.err != nil:
		// A failure stands until a call succeeds, so that a chain's fallback keeps working meanwhile.
		return answer{}, again, noResult{reasonWebhookFailed, path + ".webhook: " + talk.err.Error()}
	case now.After(talk.ended.Add(interval + webhookTimeout)):
		return answer{}, again, errAwaitingAnswer
	}
	return talk.answer, again, nil
}

func (c *calls) call(ctx context.Context, scaler types.NamespacedName, talk *conversation, fleet *agonesv1.Fleet) {
	reply, err := talk.endpoint.call(ctx, fleet)
	c.mu.Lock()
	talk.hangUp()
	talk.hangUp, talk.ended, talk.answer, talk.err = nil, time.Now(), reply, err
	c.mu.Unlock()
	c.answered(scaler)
}

func (c *calls) conversation(scaler *autoscalingv1.FleetAutoscaler, path string, webhook *autoscalingv1.Webhook) (*conversation, error) {
	key := client.ObjectKeyFromObject(scaler)
	current := c.callers[key]
	if current == nil || current.uid != scaler.UID || current.generation != scaler.Generation {
		c.drop(key)
		current = &caller{scaler.UID, scaler.Generation, map[string]*conversation{}}
		c.callers[key] = current
	}
	if current.byPath[path] == nil {
		endpoint, err := newEndpoint(webhook)
		if err != nil {
			return nil, err
		}
		current.byPath[path] = &conversation{endpoint: endpoint}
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
		for _, talk := range old.byPath {
			if talk.hangUp != nil {
				talk.hangUp()
			}
			talk.endpoint.client.CloseIdleConnections()
		}
	}
	delete(c.callers, scaler)
}
