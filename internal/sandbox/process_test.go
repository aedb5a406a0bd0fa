package sandbox_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/billet-project/billet/internal/sandbox/node"
)

// shell is an image whose first argument is a script.
var shell = node.Options{Images: map[string]node.Program{"sh": {Path: "/bin/sh", Args: []string{"-c"},
	Env: []string{"PATH=/usr/bin:/bin"}}}}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.TrimSpace(string(text))
}

func TestProcessGetsItsPodsIdentityAndPorts(t *testing.T) {
	y := newFixture(t, shell)
	out := filepath.Join(t.TempDir(), "out")
	y.create("pod", `
restartPolicy: Never
containers:
- name: a
  image: example.test/images/sh:1
  args: ['echo $GREETING $PORT $SDK_PORT $0 $KUBECONFIG > `+out+`', --sdk-port=9357]
  ports: [{containerPort: 7654, hostPort: 7001}]
  env:
  - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: GREETING, value: hello-$(NAME)}
  - {name: SDK_PORT, value: "9357"}
- name: hidden
  image: sh
  args: ['test -z "$KUBECONFIG"']
  volumeMounts: [{name: empty, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
volumes: [{name: empty, emptyDir: {}}]`)
	y.await("pod", "Succeeded a:exit0 hidden:exit0")

	addr, err := y.Addr(t.Context(), y.namespace, "pod", 9357)
	require.NoError(t, err)
	_, moved, _ := net.SplitHostPort(addr)
	require.NotEqual(t, "9357", moved)
	seen := strings.SplitN(contents(t, out), " ", 5)
	require.Equal(t, []string{"hello-pod", "7001", moved, "--sdk-port=" + moved}, seen[:4])

	config, err := clientcmd.BuildConfigFromFlags("", seen[4])
	require.NoError(t, err)
	self, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(t.Context(),
		&authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, authenticationv1.ExtraValue{"pod"}, self.Status.UserInfo.Extra["authentication.kubernetes.io/pod-name"])
}

func TestSidecarOutlivesTheMainContainer(t *testing.T) {
	y := newFixture(t, shell)
	out := filepath.Join(t.TempDir(), "out")
	y.create("pod", fmt.Sprintf(`
restartPolicy: Never
initContainers:
- {name: i, image: sh, args: ['sleep 0.1; echo init >> %[1]s']}
- {name: s, image: sh, restartPolicy: Always,
     args: ['trap "echo sidecar >> %[1]s; exit 0" TERM; touch %[1]s.s; while sleep 0.05; do :; done']}
containers:
- {name: a, image: sh, args: ['until test -e %[1]s.s; do sleep 0.05; done; sleep 0.1; echo main >> %[1]s; exit 4']}`, out))
	y.await("pod", "Failed i:exit0 s:exit0 a:exit4")
	require.Equal(t, "init\nmain\nsidecar", contents(t, out))
}

func TestFailedLivenessEndsTheContainer(t *testing.T) {
	y := newFixture(t, shell)
	const spec = `
restartPolicy: Never
containers:
- name: a
  image: sh
  args: [exec sleep 600]
  livenessProbe: {httpGet: {port: 8080, path: /health}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}`
	resume := y.Pause()
	for name, code := range map[string]int{"well": http.StatusOK, "ill": http.StatusInternalServerError} {
		y.create(name, spec)
		addr, err := y.Addr(t.Context(), y.namespace, name, 8080)
		require.NoError(t, err)
		listener, err := net.Listen("tcp", addr)
		require.NoError(t, err)
		defer listener.Close()
		answer := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
		go http.Serve(listener, http.HandlerFunc(answer)) //nolint:errcheck // ends with the listener
	}
	resume()
	y.await("ill", "Failed a:exit143")
	y.await("well", "Running a:run1")
}
