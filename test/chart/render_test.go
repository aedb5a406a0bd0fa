//go:build chart

package chart

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/billet-project/billet/api/crds"
)

func TestLintsAndRendersTheSameBytes(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	for name, flags := range variants {
		shell.Run(t, "helm lint --strict charts/billet --kube-version 1.34.0 --set clusterName=eu "+flags)
		require.True(t, shell.Run(t, template+flags) == shell.Run(t, template+flags+" --is-upgrade"), "%s renders differently the second time",
			name)
	}
}

func TestResourcesAreThoseOfBilletCRDs(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../../charts/billet/files/crds.yaml")
	require.NoError(t, err)
	require.True(t, slices.Equal(crds.Manifest(), file), "the chart's copy is stale; run make generate")

	rendered := map[string]unstructured.Unstructured{}
	for _, object := range decode(t, newShell(t).Run(t, template+"-s templates/crds.yaml")) {
		if object.GetKind() == "CustomResourceDefinition" || object.GetName() == "billet-sidecars" {
			require.Equal(t, "keep", object.GetAnnotations()["helm.sh/resource-policy"])
			object.SetAnnotations(nil)
		}
		rendered[object.GetKind()+object.GetName()] = object
	}
	printed := decode(t, string(file))
	require.Len(t, rendered, len(printed))
	for _, object := range printed {
		require.Equal(t, object, rendered[object.GetKind()+object.GetName()])
	}
}

