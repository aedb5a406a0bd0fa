package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

const grantCure = "run `helm upgrade` to restore the chart's accounts and roles, with every game namespace in gameNamespaces"

// need is some verbs on a resource, which is written as for kubectl auth can-i.
type need struct {
	verbs, resource, name string
}

var (
	allocatorNeeds = []need{
		{verbs: "list watch", resource: "nodes"},
		{verbs: "list watch", resource: "pods"},
		{verbs: "get list watch", resource: "gameservers.agones.dev"},
		{verbs: "list watch", resource: policyCRD},
	}
	// An allocator needs these only where there are servers.
	supplyNeeds = []need{
		{verbs: "patch", resource: "gameservers.agones.dev"},
		{verbs: "list watch", resource: "fleets.agones.dev"},
		{verbs: "list watch", resource: "fleetautoscalers.autoscaling.agones.dev"},
		{verbs: "patch", resource: "fleetautoscalers.autoscaling.agones.dev/status"},
	}
	controllerNeeds = []need{
		{verbs: "list watch", resource: "nodes"},
		{verbs: "get list watch create delete", resource: "pods"},
		{verbs: "get list watch create update delete", resource: "gameservers.agones.dev"},
		{verbs: "list watch create patch delete", resource: "gameserversets.agones.dev"},
		{verbs: "list watch", resource: "fleets.agones.dev"},
		{verbs: "patch", resource: "fleets.agones.dev/status"},
		{verbs: "list watch", resource: "fleetautoscalers.autoscaling.agones.dev"},
	}
	// rolloutNeeds apply where there are servers, if FleetRollouts are defined.
	rolloutNeeds = map[kubeclient.Verb][]need{
		kubeclient.Allocator:  {{verbs: "list watch", resource: rolloutCRD}, {verbs: "patch", resource: rolloutCRD + "/status"}},
		kubeclient.Controller: {{verbs: "get list watch", resource: rolloutCRD}, {verbs: "update", resource: rolloutCRD + "/status"}},
	}
	sidecarNeeds = []need{{verbs: "get list watch patch", resource: "gameservers.agones.dev"}}
)

// namespaceUse is what a game namespace holds.
type namespaceUse struct {
	servers bool
	// secrets are those that its policies name.
	secrets []need
}

func (e *exam) uses() (map[string]namespaceUse, error) {
	policies, policyErr := e.policies()
	servers, serverErr := e.servers()
	fleets, fleetErr := e.fleets()
	uses := map[string]namespaceUse{}
	for _, server := range servers {
		uses[server.Namespace] = namespaceUse{servers: true}
	}
	for _, fleet := range fleets {
		uses[fleet.Namespace] = namespaceUse{servers: true}
	}
	for _, p := range policies {
		u := uses[p.Namespace]
		if secret := (need{"list watch", "secrets", p.Spec.ConnectionInfo.SecretName}); secret.name != "" && !slices.Contains(u.secrets, secret) {
			u.secrets = append(u.secrets, secret)
		}
		uses[p.Namespace] = u
	}
	return uses, cmp.Or(policyErr, serverErr, fleetErr)
}

