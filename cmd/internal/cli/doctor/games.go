package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/gameservers"
)

func (e *exam) overdue(since time.Time) bool { return e.now.Sub(since) >= e.StuckAfter }

// jam is the servers of one Fleet that are stuck in the same way.
type jam struct {
	namespace, fleet, how, reason string
}

func (e *exam) checkServers(ctx context.Context, c *Check) error {
	all, err := e.servers()
	if err != nil {
		return err
	}
	c.Examined = fmt.Sprintf("%d found, none stuck", len(all))
	var order []jam
	jams := map[jam][]*agonesv1.GameServer{}
	for i := range all {
		server := &all[i]
		if how, _ := e.stuck(server); how != "" {
			key := jam{server.Namespace, server.Labels[agonesv1.FleetLabel], how, server.Status.Reason}
			if jams[key] = append(jams[key], server); len(jams[key]) == 1 {
				order = append(order, key)
			}
		}
	}
	for _, key := range order {
		first := jams[key][0]
		what := fmt.Sprintf("%s stuck %s, such as %s/%s", display.Count(len(jams[key]), "server"), key.how, first.Namespace, first.Name)
		if key.reason != "" {
			what += fmt.Sprintf(" (%s: %s)", key.reason, first.Status.Message)
		}
		_, cure := e.stuck(first)
		c.find(Problem, cure, "%s", what)
	}
	if long := gameservers.AllocatedBefore(all, e.now.Add(-gameservers.UnusuallyLong)); len(long) > 0 {
		c.find(Warning, "see whether their matches are over; "+e.run("billet allocated -A")+" lists them",
			"%s Allocated for over %s", display.Count(len(long), "server"), duration.HumanDuration(gameservers.UnusuallyLong))
	}
	return e.findSetAside(ctx, c, all)
}

// findSetAside reads Events, since the trouble with such a server is that nothing can be written on it.
func (e *exam) findSetAside(ctx context.Context, c *Check, all []agonesv1.GameServer) error {
	var events corev1.EventList
	err := e.cluster.List(ctx, &events, client.InNamespace(e.Namespace), client.MatchingFields{"reason": "SetAside"})
	if apierrors.IsForbidden(err) {
		c.Examined += "; Events may not be read, so those set aside are not known"
		return nil
	}
	latest := map[types.UID]*corev1.Event{}
	for i := range events.Items {
		event := &events.Items[i]
		if known := latest[event.InvolvedObject.UID]; known == nil || known.CreationTimestamp.Before(&event.CreationTimestamp) {
			latest[event.InvolvedObject.UID] = event
		}
	}
	var found []*corev1.Event
	for _, server := range all {
		if event := latest[server.UID]; event != nil && server.Status.State == agonesv1.StateReady {
			found = append(found, event)
		}
	}
	if len(found) > 0 {
		first := found[0].InvolvedObject
		c.find(Warning, "mend what denies the write, or delete the server: "+
			e.run("kubectl describe gameserver %s -n %s", first.Name, first.Namespace),
			"%s lately set aside by the allocator, such as %s/%s: %s",
			display.Count(len(found), "Ready server"), first.Namespace, first.Name, found[0].Message)
	}
	return err
}

// unreachableReasons are those of a server that has a Node, but no address or ports for players.
var unreachableReasons = []string{"InvalidNodeAddress", "NoNodeAddress", "PortsNotAssigned"}

// stuck says how a server is stuck, if it is.
func (e *exam) stuck(server *agonesv1.GameServer) (how, cure string) {
	const noController = "the controller should move it on; see Components"
	status, pod := server.Status, server.Name+" -n "+server.Namespace
	switch state := status.State; {
	case server.DeletionTimestamp != nil:
		if !e.overdue(server.DeletionTimestamp.Time) {
			return "", ""
		}
		if !gameservers.Held(server) {
			return "being deleted", "remove its finalizers " + strings.Join(server.Finalizers, ", ") + ", or restore what does"
		}
		return "being deleted", "its Pod must end first: " + e.run("kubectl describe pod %s", pod) +
			"; after an uninstall, run " + e.run("billet release-finalizers -n %s", server.Namespace)
	case state == agonesv1.StateReserved && status.ReservedUntil != nil && e.overdue(status.ReservedUntil.Time):
		return "past the end of a reservation", "its sidecar should have ended that: " + e.run("kubectl logs --all-containers %s", pod)
	case !e.overdue(server.CreationTimestamp.Time):
	case state == agonesv1.StateRequestReady && server.Annotations[agonesv1.LastAllocatedAnnotation] != "":
		// It is back from a match, and nothing says since when.
	case state == agonesv1.StatePortAllocation:
		return "in PortAllocation", "add nodes or widen the chart's port range; with no reason given, see Components"
	case state == "" || state == agonesv1.StateCreating || state == agonesv1.StateRequestReady:
		return "in " + string(cmp.Or(state, "no state")), noController + ", and Permissions"
	case state == agonesv1.StateStarting && slices.Contains(unreachableReasons, status.Reason):
		return "in Starting", "it has a node, but no address or ports; do as its message says"
	case state == agonesv1.StateStarting:
		return "in Starting", "its Pod has no node; add one, or see " + e.run("kubectl describe pod %s", pod)
	case state == agonesv1.StateScheduled:
		return "in Scheduled", "the game must start and call Ready; see " + e.run("kubectl logs --all-containers %s", pod)
	case state == agonesv1.StateError:
		return "in Error", "correct its template; a server outside a Fleet must then be deleted and created again"
	}
	return "", ""
}

func (e *exam) checkNamespaces(ctx context.Context, c *Check) error {
	var list corev1.NamespaceList
	if err := e.cluster.List(ctx, &list); err != nil {
		return err
	}
	all, _ := e.servers() // Servers reports the error
	c.Examined = "none is stuck being deleted"
	for _, namespace := range list.Items {
		inScope := e.Namespace == "" || e.Namespace == namespace.Name
		if !inScope || namespace.DeletionTimestamp == nil || !e.overdue(namespace.DeletionTimestamp.Time) {
			continue
		}
		if slices.ContainsFunc(all, func(s agonesv1.GameServer) bool { return s.Namespace == namespace.Name && gameservers.Held(&s) }) {
			c.find(Problem, "see Servers if a controller runs; otherwise "+e.run("billet release-finalizers -n %s", namespace.Name),
				"namespace %s is being deleted, and is held by its servers' finalizers", namespace.Name)
			continue
		}
		causes := []string{"namespace " + namespace.Name + " is stuck being deleted, though no server holds it"}
		for _, condition := range namespace.Status.Conditions {
			if condition.Status == corev1.ConditionTrue {
				causes = append(causes, condition.Message)
			}
		}
		c.find(Warning, "remove what holds it: "+e.run("kubectl describe namespace %s", namespace.Name), "%s", strings.Join(causes, ": "))
	}
	return nil
}