func TestDefaultsNeedNoPathToPodsAndNoVolumes(t *testing.T) {
	t.Parallel()
	objects := decode(t, newShell(t).Run(t, template))
	for _, object := range objects {
		require.NotContains(t, []string{"APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "Secret"},
			object.GetKind())
	}
	deployments := ofKind[appsv1.Deployment](t, objects, "Deployment")
	require.Len(t, deployments, 3)
	for _, deployment := range deployments {
		require.Empty(t, deployment.Spec.Template.Spec.Volumes)
		require.Greater(t, *deployment.Spec.Replicas, int32(1))
		require.Len(t, deployment.Spec.Template.Spec.Containers[0].Resources.Requests, 2)
	}
}

func TestOtherModesRunOnlyTheAllocator(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	for mode, definesResources := range map[string]bool{"beside-agones": false, "entry-point": true} {
		manifest := shell.Run(t, template+"--set mode="+mode)
		objects := decode(t, manifest)
		require.Len(t, ofKind[appsv1.Deployment](t, objects, "Deployment"), 1)
		require.Equal(t, definesResources, strings.Contains(manifest, "kind: CustomResourceDefinition"))
		for _, object := range objects {
			require.False(t, strings.HasPrefix(object.GetName(), "agones-"), "%s would clash with Agones's own", object.GetName())
		}
	}
}

func TestLeavingNodeTaintsReachAllocatorAndController(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	require.NotContains(t, shell.Run(t, template), "--leaving-node-taints", "an older image would refuse the flag")
	var given []string
	for _, deployment := range ofKind[appsv1.Deployment](t, decode(t, shell.Run(t, template+"-f everything.yaml")), "Deployment") {
		if slices.Contains(deployment.Spec.Template.Spec.Containers[0].Args, "--leaving-node-taints=example.com/retiring,Maintenance") {
			given = append(given, deployment.Name)
		}
	}
	require.ElementsMatch(t, []string{"billet-allocator", "billet-controller"}, given)
}

func TestPlatformAndAddressTypesReachTheController(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	require.NotRegexp(t, "- --(cloud-product|address-types)", shell.Run(t, template), "an older image would refuse the flags")
	rendered := shell.Run(t, template+
		"--set gameServers.cloudProduct=gke-autopilot --set 'gameServers.addressTypes={ExternalIPv6,InternalIP}'")
	require.Contains(t, rendered, "- --cloud-product=gke-autopilot\n")
	require.Contains(t, rendered, "- --address-types=ExternalIPv6,InternalIP\n")
}

func TestAggregatedAPINeedsOnlyToBeEnabled(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	own := shell.Run(t, template+"--set aggregatedAPI.enabled=true --set tls.mode=none")
	require.Contains(t, own, "--aggregated-api-service=billet-aggregated-api")
	require.Contains(t, own, "billet.dev/inject-ca: billet-system/billet-aggregated-api")
	require.Contains(t, own, "verbs: [get, patch], resourceNames: [v1.allocation.agones.dev]")
	for _, object := range decode(t, own) {
		if object.GetKind() == "APIService" {
			require.NotContains(t, object.Object["spec"], "caBundle", "applying it again would replace the allocator's")
		}
	}
	require.NotContains(t, own, "--tls-secret")
	require.NotRegexp(t, "--aggregated-api-service|inject-ca", shell.Run(t, template+variants["everything"]))
}

func TestPodsAreAnnotatedForScrapingUnlessAServiceMonitorDoesIt(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	rendered := shell.Run(t, template+"--set 'image.pullSecrets={a,b}'")
	require.Contains(t, rendered, "- --sidecar-pull-secrets=a,b\n")
	for _, deployment := range ofKind[appsv1.Deployment](t, decode(t, rendered), "Deployment") {
		pod := deployment.Spec.Template
		ports := map[string]string{}
		for _, port := range pod.Spec.Containers[0].Ports {
			ports[port.Name] = fmt.Sprint(port.ContainerPort)
		}
		require.Subset(t, pod.Annotations,
			map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": ports["health"], "prometheus.io/path": "/metrics"})
	}
	require.NotContains(t, shell.Run(t, template+"--set serviceMonitor.enabled=true"), "prometheus.io/scrape")
}

func TestHostNetworkHasNoClashes(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	// A game on the host's network has its sidecar's ports there too.
	owners := map[string]string{"8080/TCP": "sidecar", "9357/TCP": "sidecar", "9358/TCP": "sidecar"}
	deployments := ofKind[appsv1.Deployment](t, decode(t, shell.Run(t, template+variants["host network"])), "Deployment")
	require.Len(t, deployments, 3)
	for _, deployment := range deployments {
		pod := deployment.Spec.Template.Spec
		require.True(t, pod.HostNetwork)
		require.Equal(t, corev1.DNSClusterFirstWithHostNet, pod.DNSPolicy)
		require.Zero(t, deployment.Spec.Strategy.RollingUpdate.MaxSurge.IntValue(), "a surge would wait for ports for ever")
		for _, port := range pod.Containers[0].Ports {
			place := fmt.Sprintf("%d/%s", port.ContainerPort, port.Protocol)
			require.Empty(t, owners[place], "%s wants %s", deployment.Name, place)
			owners[place] = deployment.Name
		}
	}

	flags := "--set pod.hostNetwork=true --set ping.pod.hostNetwork=false --set controller.pod.dnsPolicy=Default"
	networks := map[string]string{}
	for _, deployment := range ofKind[appsv1.Deployment](t, decode(t, shell.Run(t, template+flags)), "Deployment") {
		networks[deployment.Name] = fmt.Sprint(deployment.Spec.Template.Spec.HostNetwork, " ", deployment.Spec.Template.Spec.DNSPolicy)
	}
	require.Equal(t, map[string]string{
		"billet-allocator": "true ClusterFirstWithHostNet", "billet-controller": "true Default", "billet-ping": "false ClusterFirst",
	}, networks)
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	for flags, want := range map[string]string{
		"--set clusterName=":                                            "clusterName is required",
		"--set 'clusterName=eu '":                                       "/clusterName",
		"--set clustername=eu":                                          "'clustername' not allowed",
		"--set allocator.replica=5":                                     "'replica' not allowed",
		"--set mode=Full":                                               "must be one of 'full'",
		"--set gameNamespaces=games":                                    "want array",
		"--set-json 'gameNamespaces=[]'":                                "/gameNamespaces",
		"--set image.registry=https://registry.example.com":             "/image/registry",
		"--set 'gameServers.leavingNodeTaints={spot:NoSchedule}'":       "/gameServers/leavingNodeTaints/0",
		"--set gameServers.minPort=8001":                                "put the lower port first",
		"--set allocator.ports.health=8443":                             "allocator.ports.api and allocator.ports.health are both 8443",
		"--set pod.hostNetwork=true --set ping.ports.health=8448":       "controller.ports.health and ping.ports.health",
		"--set pod.hostNetwork=true --set gameServers.maxPort=9000":     "inside the game servers' port range",
		"-f everything.yaml --set aggregatedAPI.annotations.a=b":        "clear all three",
		"-f everything.yaml --set mode=beside-agones":                   "Agones serves GameServerAllocation",
		"--set tls.mode=server --set 'tls.clientCASecrets={ca}'":        "anyone could call",
		"--set tls.mount=true --set 'tls.clientCASecrets={old,new}'":    "put the CAs in one Secret",
		"--set-json 'allocator.accessRules=[{\"identities\":[\"a\"]}]'": "missing properties 'namespaces', 'verbs'",
	} {
		output, err := shell.Try(template + flags)
		if assert.Error(t, err, flags) {
			assert.Contains(t, output, want, flags)
		}
	}
}
