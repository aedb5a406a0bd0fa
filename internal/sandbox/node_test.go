package sandbox_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// fixture is a namespace with its own Nodes.
type fixture struct {
	*testing.T
	*node.Pool
	cluster   *sandbox.Cluster
	namespace string
	pods      typedcorev1.PodInterface
}

func newFixture(t *testing.T, options node.Options) fixture {
	t.Parallel()
	cluster := sandboxtest.Cluster(t)
	namespace := sandboxtest.Namespace(t, cluster)
	return fixture{t, sandboxtest.Nodes(t, cluster, namespace, options), cluster, namespace, cluster.Core.CoreV1().Pods(namespace)}
}

func (y fixture) create(name, spec string, owners ...metav1.OwnerReference) *corev1.Pod {
	y.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	require.NoError(y, yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	pod, err := y.pods.Create(y.Context(), pod, metav1.CreateOptions{})
	require.NoError(y, err)
	return pod
}

// await waits for the Pod to read as wanted: its phase, any reason, then each container's state.
func (y fixture) await(name, want string) (pod *corev1.Pod) {
	y.Helper()
	sandboxtest.Eventually(y, name+" to be "+want, func() (err error) {
		if pod, err = y.pods.Get(y.Context(), name, metav1.GetOptions{}); err == nil && summary(pod) != want {
			return fmt.Errorf("it is %s", summary(pod))
		}
		return err
	})
	return pod
}

func summary(pod *corev1.Pod) string {
	text := string(pod.Status.Phase)
	if pod.Status.Reason != "" {
		text += " " + pod.Status.Reason
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			text += " " + condition.Message
		}
	}
	for _, c := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		switch state := c.State; {
		case state.Running != nil:
			text += fmt.Sprintf(" %s:run%d", c.Name, c.RestartCount+1)
		case state.Terminated != nil:
			text += fmt.Sprintf(" %s:exit%d", c.Name, state.Terminated.ExitCode)
		default:
			text += " " + c.Name + ":" + state.Waiting.Reason
		}
	}
	return text
}

func awaitGone[T any](t *testing.T, get func(context.Context, string, metav1.GetOptions) (T, error), name string) {
	t.Helper()
	sandboxtest.Eventually(t, name+" to go", func() error {
		if _, err := get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("still there (%w)", err)
		}
		return nil
	})
}

const (
	idle        = "containers: [{name: a, image: simulated-idle}]"
	withSidecar = idle + "\ninitContainers: [{name: s, image: anything, restartPolicy: Always}]\nrestartPolicy: "
)

func TestPodsThatDoNotFitWaitForRoom(t *testing.T) {
	y := newFixture(t, node.Options{Nodes: 1, PodsPerNode: 2})
	const onPort = "containers: [{name: a, image: simulated-idle, ports: [{containerPort: 1, hostPort: 7000}]}]"
	y.create("first", onPort)
	y.await("first", "Running a:run1")
	y.create("same-port", onPort)
	y.await("same-port", "Pending 0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports.")
	y.create("second", idle)
	y.await("second", "Running a:run1")
	y.create("third", idle)
	y.await("third", "Pending 0/1 nodes are available: 1 Too many pods.")

	require.NoError(t, y.pods.Delete(t.Context(), "second", metav1.DeleteOptions{}))
	y.await("third", "Running a:run1")
	added, err := y.AddNode(t.Context())
	require.NoError(t, err)
	require.Equal(t, added, y.await("same-port", "Running a:run1").Spec.NodeName)
}

func TestNodeFaults(t *testing.T) {
	y := newFixture(t, node.Options{Nodes: 1})
	only := y.Nodes()[0]
	require.NoError(t, y.SetReady(t.Context(), only, false))
	// The probe Pod fits nowhere, and its message shows when the scheduler has seen the change.
	y.create("probe", idle+"\nnodeSelector: {no: where}")
	y.await("probe", "Pending 0/1 nodes are available: 1 node(s) had untolerated taint(s).")
	require.NoError(t, y.SetReady(t.Context(), only, true))

	resume := y.Pause(only)
	y.create("pod", idle)
	require.NoError(t, y.FailPod(t.Context(), y.namespace, "pod", "OutOfcpu"))
	y.await("pod", "Pending")
	resume()
	y.await("pod", "Failed OutOfcpu")

	require.NoError(t, y.DeleteNode(t.Context(), only))
	awaitGone(t, y.pods.Get, "pod")
	y.await("probe", "Pending no nodes available to schedule pods")
}

