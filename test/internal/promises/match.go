package promises

import (
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Kind is a way of asking for a server.
type Kind string

const (
	// Unkeyed callers ask once.
	Unkeyed Kind = "unkeyed"
	// Keyed callers retry through any region, and ask again or look the key up during the match.
	Keyed Kind = "keyed"
	// Confirming callers send players only after Confirm, and now and then never call it.
	Confirming Kind = "confirming"
	// Joining callers ask for a place on an Allocated server.
	Joining Kind = "joining"
	// Releasing callers release their server, and use its key for the next match.
	Releasing Kind = "releasing"
	// Exact callers use the Go client's exact mode, and ask until they learn the outcome. No limit applies to them.
	Exact Kind = "exact"
	// GameConfirmed callers are Unkeyed ones that use ConfirmFleet. Now and then no player arrives.
	GameConfirmed Kind = "game-confirmed"
	// Acknowledging callers are Keyed ones that wait for the game's word. Now and then a game gives it late, or never.
	Acknowledging Kind = "acknowledging"
)

type verb string

const (
	allocate verb = "Allocate"
	lookup   verb = "Lookup"
	confirm  verb = "Confirm"
	release  verb = "Release"
	// sdkAllocate is the game's own call.
	sdkAllocate verb = "SDK Allocate"
)

// match is what one caller did and learnt.
type match struct {
	id, key string
	kind    Kind
	// reused means that an earlier match had the key.
	reused bool
	calls  []call
	grants []grant
	// finishes are when its games went back to Ready.
	finishes []finish
	// tenancies are the servers claimed for it, told or not. The checker fills them in.
	tenancies []*tenancy
}

// grant is a server that the caller was told of.
type grant struct {
	write
	// call is the index of the call that told it.
	call int
	// unconfirmed means that the server may yet be shut down for want of confirmation.
	unconfirmed bool
}

type finish struct {
	serverID
	span
}

func (m *match) finishOn(id serverID) *finish {
	if i := slices.IndexFunc(m.finishes, func(f finish) bool { return f.serverID == id }); i >= 0 {
		return &m.finishes[i]
	}
	return nil
}

// call is one RPC, or one call of the Go client, which has no entry.
type call struct {
	span
	verb  verb
	entry Replica
	trace trace.TraceID
	// viaOwner means that the entry passes such a request to its owner.
	viaOwner bool
	// named is the call's precondition, and server is its answer.
	named, server serverID
	replayed      bool
	// warned means that the answer said that the game had not acknowledged.
	warned bool
	// keyCluster is where the entry region said that the key was, when asked at askedAt, just before the call.
	keyCluster string
	askedAt    time.Time
	// down are the clusters that it then said it could not reach.
	down []string

	code    codes.Code
	reason  billetv1.Failure_Reason
	message string
	// attempts are those of the process that answered.
	attempts []attempt
}

type attempt struct {
	cluster string
	outcome billetv1.Outcome
}

func (c *call) end(attempts []*billetv1.Attempt, err error) {
	c.to = time.Now()
	if err != nil {
		failure := billetv1.FailureOf(err)
		c.code, c.reason, c.message, attempts = status.Code(err), failure.GetReason(), status.Convert(err).Message(), failure.GetAttempts()
	}
	for _, a := range attempts {
		c.attempts = append(c.attempts, attempt{a.GetCluster(), a.GetOutcome()})
	}
}

func (c call) succeeded() bool { return c.code == codes.OK }

// unanswered means that the caller heard nothing from Billet.
func (c call) unanswered() bool {
	return !c.succeeded() && c.reason == billetv1.Failure_REASON_UNSPECIFIED
}

func (c call) notFound() bool { return c.reason == billetv1.Failure_KEY_NOT_FOUND }
func (c call) shared() bool   { return c.reason == billetv1.Failure_SERVER_SHARED }

func (c call) worthRepeating() bool {
	return !c.succeeded() && !c.notFound() && !c.shared() && c.reason != billetv1.Failure_NO_SERVER
}

func (c call) String() string {
	text := fmt.Sprintf("%v: %s", c.span, c.verb)
	if c.entry != (Replica{}) {
		text += fmt.Sprintf(" at %s/%d", c.entry.Region, c.entry.Index)
	}
	if c.named != (serverID{}) {
		text += fmt.Sprintf(" naming %v", c.named)
	}
	if !c.askedAt.IsZero() {
		text += fmt.Sprintf(", which placed the key in %q and found %v down", c.keyCluster, c.down)
	}
	for _, a := range c.attempts {
		text += fmt.Sprintf(" [%s %v]", a.cluster, a.outcome)
	}
	if c.succeeded() {
		return fmt.Sprintf("%s: %v", text, c.server)
	}
	return fmt.Sprintf("%s: %v %v: %s", text, c.code, c.reason, c.message)
}

// record adds a call that has ended, and the server that it told of.
func (m *match) record(c call, cluster string, server *allocation.AllocationResponse) call {
	if c.succeeded() {
		c.server = serverID{cluster, server.GetGameServerName()}
	}
	if c.succeeded() && c.verb != release {
		m.grants = append(m.grants, grant{
			write: write{c.server, server.GetMetadata().GetAnnotations()[agonesv1.LastAllocatedAnnotation]}, call: len(m.calls),
			unconfirmed: c.verb == allocate && (m.kind == Confirming || m.kind == GameConfirmed),
		})
	}
	m.calls = append(m.calls, c)
	return c
}
