package cli_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/crds"
	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// deployment runs a verb under an account of the same name. Nothing acts on it: tests write its status.
func deployment(namespace, verb string, flags ...string) *appsv1.Deployment {
	labels := map[string]string{"verb": verb}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: verb},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				ServiceAccountName: verb, Containers: []corev1.Container{{Name: verb, Image: "billet", Args: append([]string{verb}, flags...)}},
			}},
		},
	}
}

func secret(t *testing.T, namespace, name, dir string) *corev1.Secret {
	bundle, err := trustdir.ReadBundle(dir)
	require.NoError(t, err)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: bundle.Files()}
}

type findings struct {
	t      *testing.T
	report doctor.Report
}

func examine(sh shell, code int, line string) findings {
	sh.t.Helper()
	return findings{sh.t, decode[doctor.Report](sh.exits(code, "doctor -o json "+line))}
}

// are holds a check to exactly these findings, each as "severity|part of what|part of the cure".
func (f findings) are(name string, wanted ...string) {
	f.t.Helper()
	check := f.report.Checks[slices.IndexFunc(f.report.Checks, func(c doctor.Check) bool { return c.Name == name })]
	require.Len(f.t, check.Findings, len(wanted), name)
	for _, want := range wanted {
		parts := strings.Split(want, "|")
		require.True(f.t, slices.ContainsFunc(check.Findings, func(got doctor.Finding) bool {
			return string(got.Severity) == parts[0] && strings.Contains(got.What, parts[1]) && strings.Contains(got.Cure, parts[2])
		}), "%s has no finding like %q", name, want)
	}
}

