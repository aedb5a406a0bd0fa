package cli_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/cmd/internal/cli/why"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// serveLogs adds a Node whose kubelet serves these logs, by Pod. That of a previous container ends in "previous".
func serveLogs(t *testing.T, cluster *sandbox.Cluster, name string, logs map[string]string) {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pod := path.Base(path.Dir(r.URL.Path))
		if r.URL.Query().Get("previous") == "true" {
			pod += " previous"
		}
		if log, known := logs[pod]; known {
			_, _ = io.WriteString(w, log)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(kubelet.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ports.Loopback}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	create(t, cluster, node)
}

func TestWhyReadsEveryAllocatorPod(t *testing.T) {
	t.Parallel()
	_, eu, us := regions(t)
	system, sh := sameNamespace(t), online(t)
	line := func(ago time.Duration, result string) string {
		return string((&allocationlog.Line{
			Started: time.Now().Add(-ago), API: allocationlog.Billet, Namespace: "games", KeyDigest: keys.Digest("games", "m").String(),
			Result: result,
		}).Append(nil, new(allocationlog.Plan)))
	}
	running := corev1.ContainerStatus{Name: "allocator", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	restarted := running
	restarted.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{}
	addPod := func(cluster *sandbox.Cluster, name string, statuses ...corev1.ContainerStatus) {
		template := deployment(system, "allocator").Spec.Template
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: name, Labels: template.Labels}}
		pod.Spec = corev1.PodSpec{NodeName: system, Containers: template.Spec.Containers}
		create(t, cluster, pod)
		pod.Status.ContainerStatuses = statuses
		require.NoError(t, cluster.Client.Status().Update(t.Context(), pod))
	}
	command := "why --system-namespace " + system
	sh.exits(1, command+" m").says("no allocator Pod has run", "--system-namespace")

	for _, region := range []*sandbox.Region{eu, us} {
		create(t, region.Cluster, deployment(system, "allocator"))
		serveLogs(t, region.Cluster, system, map[string]string{
			"a": "", "a previous": line(3*time.Hour, "NO_SERVER"), "b": line(time.Minute, "OK"), "c": line(2*time.Minute, "OVERLOADED"),
		})
	}
	addPod(eu.Cluster, "a", restarted)
	addPod(eu.Cluster, "b", running)
	addPod(eu.Cluster, "pending")
	addPod(us.Cluster, "c", running)

	report := decode[why.Report](sh.ok(command + " m --context eu,us,dead -o json"))
	var story []string
	for _, found := range report.Allocations {
		story = append(story, found.Source+": "+found.Result)
	}
	require.Equal(t, []string{"eu/a (before its restart): NO_SERVER", "us/c: OVERLOADED", "eu/b: OK"}, story)
	require.Len(t, report.Unread, 1)
	sh.ok(command + " m --since 1h").omits("NO_SERVER")
	sh.exits(3, command+" absent").says(`found no allocation of key "absent" in 3 logs`, "--context", "rotated")

	addPod(us.Cluster, "silent", running)
	sh.exits(1, command+" absent --context us --request-timeout 500ms").says("not every log could be read")
}

func TestWhyRefusesBadQuestions(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.exits(2, "why -f -", " ").says("give its key, --server or --trace")
	sh.exits(2, "why -f - --trace 12").says("32 hexadecimal digits")
	sh.exits(2, "why m -f - --since -1h").says("--since is negative")
	sh.exits(1, "why m -f absent.json").says("absent.json")
}
