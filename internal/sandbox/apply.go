package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// Apply does what `kubectl apply --server-side` does with a manifest, then waits until its
// CRDs are served and its admission policies enforced. Objects without a namespace go to "default".
func (c *Cluster) Apply(ctx context.Context, manifest []byte) error {
	objects, err := c.apply(ctx, manifest)
	if err != nil {
		return err
	}
	policies := false
	for _, object := range objects {
		policies = policies || strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy")
		if object.GetKind() == "CustomResourceDefinition" {
			if err := c.awaitCRD(ctx, object.GetName()); err != nil {
				return err
			}
		}
	}
	if policies {
		return c.awaitPolicies(ctx)
	}
	return nil
}

// ApplyTo applies a manifest in a cluster that another process runs. It waits for nothing.
func ApplyTo(ctx context.Context, config *rest.Config, manifest []byte) error {
	c := &Cluster{Config: config}
	if err := c.makeClients(); err != nil {
		return err
	}
	objects, err := c.apply(ctx, manifest)
	if err == nil && len(objects) == 0 {
		err = errors.New("the manifest holds no object")
	}
	return err
}

func (c *Cluster) apply(ctx context.Context, manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096)
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading object %d of the manifest: %w", len(objects)+1, err)
		}
		if len(object.Object) == 0 {
			continue
		}
		resource, err := c.resourceFor(object)
		if err == nil {
			_, err = resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "sandbox", Force: true})
		}
		if err != nil {
			return nil, fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		objects = append(objects, object)
	}
}

func (c *Cluster) resourceFor(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	served, err := c.discover(kind)
	if err != nil {
		return nil, err
	}
	resource := c.Dynamic.Resource(kind.GroupVersion().WithResource(served.Name))
	if !served.Namespaced {
		return resource, nil
	}
	return resource.Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)), nil
}

func (c *Cluster) discover(kind schema.GroupVersionKind) (metav1.APIResource, error) {
	served, err := c.Core.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return metav1.APIResource{}, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource, nil
		}
	}
	return metav1.APIResource{}, fmt.Errorf("the API server does not serve %s", kind)
}

func (c *Cluster) awaitCRD(ctx context.Context, name string) error {
	return Await(ctx, "CRD "+name, func(ctx context.Context) error {
		client, err := apiextensions.NewForConfig(c.Config)
		if err != nil {
			return backoff.Permanent(err)
		}
		crd, err := client.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		established := slices.IndexFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
			return c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue
		})
		if established < 0 {
			return fmt.Errorf("not established: %v", crd.Status.Conditions)
		}
		// For the sake of its fellow replicas, an API server holds every create for two seconds while
		// the CRD is under five seconds old. This one has no fellows.
		if since := &crd.Status.Conditions[established].LastTransitionTime; time.Since(since.Time) < time.Minute {
			since.Time = since.Add(-time.Minute)
			if _, err := client.CustomResourceDefinitions().UpdateStatus(ctx, crd, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		version := crd.Spec.Versions[0].Name
		if _, err := c.discover(schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind}); err != nil {
			return err
		}
		// The first request builds the resource's storage and watch cache.
		resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version, Resource: crd.Spec.Names.Plural}
		_, err = c.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
}

const canaryPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  validations: [{expression: "object.metadata.name != '%[1]s'", message: the canary sings}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

// awaitPolicies adds one more policy and waits for it to bite. Nothing reports when a policy takes
// effect, but the API server learns of them in order.
func (c *Cluster) awaitPolicies(ctx context.Context) error {
	name := "canary-" + strings.ToLower(rand.Text())
	if _, err := c.apply(ctx, fmt.Appendf(nil, canaryPolicy, name)); err != nil {
		return err
	}
	err := Await(ctx, "admission policies", func(ctx context.Context) error {
		_, err := c.Core.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), "the canary sings") {
			return nil
		}
		return cmp.Or(err, errors.New("not enforced yet"))
	})
	admission := c.Core.AdmissionregistrationV1()
	return errors.Join(err,
		admission.ValidatingAdmissionPolicyBindings().Delete(ctx, name, metav1.DeleteOptions{}),
		admission.ValidatingAdmissionPolicies().Delete(ctx, name, metav1.DeleteOptions{}))
}