// checkPermissions asks the API server what each component's own account may do, wherever there are games or policies.
func (e *exam) checkPermissions(ctx context.Context, c *Check) error {
	components, err := e.components()
	if err != nil {
		return err
	}
	uses, err := e.uses()
	if err != nil {
		return err
	}
	if len(components) == 0 {
		c.find(Skipped, "see Components", "there is no Deployment whose account could be checked")
	}
	c.Examined = display.Count(len(uses), "game namespace")
	for _, component := range slices.Concat(components.Running(kubeclient.Allocator), components.Running(kubeclient.Controller)) {
		account := client.ObjectKey{Namespace: e.System, Name: cmp.Or(component.Spec.Template.Spec.ServiceAccountName, "default")}
		if err := e.require(ctx, c, account, e.System, ownNeeds(component)); err != nil {
			return err
		}
		for _, namespace := range slices.Sorted(maps.Keys(uses)) {
			if err := e.checkGameNamespace(ctx, c, component, account, namespace, uses[namespace]); err != nil {
				return err
			}
			if served, err := e.serves(ctx, component, namespace); err != nil {
				return err
			} else if served && uses[namespace].servers {
				if err := e.requireForRollouts(ctx, c, account, namespace, rolloutNeeds[component.Verb]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// serves reports whether a component names a namespace, or selects it by label.
func (e *exam) serves(ctx context.Context, component kubeclient.Component, name string) (bool, error) {
	if selector, err := labels.Parse(component.Flag("namespace-selector")); err == nil && !selector.Empty() && !component.Serves(name) {
		var namespace corev1.Namespace
		err = e.cluster.Get(ctx, client.ObjectKey{Name: name}, &namespace)
		return selector.Matches(labels.Set(namespace.Labels)), err
	}
	return component.Serves(name), nil
}

func ownNeeds(component kubeclient.Component) []need {
	if component.Verb == kubeclient.Controller {
		return []need{{"get update", "leases.coordination.k8s.io", "billet-controller"}}
	}
	needs := []need{{verbs: "list watch create delete", resource: "configmaps"}}
	if secret := component.Flag("tls-secret"); secret != "" {
		needs = append(needs, need{"list watch", "secrets", secret})
	}
	return needs
}

func (e *exam) checkGameNamespace(
	ctx context.Context, c *Check, component kubeclient.Component, account client.ObjectKey, namespace string, u namespaceUse,
) error {
	switch served, err := e.serves(ctx, component, namespace); {
	case err != nil:
		return err
	case component.Verb == kubeclient.Controller && !u.servers:
		return nil
	case !served:
		c.find(Warning, "add it to the chart's gameNamespaces",
			"%s does not serve namespace %s, which has servers or policies", component.Name, namespace)
		return nil
	case component.Verb == kubeclient.Allocator && u.servers:
		return e.require(ctx, c, account, namespace, slices.Concat(allocatorNeeds, u.secrets, supplyNeeds))
	case component.Verb == kubeclient.Allocator:
		return e.require(ctx, c, account, namespace, slices.Concat(allocatorNeeds, u.secrets))
	}
	sidecar := client.ObjectKey{Namespace: namespace, Name: cmp.Or(component.Flag("sdk-service-account"), "agones-sdk")}
	err := e.cluster.Get(ctx, sidecar, &corev1.ServiceAccount{})
	if apierrors.IsNotFound(err) {
		c.find(Problem, grantCure, "service account %s does not exist, so game Pods cannot be created", sidecar)
	} else if err != nil {
		return err
	} else if err := e.require(ctx, c, sidecar, namespace, sidecarNeeds); err != nil {
		return err
	}
	return e.require(ctx, c, account, namespace, controllerNeeds)
}

// requireForRollouts only warns until the namespace has a FleetRollout.
func (e *exam) requireForRollouts(ctx context.Context, c *Check, account client.ObjectKey, namespace string, needs []need) error {
	rollouts, err := e.rollouts() // Rollouts reports the error
	if meta.IsNoMatchError(err) {
		return nil
	}
	if slices.ContainsFunc(rollouts, func(r *rolloutv1.FleetRollout) bool { return r.Namespace == namespace }) {
		return e.require(ctx, c, account, namespace, needs)
	}
	lacking, err := e.lacking(ctx, account, namespace, needs)
	if lacking != "" {
		c.find(Warning, grantCure, "in namespace %s, a FleetRollout would not work, since account %s may not: %s", namespace, account, lacking)
	}
	return err
}

func (e *exam) require(ctx context.Context, c *Check, account client.ObjectKey, namespace string, needs []need) error {
	lacking, err := e.lacking(ctx, account, namespace, needs)
	if lacking != "" {
		c.find(Problem, grantCure, "in namespace %s, account %s may not: %s", namespace, account, lacking)
	}
	return err
}

// lacking lists the needs that the account is denied.
func (e *exam) lacking(ctx context.Context, account client.ObjectKey, namespace string, needs []need) (string, error) {
	var lacking []string
	for _, n := range needs {
		whole, subresource, _ := strings.Cut(n.resource, "/")
		resource, group, _ := strings.Cut(whole, ".")
		var verbs []string
		for verb := range strings.FieldsSeq(n.verbs) {
			attributes := &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: n.name,
			}
			if resource == "nodes" {
				attributes.Namespace = ""
			}
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + account.Namespace + ":" + account.Name,
				Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + account.Namespace},
				ResourceAttributes: attributes,
			}}
			if err := e.cluster.Create(ctx, review); err != nil {
				return "", err
			} else if !review.Status.Allowed {
				verbs = append(verbs, verb)
			}
		}
		if len(verbs) > 0 {
			lacking = append(lacking, strings.TrimSpace(strings.Join(verbs, ", ")+" "+n.resource+" "+n.name))
		}
	}
	return strings.Join(lacking, "; "), nil
}
