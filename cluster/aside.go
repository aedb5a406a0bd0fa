package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/types"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
)

// A denied write does not say whether the server or the request is at fault, and a bad request must not cost other callers
// their servers. So at first only that attempt avoids the server. It is set aside for all once there is evidence against it:
// a server of the same kind took the same request, it has been set aside before, or its annotations are full.
const (
	// An attempt gives up on a kind of server after maxDenialsOfKind, and altogether after maxDenials.
	maxDenialsOfKind = 8
	maxDenials       = 16
	// roomForRecord is about what a claim adds to a server's annotations, beside the request's own.
	roomForRecord = 512
	longestAside  = 2 * time.Minute
)

// serverKind is shared by servers that an admission rule can be expected to treat alike.
type serverKind struct {
	fleet     string
	allocated bool
}

func kindOf(s *index.Server) serverKind { return serverKind{s.Fleet(), s.Allocated} }

// A denial is one server's refusal of one attempt's write.
type denial struct {
	server *server
	cause  error
}

// aside is kept from when a server is first set aside until it changes.
type aside struct {
	pause time.Duration
	cause error
	// over means that the pause has ended, and the server is offered again.
	over bool
}

// endedBy reports whether a server's change gives it a fresh start. One that may have a match is kept for as long as it shows as Ready.
func (a *aside) endedBy(before, after *server) bool {
	if after == nil {
		return true
	}
	mayHaveMatch := errors.Is(a.cause, errAllocationLost) && !a.over && after.uid == before.uid && after.candidate != nil && !after.allocated()
	return after.version != before.version && !mayHaveMatch
}

func annotationsFull(annotations map[string]string) bool {
	size := roomForRecord
	for key, value := range annotations {
		size += len(key) + len(value)
	}
	return size > validation.TotalAnnotationSizeLimitB
}

// mayTry reports whether the attempt's denials leave a server worth a write.
func (a *attempt) mayTry(s *index.Server) bool {
	alike := 0
	for _, d := range a.denials {
		if d.server.name == s.Name {
			return false
		}
		if kindOf(d.server.candidate) == kindOf(s) {
			alike++
		}
	}
	return alike < maxDenialsOfKind && len(a.denials) < maxDenials
}

// choose picks the attempt's next server. After two denials it drops the order, since neighbours in it tend to share their trouble.
func (n *namespace) choose(a *attempt) (*index.Server, *index.Selector) {
	query := n.steer(a.query)
	switch len(a.denials) {
	case 0:
		return n.index.Choose(query)
	case 1:
		return n.index.ChooseAmong(query, a.mayTry)
	}
	return n.index.AnyAmong(query, a.mayTry)
}

// noServer answers an attempt that has nothing left to try.
// It says "full" only if that holds for other requests with the same selectors, since senders remember it for them.
func (n *namespace) noServer(a *attempt) *peerv1.ClaimResponse {
	if len(a.denials) > 0 {
		if offered, _ := n.index.Choose(n.steer(a.query)); offered != nil || n.queueThatMayFree(a.query, anyServer) != nil {
			last := a.denials[len(a.denials)-1]
			n.warn(last.server.name, last.server.uid, "ClaimDenied",
				fmt.Sprintf("Still offered, since no other server took the request either. The claim failed as %.700v", last.cause))
			return failed(fmt.Sprintf("no server took the write (%d tried); for GameServer %s, %v",
				len(a.denials), last.server.name, last.cause), last.cause)
		}
	}
	if a.request.GetServerName() != "" {
		return full(n.whyNotNamed(a))
	}
	for name, state := range n.aside {
		if !state.over && a.query.Matches(n.servers[name].candidate) {
			return full(fmt.Sprintf("no game server matches the request; GameServer %s is set aside, as %v", name, state.cause))
		}
	}
	if len(n.splits()) > 0 {
		if held, _ := n.index.Choose(a.query); held != nil {
			return full(fmt.Sprintf("only servers of Fleet %s's new release match the request, and it has had its share of matches", held.Fleet()))
		}
	}
	if a.request.GetAllOrNothing() {
		if tooSmall, _ := n.index.Choose(index.NewQuery(a.request.GetAllocation())); tooSmall != nil {
			return full("game servers match the selectors, but none has room for all the actions")
		}
	}
	return full("no game server matches the request")
}

func (n *namespace) noteDenial(a *attempt, d denial) {
	a.denials = append(a.denials, d)
	if d.server.annotationsFull || n.aside[d.server.name] != nil {
		n.setAside(d)
	}
}

// setAsideDeniers deals with the servers that denied a request, now that another has taken it.
func (n *namespace) setAsideDeniers(a *attempt, taker *index.Server) {
	for _, d := range a.denials {
		if kindOf(d.server.candidate) == kindOf(taker) {
			n.setAside(d)
		}
	}
}

// setAside stops offering a server that denied a write until it changes, or for a pause that doubles each time.
func (n *namespace) setAside(d denial) {
	p, name := n.pool, d.server.name
	if s := n.servers[name]; s == nil || s.version != d.server.version || n.isAside(name) {
		return
	}
	pause := p.limits.firstAside
	if earlier := n.aside[name]; earlier != nil {
		pause = min(2*earlier.pause, longestAside)
	} else if apiclient.Code(d.cause) >= http.StatusInternalServerError {
		pause = time.Second // a webhook that could not be called may have failed for a moment, and for all servers
	}
	n.setAsideFor(name, pause, d.cause)
	p.log.Warn("A GameServer cannot be written, and is set aside", "namespace", n.name, "name", name, "pause", pause, "error", d.cause)
	n.warn(name, d.server.uid, "SetAside", fmt.Sprintf(
		"Not offered for %s, or until it changes. Correct the cause or, if it has no match, delete it. The claim failed as %.700v",
		pause, d.cause))
}

func (n *namespace) setAsideFor(name string, pause time.Duration, cause error) {
	state := &aside{pause: pause, cause: cause}
	n.aside[name] = state
	n.offer(name)
	time.AfterFunc(pause, func() {
		n.pool.mu.Lock()
		defer n.pool.mu.Unlock()
		if n.aside[name] == state {
			state.over = true
			n.offer(name)
		}
	})
}

func (n *namespace) warn(server string, uid types.UID, reason, message string) {
	n.pool.events.offer(apiclient.Event{Server: n.nameOf(server), UID: uid, Warning: true, Reason: reason, Message: message})
}

func (n *namespace) isAside(name string) bool {
	state := n.aside[name]
	return state != nil && !state.over
}
