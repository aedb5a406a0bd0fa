package allocator_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// A cluster has one APIService for the group, so this has a cluster of its own.
func TestAggregatedAPIHasItsOwnIdentity(t *testing.T) {
	t.Parallel()
	s := newTestCluster(t)
	namespace := s.oneServer(t)
	// The allocator has no identity at all, so the port cannot depend on it.
	a := s.start(t, nil, "--disable-tls", "--aggregated-api-service", " Billet")
	a.awaitPage("/ready", "ok\n")
	apply := func(annotations, caBundle string) {
		require.NoError(t, s.Apply(t.Context(), fmt.Appendf(nil, `
apiVersion: v1
kind: Service
metadata: {name: billet, namespace: default}
spec: {type: ExternalName, externalName: 127.0.0.1}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev, annotations: {%s}}
spec: {group: allocation.agones.dev, version: v1, groupPriorityMinimum: 1000, versionPriority: 15,
  service: {name: billet, namespace: default, port: %d}, %s}
`, annotations, a.aggregatedPort, caBundle)))
	}
	awaitDoctor := func(phrase string) {
		sandboxtest.Eventually(t, phrase, func() error {
			doctor := exec.Command(os.Args[0], "doctor", "--kubeconfig", s.Kubeconfig)
			doctor.Env = []string{asBillet + "=1"}
			if output, _ := doctor.CombinedOutput(); !strings.Contains(string(output), phrase) { // it also misses the chart's Deployments
				return fmt.Errorf("doctor said:\n%s", output)
			}
			return nil
		})
	}
	injected := func() string {
		apiServices := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
		object, err := s.Dynamic.Resource(apiServices).Get(t.Context(), "v1.allocation.agones.dev", metav1.GetOptions{})
		require.NoError(t, err)
		ca, _, err := unstructured.NestedString(object.Object, "spec", "caBundle")
		require.NoError(t, err)
		return ca
	}

	t.Log("A CA that the owner chose is left alone, and doctor finds that it is wrong")
	apply("", "caBundle: "+base64.StdEncoding.EncodeToString(s.ca.CertPEM()))
	awaitDoctor("a call to APIService v1.allocation.agones.dev fails")

	const inject = "billet.dev/inject-ca: default/billet"
	apply(inject, "")
	awaitDoctor("ok       Resources")
	first := injected()
	apply(inject, "")
	require.Equal(t, first, injected(), "applying it again leaves the CA")

	t.Log("Deleting the Secret replaces the identity")
	require.NoError(t, s.Core.CoreV1().Secrets("default").Delete(t.Context(), "billet", metav1.DeleteOptions{}))
	sandboxtest.Eventually(t, "an allocation under a new CA", func() error {
		if injected() == first {
			return fmt.Errorf("the CA is still %.20s", first)
		}
		request := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation"}}
		reply, err := s.Dynamic.Resource(allocations).Namespace(namespace).Create(t.Context(), request, metav1.CreateOptions{})
		if err == nil && reply.Object["status"].(map[string]any)["gameServerName"] != "arena-0" {
			err = fmt.Errorf("the reply is %v", reply.Object["status"])
		}
		return err
	})
}