func TestDoctorOnPeers(t *testing.T) {
	t.Parallel()
	f, eu, us := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	serve := func(dir string) string {
		config, err := sandbox.LoadTLS(dir)
		require.NoError(t, err)
		config.ClientAuth = tls.NoClientCert
		server := httptest.NewUnstartedServer(nil)
		server.TLS, server.EnableHTTP2 = config, true
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	issue := func(name, host string, lifetime time.Duration) string {
		dir, err := f.Issue(certs.Request{Name: namespace + name, Role: certs.Region, Hosts: []string{host}, Lifetime: lifetime})
		require.NoError(t, err)
		return dir
	}
	sh.ok("trust init")
	sh.ok("trust region stranger=127.0.0.1")
	stranger, cleartext := sh.path("billet-trust/regions/stranger"), httptest.NewServer(nil)
	t.Cleanup(cleartext.Close)

	rejected, secretless := newPolicy(namespace, "rejected", 1, us.Endpoint.Addr()), newPolicy(namespace, "secretless", 1, us.Endpoint.Addr())
	rejected.Spec.ConnectionInfo.SecretName, secretless.Spec.ConnectionInfo.SecretName = "stranger", "absent"
	rejected.Spec.ConnectionInfo.ServerCA = secret(t, "", "", eu.TLSDir).Data[certs.CAFile]
	walled, dead := newPolicy(namespace, "walled", 1, freeAddr(t)), newPolicy(namespace, "dead", 1, freeAddr(t))
	create(t, eu.Cluster, secret(t, namespace, "allocator-tls", eu.TLSDir), secret(t, namespace, "stranger", stranger),
		newPolicy(namespace, "sound", 1, us.Endpoint.Addr()), rejected, secretless, walled, dead,
		newPolicy(namespace, "untrusted", 1, serve(stranger)),
		newPolicy(namespace, "misnamed", 1, serve(issue("a", "other.example.com", 0))),
		newPolicy(namespace, "expired", 1, serve(issue("b", "127.0.0.1", time.Nanosecond))),
		newPolicy(namespace, "expiring", 1, serve(issue("c", "127.0.0.1", 48*time.Hour))),
		newPolicy(namespace, "cleartext", 1, cleartext.Listener.Addr().String()))
	report(t, eu.Cluster, walled, metav1.ConditionTrue, "Connected", "")

	found := examine(sh, 3, "--peer-timeout 1m -n "+namespace+" --system-namespace "+namespace)
	found.are("Identity")
	found.are("Peers",
		"problem|/rejected: "+us.Endpoint.Addr()+": it refuses our certificate|client CAs",
		"problem|/secretless: there is no Secret|remove secretName",
		"warning|/walled|only regions may call it",
		"problem|/dead|its allocator runs",
		"problem|/untrusted|one CA",
		"problem|/misnamed|name the endpoint as its certificate does",
		"problem|/expired|billet trust renew",
		"warning|expires on|billet trust renew",
		"problem|does not speak TLS|port")
}

const roles = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [%[2]s]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:%[1]s"}]
`

func TestDoctorOnAnInstallation(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace, cluster := online(t), sandboxtest.Namespace(t, eu.Cluster), eu.Cluster
	line := "-n " + namespace + " --system-namespace " + namespace
	setReady := func(d *appsv1.Deployment, ready int32) {
		d.Status = appsv1.DeploymentStatus{Replicas: 1, ReadyReplicas: ready}
		require.NoError(t, cluster.Client.Status().Update(t.Context(), d))
	}
	allocator := deployment(namespace, "allocator", "--cluster-name=eu", "--tls-secret", "own")
	controller, ping := deployment(namespace, "controller", "--sdk-service-account=sdk"), deployment(namespace, "ping")
	identity, local := secret(t, namespace, "own", eu.TLSDir), newPolicy(namespace, "eu", 1)
	sidecar := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "sdk"}}
	create(t, cluster, allocator, controller, ping, identity, local, sidecar)
	for _, d := range []*appsv1.Deployment{allocator, controller, ping} {
		setReady(d, 1)
	}
	report(t, cluster, local, metav1.ConditionTrue, "Local", "")
	require.NoError(t, cluster.Apply(t.Context(), fmt.Appendf(nil, roles, namespace, `"*"`)))
	seed(t, cluster, namespace, "young", agonesv1.StateScheduled, heldBy())
	sh.until(0, "doctor "+line, "ok Permissions: 1 game namespace", "ok Identity: eu, until", "0 problems, 0 warnings, 0 skipped")

	t.Log("Now everything goes wrong")
	require.NoError(t, cluster.Apply(t.Context(), fmt.Appendf(nil, roles, namespace, "get, list, watch, create, update, delete")))
	require.NoError(t, cluster.Apply(t.Context(), sandbox.FleetManifest(namespace, "game", "none", 2)))
	fleet := get[agonesv1.Fleet](t, cluster, namespace, "game")
	fleet.Status.Conditions = []metav1.Condition{
		{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Quota", Message: "no Pods left", LastTransitionTime: metav1.Now()},
	}
	require.NoError(t, cluster.Client.Status().Update(t.Context(), fleet))
	require.NoError(t, cluster.Client.Delete(t.Context(), identity))
	require.NoError(t, cluster.Client.Delete(t.Context(), sidecar))
	report(t, cluster, local, metav1.ConditionFalse, "Unreachable", "it is silent; check the network")
	for d, status := range map[*appsv1.Deployment]corev1.PodStatus{
		allocator: {ContainerStatuses: []corev1.ContainerStatus{{
			Name: "allocator", Image: "billet",
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}},
		}}},
		controller: {ContainerStatuses: []corev1.ContainerStatus{{Name: "controller", LastTerminationState: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "starting\nbillet: --min-port is too high\n"},
		}}}},
		ping: {Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/3 nodes"}}},
	} {
		setReady(d, 0)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: d.Name, Labels: d.Spec.Template.Labels},
			Spec:       corev1.PodSpec{Containers: d.Spec.Template.Spec.Containers},
		}
		create(t, cluster, pod)
		pod.Status = status
		require.NoError(t, cluster.Client.Status().Update(t.Context(), pod))
	}
	for _, name := range []string{"a", "b"} {
		seed(t, cluster, namespace, name, agonesv1.StateStarting, func(s *agonesv1.GameServer) {
			s.Status.Reason, s.Status.Message = "Unschedulable", "no ports"
		})
	}
	seed(t, cluster, namespace, "c", agonesv1.StateStarting, func(s *agonesv1.GameServer) { s.Status.Reason = "InvalidNodeAddress" })
	denied := seed(t, cluster, namespace, "ready", agonesv1.StateReady, heldBy())
	create(t, cluster, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "aside"}, Reason: "SetAside", Message: "a rule denies it",
		InvolvedObject: corev1.ObjectReference{Namespace: namespace, Name: denied.Name, UID: denied.UID},
	})
	seed(t, cluster, namespace, "long", agonesv1.StateAllocated, allocatedAgo(7*time.Hour, nil))
	held := seed(t, cluster, namespace, "held", agonesv1.StateShutdown, heldBy(agonesv1.Finalizer))
	require.NoError(t, cluster.Client.Delete(t.Context(), held))
	require.NoError(t, cluster.Client.Delete(t.Context(), get[corev1.Namespace](t, cluster, "", namespace)))

	sh.until(3, "doctor "+line, "PROBLEM Permissions", "Cure: run `helm upgrade`", "ok Namespaces")
	found := examine(sh, 3, line+" --stuck-after 0s")
	found.are("Resources")
	found.are("Components", "problem|cannot get image billet|image.registry",
		"problem|exits with 1: billet: --min-port is too high|kubectl logs --previous",
		"problem|cannot be scheduled: 0/3 nodes|add a node", "problem|no controller holds the lease|mode=full")
	found.are("Permissions", "problem|/allocator may not: patch gameservers.agones.dev|helm upgrade",
		"warning|/allocator may not: patch fleetrollouts.billet.dev/status|helm upgrade",
		"problem|/sdk does not exist|gameNamespaces",
		"problem|/controller may not: patch gameserversets.agones.dev; patch fleets.agones.dev/status|helm upgrade")
	found.are("Identity", "problem|no Secret "+namespace+"/own|billet trust region eu=ENDPOINT --install --context eu")
	found.are("Policies", "problem|Unreachable: it is silent|check the network", "problem|no usable cluster|undrain")
	found.are("Fleets", "problem|(Quota): no Pods left|kubectl describe fleet game")
	found.are("Servers", "problem|2 servers stuck in Starting, such as "+namespace+"/a (Unschedulable: no ports)|has no node",
		"problem|/c (InvalidNodeAddress|no address or ports",
		"problem|1 server stuck in Scheduled|call Ready",
		"problem|1 server stuck being deleted|billet release-finalizers", "warning|1 server Allocated for over 6h|billet allocated",
		"warning|set aside by the allocator, such as "+namespace+"/ready: a rule denies it|kubectl describe gameserver ready")
	found.are("Namespaces", "problem|held by its servers' finalizers|billet release-finalizers -n "+namespace)
	sh.exits(1, "doctor --context dead").says("reaching the API server")
}

func TestDoctorWithLittleAccess(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	namespace := sandboxtest.Namespace(t, eu.Cluster)
	accounts := eu.Core.CoreV1().ServiceAccounts(namespace)
	token, err := accounts.CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	limited := &sandbox.Cluster{Config: rest.CopyConfig(eu.Config)}
	limited.Config.BearerToken = token.Status.Token
	offline(t).exits(1, "doctor --kubeconfig", kubeconfigIn(t, limited, namespace)).
		says("SKIPPED Servers", "someone who may read that", "11 skipped").omits("ok Peers")
}

const leftovers = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev}
spec:
  group: allocation.agones.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service: {namespace: agones-system, name: gone}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: agones-validation-webhook}
webhooks:
  - name: validations.agones.dev
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {service: {namespace: agones-system, name: gone}}
`

func TestDoctorThroughAMigration(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{Manifest: []byte{}})
	sh := offline(t).with("KUBECONFIG=" + cluster.Kubeconfig)
	found := examine(sh, 3, "")
	found.are("Resources", "problem|none of Billet's resources|billet crds")
	found.are("Servers", "skipped|not defined|Resources")
	sh.exits(1, "status").says("install Billet there")

	// Agones's policies have no status, and it has none of Billet's admission rules.
	for definition := range bytes.SplitSeq(crds.Manifest(), []byte("\n---\n")) {
		if bytes.Contains(definition, []byte("kind: CustomResourceDefinition")) && !bytes.Contains(definition, []byte("group: billet.dev")) {
			if bytes.Contains(definition, []byte("name: gameserverallocationpolicies.")) {
				definition = regexp.MustCompile(`subresources:\s+status: \{\}`).ReplaceAll(definition, nil)
			}
			require.NoError(t, cluster.Apply(t.Context(), definition))
		}
	}
	create(t, cluster, newPolicy("default", "eu", 1), newPolicy("default", "us", 2))
	sh.until(3, "doctor", "ok Resources: 5 definitions, which are Agones's", "SKIPPED Policies: Agones's policies have no status")
	examine(sh, 3, "").are("Rollouts")
	require.NoError(t, cluster.CreateNamespace(t.Context(), "older"))
	create(t, cluster, deployment("older", "controller"))
	examine(sh, 3, "--system-namespace older").are("Rollouts", "warning|fleetrollouts.billet.dev is not defined|billet crds")
	sh.exits(3, "status").says("Beside Agones")
	sh.ok("drain us").says("2 -> 0")

	t.Log("The chart, as it is, gives everything that doctor asks for")
	helm, err := exec.Command("../../../hack/tool", "helm").Output()
	require.NoError(t, err)
	chart, err := exec.Command(strings.TrimSpace(string(helm)), "template", "billet", "../../../charts/billet",
		"--no-hooks", "-n", "billet-system",
		"--set", "clusterName=eu", "--set", "tls.mount=true", "--set", "tls.secret=mounted").Output()
	require.NoError(t, err)
	sh.ok("trust init")
	sh.ok("trust region eu=localhost --context sandbox --secret mounted --install")
	require.NoError(t, cluster.Apply(t.Context(), chart))
	seed(t, cluster, "default", "game", agonesv1.StateReady, heldBy())
	sh.until(3, "doctor", "ok Resources:", "ok Permissions: 1 game namespace", "ok Identity: eu",
		"billet-allocator has 0 of", "billet-controller has 0 of").omits("Agones's")

	require.NoError(t, cluster.Apply(t.Context(), []byte(leftovers)))
	sh.until(3, "doctor", "kubectl delete apiservice v1.allocation.agones.dev",
		"kubectl delete validatingwebhookconfiguration/agones-validation-webhook")
}
