package promises

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	// matchAnnotation names the match that claimed a server from Ready.
	matchAnnotation = "promises.test/match"
	// matchLabel says the same to watchers, who see no annotations.
	matchLabel = matchAnnotation
	// kindAnnotation has that match's Kind.
	kindAnnotation = "promises.test/kind"
	// deleted stands for a state.
	deleted agonesv1.State = "deleted"
)

type span struct{ from, to time.Time }

func (s span) overlaps(other span) bool { return !s.from.After(other.to) && !other.from.After(s.to) }

func (s span) contains(t time.Time) bool { return s.overlaps(span{t, t}) }

func (s span) String() string { return clock(s.from) + " to " + clock(s.to) }

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }

type serverID struct{ region, name string }

func (id serverID) String() string { return id.region + "/" + id.name }

// write is one claim, join or SDK Allocate, named as both the reply and the API server name it.
type write struct {
	serverID
	lastAllocated string
}

// tenancy is one spell of a server in Allocated, as its API server saw it.
type tenancy struct {
	serverID
	match, node, fleet string
	// claimed is when the claiming write began, and seen is when it had certainly landed.
	claimed, seen time.Time
	// attempt is as that write recorded it. The rest is as the latest record has it.
	attempt        claim.Entry
	sealed, shared bool
	confirmBy      time.Time
	// spoke is when its game began to acknowledge, if it did.
	spoke time.Time
	// end is the state that followed. It is empty while the spell lasts.
	end    agonesv1.State
	reason string
	ended  time.Time
}

func (t *tenancy) String() string {
	text := fmt.Sprintf("%v of %s, attempt %v sent by %s at %s, claimed at %s, seen at %s, sealed: %t, shared: %t",
		t.serverID, t.match, t.attempt.Attempt, t.attempt.Sender, clock(time.UnixMilli(t.attempt.SentAt)),
		clock(t.claimed), clock(t.seen), t.sealed, t.shared)
	if !t.confirmBy.IsZero() {
		text += ", to be confirmed by " + clock(t.confirmBy)
	}
	if !t.spoke.IsZero() {
		text += ", acknowledged at " + clock(t.spoke)
	}
	if t.end != "" {
		text += fmt.Sprintf(", became %s (%s) at %s", t.end, t.reason, clock(t.ended))
	}
	return text
}

// outage is a fault, from just before it was inflicted until all was healed.
type outage struct {
	Fault
	span
	// inflicted is when it had certainly begun.
	inflicted time.Time
}

// sending is an attempt as its sender saw it.
type sending struct {
	span
	sender  Replica
	cluster string
}

// History is everything that the checker judges. Its methods return at once, and keep nothing that they are given.
type History struct {
	mu        sync.Mutex
	matches   []*match
	watchers  []*watcher
	outages   []outage
	tenancies []*tenancy
	open      map[serverID]*tenancy
	byWrite   map[write]*tenancy
	// versions holds the last resourceVersion seen of each server that exists.
	versions map[serverID]string
	// answered holds when an allocator last answered with each server.
	answered map[serverID]time.Time
	// ownerSilent holds when each replica passed a call to the owner and got no reply.
	ownerSilent map[Replica][]time.Time
	// sent holds the attempts that processes are known to have sent, by their call.
	sent map[trace.TraceID][]sending
	// stored holds the attempts whose take-back was stored.
	stored map[claim.ID]bool
	// deadServers and deadNodes hold when a fault ended the games there.
	deadServers, deadNodes map[serverID]time.Time
	// loadMap, if set, hears of each server claimed for an Acknowledging caller. It must not block.
	loadMap func(*tenancy)
}

func newHistory() *History {
	return &History{
		open: map[serverID]*tenancy{}, byWrite: map[write]*tenancy{}, versions: map[serverID]string{},
		answered: map[serverID]time.Time{}, ownerSilent: map[Replica][]time.Time{}, stored: map[claim.ID]bool{},
		sent: map[trace.TraceID][]sending{}, deadServers: map[serverID]time.Time{}, deadNodes: map[serverID]time.Time{},
	}
}

