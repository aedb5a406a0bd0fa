package request

import (
	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
)

// joining checks cluster, serverName and acknowledgeWithin. A blank name is refused: read as unset, it would allow any server.
func (c *checker) joining(r *billetv1.AllocateRequest, allocationAt field.Path) {
	if r.Cluster != "" {
		c.name("cluster", &r.Cluster, maxNameBytes)
	}
	if r.ServerName != "" {
		c.serverName(&r.ServerName)
		if r.Cluster == "" {
			c.fail("serverName", "needs cluster, as two clusters can have servers of one name; give both as the match or reply names them")
		}
	}
	if within := r.AcknowledgeWithin.AsDuration(); within != 0 && (within < minAcknowledgeWithin || within > maxAcknowledgeWithin) {
		c.fail("acknowledgeWithin", "is %s; use %s to %s, or leave it out", within, minAcknowledgeWithin, maxAcknowledgeWithin)
	}
	r.AcknowledgeWithin = c.duration("acknowledgeWithin", r.AcknowledgeWithin, maxAcknowledgeWithin)
	if _, set := r.Allocation.GetMetadata().GetAnnotations()[agonesv1.AcknowledgedAnnotation]; set && r.AcknowledgeWithin != nil {
		c.fail(allocationAt.Child("metadata.annotations").Key(agonesv1.AcknowledgedAnnotation),
			"is the game's answer to acknowledgeWithin; leave it for the game to set")
	}
}
