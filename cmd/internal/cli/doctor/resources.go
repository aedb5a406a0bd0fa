package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/api/crds"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

const (
	crdKind    = "CustomResourceDefinition"
	policyCRD  = "gameserverallocationpolicies.multicluster.agones.dev"
	rolloutCRD = "fleetrollouts.billet.dev"
)

// fetch returns nil for an object that does not exist.
func (e *exam) fetch(ctx context.Context, kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	if err := e.cluster.Get(ctx, client.ObjectKey{Name: name}, object); apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

// besideAgones reports whether the policies' CRD is Agones's, which has no status.
func (e *exam) besideAgones(ctx context.Context) (bool, error) {
	crd, err := e.fetch(ctx, schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: crdKind}, policyCRD)
	if crd == nil {
		return false, err
	}
	versions, _, err := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, version := range versions {
		fields, _ := version.(map[string]any)
		if _, found, _ := unstructured.NestedMap(fields, "subresources", "status"); found {
			return false, nil
		}
	}
	return true, err
}

func (e *exam) installCure() string {
	return "install or upgrade the chart, or run " + e.run("billet crds | kubectl apply --server-side -f -")
}

// checkResources looks for everything that billet crds prints.
func (e *exam) checkResources(ctx context.Context, c *Check) error {
	agones, err := e.besideAgones(ctx)
	if err != nil {
		return err
	}
	install := e.installCure()
	var missing []string
	count := 0
	for manifest := yaml.NewYAMLToJSONDecoder(bytes.NewReader(crds.Manifest())); ; {
		var want metav1.PartialObjectMetadata
		if err := manifest.Decode(&want); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		// Everything else works without FleetRollouts, so Rollouts tells of their definition.
		if want.Kind == "" || agones && want.Kind != crdKind || want.Name == rolloutCRD {
			continue
		}
		count++
		switch have, err := e.fetch(ctx, want.GroupVersionKind(), want.Name); {
		case err != nil:
			return err
		case have == nil:
			missing = append(missing, want.Kind+" "+want.Name)
		case have.GetDeletionTimestamp() != nil:
			c.find(Problem, "let its objects go with "+e.run("billet release-finalizers -A")+", then install again",
				"%s %s is being deleted", want.Kind, want.Name)
		}
	}
	if len(missing) == count {
		c.find(Problem, install, "none of Billet's resources is defined")
	} else if len(missing) > 0 {
		c.find(Problem, install, "missing: %s", strings.Join(missing, ", "))
	}
	if c.Examined = fmt.Sprintf("%d definitions and admission rules", count); agones {
		c.Examined = fmt.Sprintf("%d definitions, which are Agones's", count)
		if components, _ := e.components(); len(components.Running(kubeclient.Controller)) > 0 { // Components reports the error
			c.find(Problem, install, "Billet's controller is installed, but the definitions are still Agones's")
		}
	}
	return errors.Join(e.checkAggregatedAPI(ctx, c), e.checkWebhooks(ctx, c))
}

func (e *exam) checkAggregatedAPI(ctx context.Context, c *Check) error {
	const name = "v1.allocation.agones.dev"
	service, err := e.fetch(ctx, schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}, name)
	if service == nil {
		return err
	}
	conditions, _, err := unstructured.NestedSlice(service.Object, "status", "conditions")
	for _, condition := range conditions {
		if fields, _ := condition.(map[string]any); fields["type"] == "Available" && fields["status"] != "True" {
			c.find(Problem, "let the API server reach its Pods or, if it is left from an uninstall, "+e.run("kubectl delete apiservice %s", name),
				"APIService %s is unavailable, which stops every namespace's deletion: %v", name, fields["message"])
			return nil
		}
	}
	// The API server's own probe does not check the certificate, so only a call shows that it is trusted.
	if failure := e.cluster.Reach(ctx, "allocation.agones.dev/v1"); apierrors.IsForbidden(failure) {
		return failure
	} else if failure != nil {
		c.find(Problem, "clear the chart's aggregatedAPI.caBundle, so that it has a certificate of its own; if it has, read "+
			e.run("kubectl logs deployment/billet-allocator -n %s", e.System),
			"a call to APIService %s fails, which stops every namespace's deletion: %v", name, failure)
	}
	return err
}

// checkWebhooks finds those that outlive Agones, and then refuse every write that they match.
func (e *exam) checkWebhooks(ctx context.Context, c *Check) error {
	var validating admissionv1.ValidatingWebhookConfiguration
	var mutating admissionv1.MutatingWebhookConfiguration
	errs := []error{
		client.IgnoreNotFound(e.cluster.Get(ctx, client.ObjectKey{Name: "agones-validation-webhook"}, &validating)),
		client.IgnoreNotFound(e.cluster.Get(ctx, client.ObjectKey{Name: "agones-mutation-webhook"}, &mutating)),
	}
	check := func(object string, service *admissionv1.ServiceReference) {
		if service == nil {
			return
		}
		key := client.ObjectKey{Namespace: service.Namespace, Name: service.Name}
		if err := e.cluster.Get(ctx, key, &corev1.Service{}); apierrors.IsNotFound(err) {
			c.find(Problem, e.run("kubectl delete %s", object),
				"%s is left from Agones, and its Service %s is gone, so writes to servers and Fleets fail", object, key)
		} else {
			errs = append(errs, err)
		}
	}
	for _, hook := range validating.Webhooks {
		check("validatingwebhookconfiguration/"+validating.Name, hook.ClientConfig.Service)
	}
	for _, hook := range mutating.Webhooks {
		check("mutatingwebhookconfiguration/"+mutating.Name, hook.ClientConfig.Service)
	}
	return errors.Join(errs...)
}
