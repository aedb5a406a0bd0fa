package cluster

import (
	"maps"
	"slices"
	"strconv"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
)

// A batchWrite is one conditional write that makes one or more claims on a server.
type batchWrite struct {
	// base is the version that the write is conditional on.
	base   *server
	claims []*queuedClaim
	// labels and annotations are those of all the claims together.
	labels, annotations map[string]string
	// inDoubt means that a try got no clear answer. The pool's lock guards it.
	inDoubt bool
}

func (b *batchWrite) after() *index.Server { return b.claims[len(b.claims)-1].after }

// startBatch moves as many claims as can share a write from the queue into a batch. It returns nil if no claim is left.
func (q *serverQueue) startBatch() *batchWrite {
	n := q.namespace
	for _, c := range q.claims {
		if c.stale() || !n.pool.running() {
			c.answer(result{})
		}
	}
	n.offer(q.name)
	if len(q.claims) == 0 {
		return nil
	}
	b := &batchWrite{base: n.servers[q.name], labels: map[string]string{}, annotations: map[string]string{}}
	for _, c := range q.claims {
		if !b.canShare(c) {
			break
		}
		b.add(c)
		c.inBatch = true
		c.users++
	}
	q.batch, q.claims = b, slices.Delete(q.claims, 0, len(b.claims))
	return b
}

// canShare reports whether a claim may be added. One that would overwrite another's metadata
// may not, because the game would never see the first value.
func (b *batchWrite) canShare(c *queuedClaim) bool {
	if len(b.claims) == 0 {
		return true
	}
	if len(b.claims) == claim.MaxJoinKeys || c.noShare || b.claims[0].noShare {
		return false
	}
	metadata := c.request.GetAllocation().GetMetadata()
	return !clash(b.labels, metadata.GetLabels()) && !clash(b.annotations, metadata.GetAnnotations())
}

func (b *batchWrite) add(c *queuedClaim) {
	metadata := c.request.GetAllocation().GetMetadata()
	b.claims = append(b.claims, c)
	maps.Copy(b.labels, metadata.GetLabels())
	maps.Copy(b.annotations, metadata.GetAnnotations())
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
func (b *batchWrite) patch(now time.Time) *apiclient.Patch {
	// last-allocated must change: a new value voids older claim records, and any Ready that a sidecar has yet to write.
	if now.UnixNano() == b.base.lastAllocated {
		now = now.Add(time.Nanosecond)
	}
	patch := b.base.patch()
	patch.Meta.Labels, patch.Meta.Annotations = b.labels, b.annotations
	b.annotations[agonesv1.LastAllocatedAnnotation] = now.UTC().Format(time.RFC3339Nano)
	b.record(now).Write(b.annotations)
	if slices.ContainsFunc(b.claims, func(c *queuedClaim) bool { return c.acknowledgeWithin() > 0 }) {
		// An earlier acknowledgement must not count, and the next must be a change, whatever its value.
		patch.Remove = agonesv1.AcknowledgedAnnotation
	}

	before, after := b.base.candidate, b.after()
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

func (b *batchWrite) expired(now time.Time) bool {
	return !slices.ContainsFunc(b.claims, func(c *queuedClaim) bool {
		return c.request.GetExpiresAt() == 0 || now.UnixMilli() <= c.request.GetExpiresAt()
	})
}

// fence builds a write that claims nothing. It is conditional on the same version as the batch, so only one of the two can commit.
func (b *batchWrite) fence() *apiclient.Patch {
	patch := b.base.patch()
	// A write that changed nothing would leave the version as it is.
	patch.Meta.Annotations = map[string]string{claim.FenceAnnotation: strconv.FormatUint(uint64(b.base.version), 10)}
	return patch
}

// patch starts a write that applies only to this version.
func (s *server) patch() *apiclient.Patch {
	patch := &apiclient.Patch{}
	patch.Meta.Version = s.version
	if s.dropManagedFields {
		patch.Meta.ManagedFields = make([]struct{}, 1)
	}
	return patch
}

func (b *batchWrite) record(now time.Time) claim.Record {
	var record claim.Record
	if b.base.record != nil {
		record = *b.base.record
	}
	entries := make([]claim.Entry, len(b.claims))
	for i, c := range b.claims {
		entries[i] = c.entry
		entries[i].Joined = c.before.Allocated
	}
	record = record.Add(now, entries...)
	if within := b.base.confirmWindow(b.claims[0].request); within > 0 && !record.Sealed {
		record.ConfirmBy = now.Add(within).UTC()
	}
	b.expectAcknowledgement(&record, now)
	return record
}

// committedIn reports whether a later version of the server shows this write.
func (b *batchWrite) committedIn(s *server) bool {
	return slices.ContainsFunc(b.claims, func(c *queuedClaim) bool { return s.holds(c.entry.Attempt) })
}
