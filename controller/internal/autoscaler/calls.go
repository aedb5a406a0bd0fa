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

var errAwaitingAnswer = errors.New("the webhook or module has not answered yet")

// answerer is a webhook or a Wasm module. It gets one call at a time, each with the same context.
type answerer interface {
	call(context.Context, *agonesv1.Fleet) (sizing.Answer, error)
}

// calls asks webhooks and modules in the background, so that a slow one holds up no reconcile, and remembers their answers.
type calls struct {
	// answered queues an autoscaler whose webhook has replied or failed.
	answered func(types.NamespacedName)
	modules  moduleSlots

	mu      sync.Mutex
	callers map[types.NamespacedName]*caller
}

func newCalls() *calls {
	return &calls{modules: newModuleSlots(), callers: map[types.NamespacedName]*caller{}}
}

// caller holds the calls of one version of one autoscaler.
type caller struct {
	uid        types.UID
	generation int64
	byPath     map[string]*callState
	// life bounds its calls, connections and modules.
	life context.Context
	end  context.CancelFunc
}

// callState is the last call to one webhook or module.
type callState struct {
	answerer answerer
	calling  bool
	usage    usage
	ended    time.Time
	answer   sizing.Answer
	err      error
}

// usage is the part of a Fleet's status that players change. The rest follows from scaling, and
// asking about that would feed a webhook its own answer.
type usage struct {
	fleet               types.UID
	allocated, reserved int32
	counters, lists     map[string]int64
	players             int64
}

func usageOf(fleet *agonesv1.Fleet) usage {
	u := usage{fleet.UID, fleet.Status.AllocatedReplicas, fleet.Status.ReservedReplicas, map[string]int64{}, map[string]int64{}, 0}
	if fleet.Status.Players != nil {
		u.players = fleet.Status.Players.Count
	}
	for key, counter := range fleet.Status.Counters {
		u.counters[key] = counter.AllocatedCount
	}
	for key, list := range fleet.Status.Lists {
		u.lists[key] = list.AllocatedCount
	}
	return u
}

func (u usage) equal(other usage) bool {
	return u.fleet == other.fleet && u.allocated == other.allocated && u.reserved == other.reserved && u.players == other.players &&
		maps.Equal(u.counters, other.counters) && maps.Equal(u.lists, other.lists)
}

// due is when to call next: after the interval or, for a healthy webhook, soon after usage changes.
func (c *callState) due(now usage, interval time.Duration) time.Time {
	if c.err == nil && !c.usage.equal(now) {
		return c.ended.Add(min(webhookRest, interval))
	}
	return c.ended.Add(interval)
}

// askWebhook returns the latest answer and when to ask again, and starts a call if one is due. ctx bounds all calls.
func (c *calls) askWebhook(
	ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, path string, webhook *autoscalingv1.Webhook,
) (sizing.Answer, time.Time, error) {
	return c.ask(ctx, scaler, fleet, path+".webhook", sizing.ReasonWebhookFailed, func(life context.Context) (answerer, error) {
		endpoint, err := newEndpoint(webhook)
		context.AfterFunc(life, endpoint.client.CloseIdleConnections)
		return endpoint, err
	})
}

// askModule is askWebhook for a Wasm policy.
func (c *calls) askModule(
	ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, path string, policy *autoscalingv1.Wasm,
) (sizing.Answer, time.Time, error) {
	return c.ask(ctx, scaler, fleet, path+".wasm", sizing.ReasonWasmFailed, func(context.Context) (answerer, error) {
		source, err := newEndpoint(policy.From.URL)
		return &plugin{policy: policy.DeepCopy(), source: source, slots: c.modules}, err
	})
}

// ask opens the answerer at a path if this version of the autoscaler has none, and gives its failures the reason.
func (c *calls) ask(
	ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, path, reason string,
	open func(life context.Context) (answerer, error),
) (sizing.Answer, time.Time, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := client.ObjectKeyFromObject(scaler)
	current := c.callers[key]
	if current == nil {
		current = &caller{uid: scaler.UID, generation: scaler.Generation, byPath: map[string]*callState{}}
		current.life, current.end = context.WithCancel(ctx)
		c.callers[key] = current
	}
	state := current.byPath[path]
	if state == nil {
		opened, err := open(current.life)
		if err != nil {
			return sizing.Answer{}, time.Time{}, err
		}
		state = &callState{answerer: opened}
		current.byPath[path] = state
	}

	now, interval, usage := time.Now(), interval(scaler), usageOf(fleet)
	var again time.Time
	if !state.calling {
		if due := state.due(usage, interval); now.Before(due) {
			again = due
		} else {
			state.usage, state.calling = usage, true
			go c.call(current.life, key, state, fleet.DeepCopy())
		}
	}
	switch {
	case state.err != nil:
		// A failure stands until a call succeeds, so that a chain's fallback keeps working meanwhile.
		return sizing.Answer{}, again, sizing.NoResult{Reason: reason, Message: path + ": " + state.err.Error()}
	case now.After(state.ended.Add(interval + webhookTimeout)):
		return sizing.Answer{}, again, errAwaitingAnswer
	}
	return state.answer, again, nil
}

func (c *calls) call(ctx context.Context, scaler types.NamespacedName, state *callState, fleet *agonesv1.Fleet) {
	reply, err := state.answerer.call(ctx, fleet)
	c.mu.Lock()
	state.calling, state.ended, state.answer, state.err = false, time.Now(), reply, err
	c.mu.Unlock()
	c.answered(scaler)
}

// forgetOutdated ends the calls and modules of an autoscaler's earlier versions. It comes before any ask for this one.
func (c *calls) forgetOutdated(scaler *autoscalingv1.FleetAutoscaler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := client.ObjectKeyFromObject(scaler)
	if old := c.callers[key]; old != nil && (old.uid != scaler.UID || old.generation != scaler.Generation) {
		c.drop(key)
	}
}

// forget ends a deleted autoscaler's calls and modules.
func (c *calls) forget(scaler types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(scaler)
}

func (c *calls) drop(scaler types.NamespacedName) {
	if old := c.callers[scaler]; old != nil {
		old.end()
	}
	delete(c.callers, scaler)
}