func TestContainerEnds(t *testing.T) {
	for _, tc := range []struct {
		policy, container string
		code              int32
		want              string
	}{
		{"Never", "a", 0, "Succeeded s:exit0 a:exit0"},
		{"Never", "a", 3, "Failed s:exit0 a:exit3"},
		{"Never", "s", 3, "Running s:run2 a:run1"},
		{"OnFailure", "a", 0, "Succeeded s:exit0 a:exit0"},
		{"OnFailure", "a", 3, "Running s:run1 a:run2"},
		{"Always", "a", 0, "Running s:run1 a:run2"},
	} {
		t.Run(fmt.Sprint(tc.policy, " ", tc.container, " ", tc.code), func(t *testing.T) {
			y := newFixture(t, node.Options{Nodes: 1})
			y.create("pod", withSidecar+tc.policy)
			y.await("pod", "Running s:run1 a:run1")
			require.NoError(t, y.EndContainer(t.Context(), y.namespace, "pod", tc.container, tc.code))
			y.await("pod", tc.want)
		})
	}
}

func TestPodsThatCannotRunSayWhy(t *testing.T) {
	y := newFixture(t, node.Options{})
	y.create("image", "containers: [{name: a, image: 'example.test/unknown:1'}]")
	y.create("init", "initContainers: [{name: i, image: unknown}]\ncontainers: [{name: a, image: unknown}]")
	y.create("crash", "containers: [{name: a, image: simulated-crash}]")
	y.create("secret", "containers: [{name: a, image: simulated-idle, env: [{name: X, valueFrom: {secretKeyRef: {name: late, key: k}}}]}]")
	y.create("evicted", withSidecar+"Always")
	y.await("image", "Pending a:ErrImagePull")
	y.await("init", "Pending i:ErrImagePull a:PodInitializing")
	y.await("crash", "Running a:CrashLoopBackOff")
	y.await("secret", "Pending a:CreateContainerConfigError")
	require.NoError(t, y.cluster.Apply(t.Context(),
		fmt.Appendf(nil, "{apiVersion: v1, kind: Secret, metadata: {name: late, namespace: %s}, stringData: {k: v}}", y.namespace)))
	y.await("secret", "Running a:run1")

	y.await("evicted", "Running s:run1 a:run1")
	require.NoError(t, y.FailPod(t.Context(), y.namespace, "evicted", "Evicted"))
	y.await("evicted", "Failed Evicted s:exit137 a:exit137")
	y.RejectPods("OutOfpods")
	y.create("rejected", idle)
	y.await("rejected", "Failed OutOfpods")
}

func TestHeldPodStaysTerminating(t *testing.T) {
	y := newFixture(t, node.Options{})
	y.create("pod", withSidecar+"Always")
	y.await("pod", "Running s:run1 a:run1")
	release, err := y.HoldTerminating(t.Context(), y.namespace, "pod")
	require.NoError(t, err)
	require.NoError(t, y.pods.Delete(t.Context(), "pod", metav1.DeleteOptions{}))
	require.NotNil(t, y.await("pod", "Succeeded s:exit0 a:exit0").DeletionTimestamp)
	release()
	awaitGone(t, y.pods.Get, "pod")
}

func TestDependentsFollowTheirOwner(t *testing.T) {
	for _, propagation := range []metav1.DeletionPropagation{"Background", "Foreground", "Orphan"} {
		t.Run(string(propagation), func(t *testing.T) {
			y := newFixture(t, node.Options{Nodes: 1})
			// Owner and dependent are of one kind, so the collector learns of them in order.
			owner := y.create("owner", idle)
			y.create("pod", idle, *metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Pod")))
			y.await("pod", "Running a:run1")
			require.NoError(t, y.pods.Delete(t.Context(), "owner", metav1.DeleteOptions{PropagationPolicy: &propagation}))
			awaitGone(t, y.pods.Get, "owner")
			switch pod, err := y.pods.Get(t.Context(), "pod", metav1.GetOptions{}); propagation {
			case "Orphan":
				require.NoError(t, err)
				require.Empty(t, pod.OwnerReferences)
			case "Foreground":
				require.True(t, apierrors.IsNotFound(err), "the dependent goes first: %v", err)
			default:
				awaitGone(t, y.pods.Get, "pod")
			}
		})
	}
}

func TestNamespacesGetAnAccountAndCanBeDeleted(t *testing.T) {
	y := newFixture(t, node.Options{})
	core := y.cluster.Core.CoreV1()
	bare, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bare-"}},
		metav1.CreateOptions{})
	require.NoError(t, err)
	sandboxtest.Eventually(t, "the default account", func() error {
		_, err := core.ServiceAccounts(bare.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})

	y.create("pod", idle)
	y.await("pod", "Running a:run1")
	require.NoError(t, core.Namespaces().Delete(t.Context(), y.namespace, metav1.DeleteOptions{}))
	awaitGone(t, core.Namespaces().Get, y.namespace)
	awaitGone(t, y.pods.Get, "pod")
}
