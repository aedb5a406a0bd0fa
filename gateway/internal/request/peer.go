package request

import (
	"cmp"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/internal/field"
)

// Claim checks a peer's Claim.
func Claim(r *peerv1.ClaimRequest) error {
	var c checker
	c.allocation("allocation", r.Allocation)
	c.id("attempt", r.Attempt)
	c.size("sender", len(r.Sender), maxNameBytes)
	c.notNegative("sentAt", r.SentAt)
	c.notNegative("expiresAt", r.ExpiresAt)
	r.ConfirmWithin = c.duration("confirmWithin", r.ConfirmWithin, maxConfirmWithin)
	if len(r.Key)+len(r.Request) > 0 || r.ReplayOnly || r.ConfirmWithin != nil {
		c.id("key", r.Key)
		c.id("request", r.Request)
	}
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
	}
	r.AcknowledgeWithin = c.duration("acknowledgeWithin", r.AcknowledgeWithin, maxAcknowledgeWithin)
	r.CollectWithin = c.duration("collectWithin", r.CollectWithin, maxConfirmWithin)
	c.attempts("abandoned", r.Abandoned)
	c.attempts("unanswered", r.Unanswered)
	return c.err
}

// AwaitGame checks a peer's AwaitGame.
func AwaitGame(r *peerv1.AwaitGameRequest) error {
	var c checker
	if r.Claim == nil || r.Loading == nil {
		c.fail("", "needs both claim and loading; repeat the claim, with the loading that it was answered with")
		return c.err
	}
	c.serverName(&r.Loading.ServerName)
	// The replica that wrote the claim may have a clock that is ahead.
	r.Loading.Left = c.duration("loading.left", r.Loading.Left, 2*maxAcknowledgeWithin)
	return cmp.Or(c.err, Claim(r.Claim))
}

func (c *checker) attempts(at field.Path, attempts [][]byte) {
	if c.within(at, len(attempts), maxAttempts) {
		for i, attempt := range attempts {
			c.id(at.Index(i), attempt)
		}
	}
}

// Check checks a peer's Check. A bare probe needs no namespace.
func Check(r *peerv1.CheckRequest) error {
	var c checker
	if r.Namespace != "" || len(r.Selectors)+len(r.Key) > 0 {
		c.namespace("namespace", &r.Namespace)
	}
	c.selectors("selectors", r.Selectors, maxSelectors)
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
	}
	named(&c, "counters", r.Counters, c.counterAction)
	named(&c, "lists", r.Lists, c.listAction)
	if len(r.Key) > 0 {
		c.id("key", r.Key)
	}
	return c.err
}

// UseKey checks a peer's UseKey.
func UseKey(r *peerv1.UseKeyRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.id("key", r.Key)
	c.enum("use", r.Use)
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
	}
	c.size("keyText", len(r.KeyText), maxNameBytes+maxKeyBytes)
	return c.err
}

// TakeBack checks a peer's TakeBack.
func TakeBack(r *peerv1.TakeBackRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	c.size("sender", len(r.Sender), maxNameBytes)
	if c.within("items", len(r.Items), maxAttempts) {
		for i, item := range r.Items {
			at := field.Path("items").Index(i)
			c.id(at.Child("attempt"), item.Attempt)
			c.notNegative(at.Child("expiresAt"), item.ExpiresAt)
		}
	}
	return c.err
}

// ReportDemand checks a peer's ReportDemand.
func ReportDemand(r *peerv1.ReportDemandRequest) error {
	var c checker
	c.namespace("namespace", &r.Namespace)
	if c.within("fleets", len(r.Fleets), maxFleets) {
		for i, fleet := range r.Fleets {
			at := field.Path("fleets").Index(i)
			c.size(at.Child("fleet"), len(fleet.Fleet), maxNameBytes)
			if len(fleet.Waiting)%waiterBytes != 0 {
				c.fail(at.Child("waiting"), "is %d bytes; it must have %d for each request", len(fleet.Waiting), waiterBytes)
			}
		}
	}
	return c.err
}

// FirstPing checks the ping that opens a Watch. Heartbeats alone need no namespace.
func FirstPing(r *peerv1.Ping) error {
	var c checker
	if r.Namespace != "" {
		c.namespace("namespace", &r.Namespace)
	}
	return c.err
}

// id refuses all zeros too, which the claim record reads as no id.
func (c *checker) id(at field.Path, id []byte) {
	if len(id) != idBytes {
		c.fail(at, "is %d bytes; it must be %d", len(id), idBytes)
	} else if [idBytes]byte(id) == [idBytes]byte{} {
		c.fail(at, "is all zeros; use random bytes or a digest")
	}
}
