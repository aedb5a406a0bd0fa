package controller_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const mayLookForAgones = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: look}
rules: [{apiGroups: [apps, admissionregistration.k8s.io], resources: ["*"], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: look}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: look}
subjects: [{kind: User, name: billet-controller}]
`

// Webhook configurations would stop every other test's controller, so this has a cluster of its own.
func TestRefusesToActBesideAnAgonesWithNoLease(t *testing.T) {
	t.Parallel()
	own := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{})
	require.NoError(t, own.Apply(t.Context(), []byte(role)))
	w := newWorldIn(t, own)
	w.create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: agones-controller}, spec: {replicas: 1,
	  selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: none}]}}}}`)
	// With no rules, these are never called.
	webhooks, none := own.Core.AdmissionregistrationV1(), new(admissionv1.SideEffectClassNone)
	target := admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: w.namespace, Name: "none"}}
	_, err := webhooks.MutatingWebhookConfigurations().Create(t.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "agones-mutation-webhook"},
		Webhooks: []admissionv1.MutatingWebhook{
			{Name: "mutations.agones.dev", ClientConfig: target, SideEffects: none, AdmissionReviewVersions: []string{"v1"}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	replica := w.start()
	awaitLog := func(phrase string, times int) {
		w.await(phrase, func() error { return expect(strings.Count(w.log.String(), phrase) >= times, true) })
	}
	awaitRefusal := func(cure string) {
		w.await(cure, func() error {
			err := replica.Ready()
			return expect(err != nil && strings.Contains(err.Error(), cure), true)
		})
	}
	t.Log("With the first release's role, it leads and says what it cannot see")
	awaitLog("msg=leading", 1)
	assert.Equal(t, 1, strings.Count(w.log.String(), "could go unseen"))

	require.NoError(t, own.Apply(t.Context(), []byte(mayLookForAgones)))
	awaitLog("stopped leading", 1)
	awaitRefusal("kubectl scale deployment agones-controller -n " + w.namespace + " --replicas 0")
	_, err = own.Core.AppsV1().Deployments(w.namespace).Patch(t.Context(), "agones-controller", types.MergePatchType,
		[]byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	awaitRefusal("kubectl delete mutatingwebhookconfiguration agones-mutation-webhook")
	assert.Equal(t, 1, strings.Count(w.log.String(), "msg=leading"))

	require.NoError(t, webhooks.MutatingWebhookConfigurations().Delete(t.Context(), "agones-mutation-webhook", metav1.DeleteOptions{}))
	awaitLog("msg=leading", 2)
}
