package server

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/billet-project/billet/internal/certs"
)

const (
	apiServiceName = "v1.allocation.agones.dev"
	// injectAnnotation asks for the CA. An APIService without it is Agones's, or has a CA that its owner chose.
	injectAnnotation = "billet.dev/inject-ca"

	aggregatedPoll     = 2 * time.Second
	aggregatedTimeout  = 10 * time.Second
	aggregatedLifetime = 10 * 365 * 24 * time.Hour
)

var apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// aggregatedIdentity is a certificate that only the API server trusts. The replicas share it in a Secret with the Service's name.
type aggregatedIdentity struct {
	namespace, service string
	secrets            corev1client.SecretInterface
	apiServices        dynamic.ResourceInterface
	source             *certs.Source
}

// keepAggregatedIdentity keeps the Secret, the returned Source and the APIService's CA in step until ctx ends.
// A failure is only logged, since the other ports do not depend on it.
func keepAggregatedIdentity(ctx context.Context, p process, secrets corev1client.SecretInterface, service string) (*certs.Source, error) {
	client, err := dynamic.NewForConfig(p.config)
	if err != nil {
		return nil, err
	}
	a := aggregatedIdentity{
		namespace: p.namespace, service: service, secrets: secrets, apiServices: client.Resource(apiServices),
		source: certs.NewSource("secrets/"+service+" in namespace "+p.namespace, p.log),
	}
	var logged string
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		attempt, cancel := context.WithTimeout(ctx, aggregatedTimeout)
		defer cancel()
		if err := a.sync(attempt); err == nil {
			logged = ""
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			p.log.Error("the API server may be unable to call the aggregated API", "error", err)
		}
	}, aggregatedPoll)
	return a.source, nil
}

func (a aggregatedIdentity) sync(ctx context.Context) error {
	secret, err := a.secrets.Get(ctx, a.service, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = a.issue(ctx)
	}
	if err != nil {
		return fmt.Errorf("reading or creating Secret %s: %w", a.service, err)
	}
	ca := append([]byte{}, secret.Data[certs.CAFile]...) // never nil, so that a missing CA is refused
	if err := a.source.Set(secret.Data[certs.CertFile], secret.Data[certs.KeyFile], ca); err != nil {
		return fmt.Errorf("%w; delete that Secret to have a new one made", err)
	}
	if err := a.inject(ctx, ca); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("giving APIService %s its CA: %w", apiServiceName, err)
	}
	return nil
}

// issue stores a new identity, unless another replica is first. The CA's key is dropped, so it signs nothing else.
func (a aggregatedIdentity) issue(ctx context.Context) (*corev1.Secret, error) {
	authority, err := certs.NewAuthority("Billet aggregated API")
	if err != nil {
		return nil, err
	}
	bundle, err := authority.Issue(certs.Request{
		Name: a.service, Role: certs.Region, Hosts: []string{a.service + "." + a.namespace + ".svc"}, Lifetime: aggregatedLifetime,
	})
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: a.service}, Type: corev1.SecretTypeTLS, Data: bundle.Files()}
	if secret, err = a.secrets.Create(ctx, secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		return a.secrets.Get(ctx, a.service, metav1.GetOptions{})
	}
	return secret, err
}

func (a aggregatedIdentity) inject(ctx context.Context, ca []byte) error {
	object, err := a.apiServices.Get(ctx, apiServiceName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	have, _, err := unstructured.NestedString(object.Object, "spec", "caBundle")
	want := base64.StdEncoding.EncodeToString(ca)
	if err != nil || have == want || object.GetAnnotations()[injectAnnotation] != a.namespace+"/"+a.service {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"caBundle":%q}}`, object.GetResourceVersion(), want)
	_, err = a.apiServices.Patch(ctx, apiServiceName, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "billet-allocator"})
	return err
}
