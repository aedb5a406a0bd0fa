package cluster

import (
	"maps"
	"slices"
	"strconv"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/kube"
)

// A flight is one conditional write, serving one or more tickets.
type flight struct {
	base    *server
	tickets []*ticket
	// labels and annotations are what the tickets ask for between them.
	labels, annotations map[string]string
	// inDoubt means that a try got no clear answer. The pool's lock guards it.
	inDoubt bool
}

func (f *flight) after() *index.Server { return f.tickets[len(f.tickets)-1].after }

// takeOff puts as many of a lane's tickets as can share a write into a flight, or returns nil if none is left.
func (l *lane) takeOff() *flight {
	n := l.namespace
	for _, t := range l.tickets {
		if t.stale() || !n.pool.running() {
			t.answer(result{})
		}
	}
	n.offer(l.name)
	if len(l.tickets) == 0 {
		return nil
	}
	f := &flight{base: n.servers[l.name], labels: map[string]string{}, annotations: map[string]string{}}
	for _, t := range l.tickets {
		if !f.take(t) {
			break
		}
		t.inFlight = true
		t.users++
	}
	l.flight, l.tickets = f, slices.Delete(l.tickets, 0, len(f.tickets))
	return f
}

// take adds a ticket if it can share the write. One that would overwrite another's metadata
// cannot, because the game would never see the first value.
func (f *flight) take(t *ticket) bool {
	metadata := t.request.GetAllocation().GetMetadata()
	if len(f.tickets) > 0 && (len(f.tickets) == claim.MaxJoinKeys || t.noShare || f.tickets[0].noShare ||
		clash(f.labels, metadata.GetLabels()) || clash(f.annotations, metadata.GetAnnotations())) {
		return false
	}
	f.tickets = append(f.tickets, t)
	maps.Copy(f.labels, metadata.GetLabels())
	maps.Copy(f.annotations, metadata.GetAnnotations())
	return true
}

func clash(written, wanted map[string]string) bool {
	for key, value := range wanted {
		if other, ok := written[key]; ok && other != value {
			return true
		}
	}
	return false
}

// patch builds the write.
func (f *flight) patch(now time.Time) *kube.Patch {
	// last-allocated must change, since that is what voids other records and a sidecar's pending Ready.
	if now.UnixNano() == f.base.lastAllocated {
		now = now.Add(time.Nanosecond)
	}
	patch := f.base.patch()
	patch.Meta.Labels, patch.Meta.Annotations = f.labels, f.annotations
	f.annotations[agonesv1.LastAllocatedAnnotation] = now.UTC().Format(time.RFC3339Nano)
	f.record(now).Write(f.annotations)

	before, after := f.base.candidate, f.after()
	patch.Status.State = agonesv1.StateAllocated
	patch.Status.Counters, patch.Status.Lists = map[string]agonesv1.Counter{}, map[string]agonesv1.List{}
	for i, counter := range after.Counters {
		if counter != before.Counters[i] {
			patch.Status.Counters[counter.Key] = counter.Counter
		}
	}
	for i, list := range after.Lists {
		if was := before.Lists[i]; list.Capacity != was.Capacity || !slices.Equal(list.Values, was.Values) {
			patch.Status.Lists[list.Key] = list.List
		}
	}
	return patch
}

func (f *flight) expired(now time.Time) bool {
	return !slices.ContainsFunc(f.tickets, func(t *ticket) bool {
		return t.request.GetExpiresAt() == 0 || now.UnixMilli() <= t.request.GetExpiresAt()
	})
}

// fence builds a write that can succeed only if the flight's has not, and after which that never can.
func (f *flight) fence() *kube.Patch {
	patch := f.base.patch()
	// A write that changed nothing would leave the version as it is.
	patch.Meta.Annotations = map[string]string{claim.FenceAnnotation: strconv.FormatUint(uint64(f.base.version), 10)}
	return patch
}

// patch starts a write that applies only to this version.
func (s *server) patch() *kube.Patch {
	patch := &kube.Patch{}
	patch.Meta.Version = s.version
	if s.dropManagedFields {
		patch.Meta.ManagedFields = make([]struct{}, 1)
	}
	return patch
}

func (f *flight) record(now time.Time) claim.Record {
	var record claim.Record
	if f.base.record != nil {
		record = *f.base.record
	}
	entries := make([]claim.Entry, len(f.tickets))
	for i, t := range f.tickets {
		entries[i] = t.entry
		entries[i].Joined = t.before.Allocated
	}
	record = record.Add(now, entries...)
	if within := f.base.confirmWindow(f.tickets[0].request); within > 0 && !record.Sealed {
		record.ConfirmBy = now.Add(within).UTC()
	}
	return record
}

// landedOn reports whether a later version of the server shows this write.
func (f *flight) landedOn(s *server) bool {
	return slices.ContainsFunc(f.tickets, func(t *ticket) bool { return s.holds(t.entry.Attempt) })
}
