package peers

import (
	"fmt"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// Silence is why a route tells nothing of its cluster's releases.
type Silence struct {
	Kind rolloutv1.Silence
	// Message may differ from one moment to the next, but only after its first ": ".
	Message string
	// Connecting means that it is too soon to say.
	Connecting bool
}

// Rollouts returns what another cluster says of its releases now, unchecked, or else why it says nothing.
func (r *Route) Rollouts() (*peerv1.Rollouts, *Silence) {
	if r.Broken != nil {
		return nil, r.silence(rolloutv1.Unreachable, "cannot be used (%s): %s", r.Broken.Reason, r.Broken)
	}
	if r.IsLocal() {
		return nil, r.silence(rolloutv1.Unreachable, "has no endpoints, so it leads to this cluster; give it that cluster's endpoints")
	}
	var silence *Silence
	for _, endpoint := range r.Endpoints {
		view := endpoint.View()
		why := r.silenceAt(endpoint.Address, view)
		if why == nil {
			return view.rollouts, nil
		}
		// An endpoint that answers, or may yet, says more than one that is down.
		if silence == nil || why.Connecting || !silence.Connecting && view.Phase == Up {
			silence = why
		}
	}
	return nil, silence
}

func (r *Route) silenceAt(address string, view *View) *Silence {
	switch {
	case view.Phase == Connecting:
		silence := r.silence(rolloutv1.Unreachable, "is still connecting to %s", address)
		silence.Connecting = true
		return silence
	case view.Phase == Down:
		return r.silence(rolloutv1.Unreachable, "cannot reach %s (%s): %s", address, view.Fault.Reason, view.Fault)
	case view.peerRefusal != "":
		return r.silence(rolloutv1.Unreachable, "leads to %s, which refuses this region the peer service: %s", address, Clip(view.peerRefusal))
	case view.agonesOnly:
		return r.silence(rolloutv1.StockAgones, "leads to %s, which offers only the Agones service", address)
	case view.cluster != "" && view.cluster != r.Cluster:
		return r.silence(rolloutv1.Unreachable, "leads to %s, which calls itself %q; check the policy's clusterName and endpoint",
			address, Clip(view.cluster))
	case view.rollouts == nil:
		return r.silence(rolloutv1.Older, "leads to %s, whose allocator is too old to report releases", address)
	case view.apiServerFault != "": // what it last read may be out of date
		return r.silence(rolloutv1.Unreachable, "leads to %s, whose API server is down: %s", address, view.apiServerFault)
	}
	return nil
}

func (r *Route) silence(kind rolloutv1.Silence, format string, args ...any) *Silence {
	return &Silence{Kind: kind, Message: "policy " + r.Name + " " + fmt.Sprintf(format, args...)}
}
