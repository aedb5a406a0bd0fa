package sandbox_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func TestSidecarAccountHasOnlyItsRole(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.Cluster(t)
	namespace := sandboxtest.Namespace(t, cluster)
	token, err := cluster.Core.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), "agones-sdk",
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig)
	require.NoError(t, err)
	config.BearerToken = token.Status.Token
	servers := dynamic.NewForConfigOrDie(config).Resource(agonesv1.GroupVersion.WithResource("gameservers"))

	sandboxtest.Eventually(t, "the role to apply", func() error {
		_, err := servers.Namespace(namespace).List(t.Context(), metav1.ListOptions{})
		return err
	})
	_, err = servers.List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsForbidden(err), "listing every namespace: %v", err)
}

func TestApplyReturnsOncePoliciesBite(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.Cluster(t)
	require.NoError(t, cluster.Apply(t.Context(), []byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-forbidden}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]
  validations: [{expression: "object.metadata.name != 'forbidden'", message: not that name}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-forbidden}
spec: {policyName: no-forbidden, validationActions: [Deny]}
`)))
	err := cluster.Apply(t.Context(), []byte("{apiVersion: v1, kind: Secret, metadata: {name: forbidden}}"))
	require.ErrorContains(t, err, "not that name")
}