// ServerChanged takes every version of every GameServer, in its API server's order.
func (h *History) ServerChanged(region string, server *agonesv1.GameServer, gone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id, state := serverID{region, server.Name}, server.Status.State
	if h.versions[id] = server.ResourceVersion; gone {
		delete(h.versions, id)
	}
	if gone || server.DeletionTimestamp != nil {
		state = deleted
	}
	current := h.open[id]
	if state != agonesv1.StateAllocated {
		if current != nil {
			current.end, current.reason, current.ended = state, server.Status.Reason, time.Now()
			delete(h.open, id)
		}
		return
	}
	record, _ := claim.Read(server.Status.State, server.Annotations)
	stamp := server.Annotations[agonesv1.LastAllocatedAnnotation]
	if current == nil {
		current = &tenancy{serverID: id, match: server.Annotations[matchAnnotation], node: server.Status.NodeName, seen: time.Now()}
		current.fleet = server.Labels[agonesv1.FleetLabel]
		current.claimed, _ = time.Parse(time.RFC3339Nano, stamp)
		if len(record.Entries) > 0 {
			current.attempt = record.Entries[0]
		}
		h.open[id], h.tenancies = current, append(h.tenancies, current)
		if h.loadMap != nil && Kind(server.Annotations[kindAnnotation]) == Acknowledging {
			h.loadMap(current)
		}
	}
	current.sealed, current.shared, current.confirmBy = record.Sealed, record.Shared(), record.ConfirmBy
	h.byWrite[write{id, stamp}] = current
}

// TakeBackStored takes every ConfigMap with the label billet.dev/take-back that is created, in any region.
func (h *History) TakeBackStored(configMap *corev1.ConfigMap) error {
	var batch struct {
		Duties []struct{ Attempt claim.ID }
	}
	if err := json.Unmarshal([]byte(configMap.Data["batch.json"]), &batch); err != nil {
		return fmt.Errorf("reading the take-backs in ConfigMap %s: %w", configMap.Name, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, duty := range batch.Duties {
		h.stored[duty.Attempt] = true
	}
	return nil
}

// Answered takes what a replica's gateway was given to answer each Allocate with, whether or not that
// then reached the caller. It is the only proof that a reply was lost.
func (h *History) Answered(entry Replica, at time.Time, reply *billetv1.AllocateResponse, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := serverID{reply.GetCluster(), reply.GetServer().GetGameServerName()}
	if err == nil && at.After(h.answered[id]) {
		h.answered[id] = at
	}
	if strings.HasPrefix(status.Convert(err).Message(), "the replica serving this request gave no answer") {
		h.ownerSilent[entry] = append(h.ownerSilent[entry], at)
	}
}

// Attempted takes the attempts that a process sent, from its traces. A world may leave out any or all of them.
// The checker then knows only that the sender was the replica that the caller asked or, with a key or a wait, one of its fellows.
func (h *History) Attempted(sender Replica, call trace.TraceID, cluster string, from, to time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent[call] = append(h.sent[call], sending{span{from, to}, sender, cluster})
}

func (h *History) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

// aim gives a fault on a Pod or Node the latest match in its region, or one near it. It reports false if there is none.
func (h *History) aim(f *Fault, draws *rand.Rand) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	var playing []*tenancy
	for _, t := range h.open {
		if _, dead := h.killedAt(t.serverID, t.node); t.region == f.Region && !dead {
			playing = append(playing, t)
		}
	}
	if len(playing) == 0 {
		return false
	}
	slices.SortFunc(playing, func(a, b *tenancy) int { return b.seen.Compare(a.seen) })
	victim := pick(draws, playing[:min(len(playing), 10)])
	if f.Trouble.hitsPod() {
		f.Server, h.deadServers[victim.serverID] = victim.name, time.Now()
	} else if f.Node = victim.node; f.Trouble == DeleteNode {
		h.deadNodes[serverID{f.Region, f.Node}] = time.Now()
	}
	return true
}

// killedAt says when a fault ended the game of this server on this Node, if one did.
func (h *History) killedAt(id serverID, node string) (time.Time, bool) {
	if at, dead := h.deadServers[id]; dead {
		return at, true
	}
	at, dead := h.deadNodes[serverID{id.region, node}]
	return at, dead
}

// during returns the outages that overlap a time and pass a test.
func (h *History) during(when span, passes func(outage) bool) (found []outage) {
	// Outages are in order of both their beginnings and their ends.
	first := sort.Search(len(h.outages), func(i int) bool { return !h.outages[i].to.Before(when.from) })
	for _, o := range h.outages[first:] {
		if o.from.After(when.to) {
			break
		}
		if passes(o) {
			found = append(found, o)
		}
	}
	return found
}

// describe tells a match's story, with the faults of its time.
func (h *History) describe(m *match) string {
	if m == nil {
		return "\n\tno caller asked for it"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n\t%s is %s, with key %q", m.id, m.kind, m.key)
	for _, c := range m.calls {
		fmt.Fprintf(&text, "\n\t%v", c)
	}
	for _, t := range m.tenancies {
		fmt.Fprintf(&text, "\n\t%v", t)
	}
	around := span{m.calls[0].from.Add(-time.Second), m.calls[len(m.calls)-1].to.Add(3 * time.Second)}
	for _, o := range h.during(around, func(outage) bool { return true }) {
		fmt.Fprintf(&text, "\n\t%v: %v", o.span, o.Fault)
	}
	return text.String()
}
