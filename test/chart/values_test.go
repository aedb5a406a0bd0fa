//go:build chart

package chart

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestRenamedAccountsKeepTheirRightsAndLimits(t *testing.T) {
	t.Parallel()
	manifest := newShell(t).Run(t, template+"-f customised.yaml")
	objects := decode(t, manifest)
	accounts := map[string]map[string]string{}
	for _, account := range ofKind[corev1.ServiceAccount](t, objects, "ServiceAccount") {
		accounts[account.Namespace+"/"+account.Name] = account.Annotations
	}
	require.Subset(t, accounts["default/game"], map[string]string{"example.com/role": "any", "example.com/team": "red"})
	require.Subset(t, accounts["games/game"], map[string]string{"example.com/role": "games", "example.com/team": "red"})
	require.Equal(t, map[string]string{"example.com/role": "allocate"}, accounts["billet-system/finder"])

	bindings := ofKind[rbacv1.RoleBinding](t, objects, "RoleBinding")
	for _, binding := range append(bindings, ofKind[rbacv1.RoleBinding](t, objects, "ClusterRoleBinding")...) {
		for _, subject := range binding.Subjects {
			require.Contains(t, accounts, subject.Namespace+"/"+subject.Name, "binding %s", binding.Name)
		}
	}
	runsAs := map[string]string{}
	for _, deployment := range ofKind[appsv1.Deployment](t, objects, "Deployment") {
		runsAs[deployment.Name] = deployment.Spec.Template.Spec.ServiceAccountName
	}
	require.Equal(t, map[string]string{"billet-allocator": "finder", "billet-controller": "runner", "billet-ping": "billet-ping"}, runsAs)
	require.Contains(t, manifest, "--sdk-service-account=game\n")
	require.Contains(t, manifest, `serviceAccount: {"name":"game","namespace":"games"}`)
	require.Contains(t, manifest, `serviceAccount: {"name":"finder","namespace":"billet-system"}`)

	confined, bound := map[string]string{}, map[string]string{}
	for _, policy := range ofKind[admissionv1.ValidatingAdmissionPolicy](t, objects, "ValidatingAdmissionPolicy") {
		for _, condition := range policy.Spec.MatchConditions {
			confined[policy.Name] += condition.Expression + policy.Spec.Validations[0].Expression
		}
	}
	for _, binding := range ofKind[admissionv1.ValidatingAdmissionPolicyBinding](t, objects, "ValidatingAdmissionPolicyBinding") {
		bound[binding.Name] = binding.Spec.PolicyName
	}
	require.Contains(t, confined["billet-sidecars"], "endsWith(':agones-sdk')")
	require.Contains(t, confined["billet-sidecars-game"], "endsWith(':game')")
	require.NotContains(t, confined["billet-sidecars-game"], "agones-sdk")
	require.Equal(t, "billet-sidecars-game", bound["billet-sidecars-game"])
}

func TestARenamedSDKAccountIsConfined(t *testing.T) {
	t.Parallel()
	shell, cluster := newCluster(t)
	shell.Run(t, `kubectl create namespace games
		helm install billet charts/billet -n billet-system --create-namespace --set clusterName=eu -f customised.yaml \
			--set allocator.service.clusterIP=
		kubectl wait crd/gameservers.agones.dev --for condition=Established`)
	server := shell.Run(t, "kubectl create -f examples/gameserver.yaml -o jsonpath={.metadata.name}")
	labelFrom := func(pod string) error {
		config := rest.CopyConfig(cluster.Config)
		config.Impersonate.UserName = "system:serviceaccount:default:game"
		config.Impersonate.Extra = map[string][]string{"authentication.kubernetes.io/pod-name": {pod}}
		servers := schema.GroupVersionResource{Group: "agones.dev", Version: "v1", Resource: "gameservers"}
		_, err := dynamic.NewForConfigOrDie(config).Resource(servers).Namespace("default").Patch(t.Context(), server, types.MergePatchType,
			[]byte(`{"metadata": {"labels": {"agones.dev/sdk-map": "ice"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	sandboxtest.Eventually(t, "another Pod's token is refused", func() error {
		if err := labelFrom("another"); err == nil || !strings.Contains(err.Error(), "billet-sidecars-game") {
			return errors.Join(errors.New("the policy did not refuse it"), err)
		}
		return nil
	})
	require.NoError(t, labelFrom(server))
}

func TestRESTCanHaveItsOwnPort(t *testing.T) {
	t.Parallel()
	manifest := newShell(t).Run(t, template+"-f customised.yaml -s templates/allocator.yaml -s templates/network-policy.yaml")
	objects := decode(t, manifest)
	container := ofKind[appsv1.Deployment](t, objects, "Deployment")[0].Spec.Template.Spec.Containers[0]
	require.Subset(t, container.Args, []string{"--grpc-port=8443", "--http-port=9443", "--http-unallocated-status-code=503"})
	require.Contains(t, container.Ports, corev1.ContainerPort{Name: "rest", Protocol: "TCP", ContainerPort: 9443})

	service := ofKind[corev1.Service](t, objects, "Service")[0].Spec
	require.Equal(t, []corev1.ServicePort{
		{Name: "api", Protocol: "TCP", Port: 443, TargetPort: intstr.FromString("api"), AppProtocol: new("kubernetes.io/h2c")},
		{Name: "rest", Protocol: "TCP", Port: 8443, TargetPort: intstr.FromString("rest"), AppProtocol: new("https"), NodePort: 30444},
	}, service.Ports)
	require.Equal(t, "10.0.0.44", service.ClusterIP)
	require.Equal(t, corev1.IPFamilyPolicyPreferDualStack, *service.IPFamilyPolicy)
	require.Equal(t, []corev1.IPFamily{"IPv4"}, service.IPFamilies)
	require.Contains(t, ofKind[networkingv1.NetworkPolicy](t, objects, "NetworkPolicy")[0].Spec.Ingress[1].Ports,
		networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(9443))})
}

func TestMistakesInAccountsAndPortsAreNamed(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	for flags, want := range map[string]string{
		"--set gameServers.accountName=billet-controller":          "give each account a name of its own",
		"--set allocator.serviceAccount.name=agones-sdk":           "is taken by the sidecars",
		"--set allocator.ports.rest=9443":                          "set both or neither",
		"-f customised.yaml --set allocator.service.rest.port=443": "are the same",
		"--set allocator.unallocatedStatusCode=418":                "/allocator/unallocatedStatusCode",
	} {
		output, err := shell.Try(template + flags)
		if assert.Error(t, err, flags) {
			assert.Contains(t, output, want, flags)
		}
	}
}
