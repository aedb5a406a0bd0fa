package controller_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

const portAssignment = "autopilot.gke.io/host-port-assignment"

// autopilot stands in for GKE Autopilot's admission of Pods. It hands out the range's ports from the top.
type autopilot struct{ given atomic.Int32 }

func (a *autopilot) assign(pod *corev1.Pod) error {
	var request struct {
		Min      int32            `json:"min"`
		Max      int32            `json:"max"`
		Assigned map[string]int32 `json:"portsAssigned"`
	}
	if err := json.Unmarshal([]byte(pod.Annotations[portAssignment]), &request); err != nil {
		return err
	}
	request.Assigned = map[string]int32{}
	for _, container := range pod.Spec.Containers {
		for i, port := range container.Ports {
			placeholder := strconv.Itoa(int(port.HostPort))
			if port.HostPort != 0 && request.Assigned[placeholder] == 0 {
				request.Assigned[placeholder] = request.Max - a.given.Add(1)
			}
			container.Ports[i].HostPort = request.Assigned[placeholder]
		}
	}
	text, err := json.Marshal(request)
	pod.Annotations[portAssignment] = string(text)
	return err
}

func (a *autopilot) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	var review admissionv1.AdmissionReview
	var pod corev1.Pod
	decoded := json.NewDecoder(request.Body).Decode(&review) == nil && json.Unmarshal(review.Request.Object.Raw, &pod) == nil
	if !decoded || a.assign(&pod) != nil {
		http.Error(reply, "the Pod asks for no host ports", http.StatusBadRequest)
		return
	}
	patch, _ := json.Marshal([]map[string]any{ // a Pod that was decoded encodes
		{"op": "replace", "path": "/metadata/annotations", "value": pod.Annotations},
		{"op": "replace", "path": "/spec/containers", "value": pod.Spec.Containers},
	})
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, Patch: patch, PatchType: new(admissionv1.PatchTypeJSONPatch),
	}
	_ = json.NewEncoder(reply).Encode(review) // the API server reports a broken reply
}

// admitAsAutopilot returns once the API server sends the world's new Pods to the stand-in.
func (w *world) admitAsAutopilot() {
	server := httptest.NewTLSServer(&autopilot{})
	w.Cleanup(server.Close)
	ca, err := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	require.NoError(w, err)
	require.NoError(w, w.cluster.Apply(w.Context(), fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: autopilot.example.com
    clientConfig: {url: %q, caBundle: %s}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30`, w.namespace, server.URL, ca)))
	w.await("the stand-in to admit Pods", func() error {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "probe"}}}}
		pod.Name, pod.Annotations = "probe", map[string]string{portAssignment: "{}"}
		if err := w.api.Create(w.Context(), pod, client.DryRunAll); err != nil {
			return err
		}
		return expect(pod.Annotations[portAssignment] != "{}", true)
	})
}

func TestAutopilotPicksThePorts(t *testing.T) {
	w := newWorld(t)
	w.options.CloudProduct = "gke-autopilot"
	w.admitAsAutopilot()
	nodes := w.nodes(node.Options{Nodes: 1})
	w.start()
	w.createFleet(1, `{ports: [
		{name: game, containerPort: 7654, protocol: TCPUDP},
		{name: direct, portPolicy: None, containerPort: 4000},
		{name: voice, containerPort: 7655}],
	  template: {spec: {nodeSelector: {ports: free}, containers: [{name: game, image: simulated-game}]}}}`)
	hostPorts := func(server *agonesv1.GameServer) (numbers []int32) {
		for _, port := range server.Spec.Ports {
			numbers = append(numbers, port.HostPort)
		}
		return numbers
	}

	w.awaitReason("Unschedulable")
	server := &w.servers(agonesv1.StateStarting)[0]
	assert.Equal(t, []int32{1, 0, 3, 1}, hostPorts(server))
	assert.Empty(t, server.Status.Ports)
	pod := w.pod(server.Name)
	assert.JSONEq(t, `{"min":7000,"max":8000,"portsAssigned":{"1":7999,"3":7998}}`, pod.Annotations[portAssignment])
	assert.Equal(t, "game", pod.Annotations["autopilot.gke.io/primary-container"])
	assert.Equal(t, corev1.SeccompProfileTypeUnconfined, pod.Spec.SecurityContext.SeccompProfile.Type)

	w.patch(&corev1.Node{}, nodes.Nodes()[0], `metadata: {labels: {ports: free}}`)
	match := w.server(w.allocate(1)[0])
	assert.Equal(t, []agonesv1.StatusPort{
		{Name: "game-tcp", Port: 7999}, {Name: "direct", Port: 4000}, {Name: "voice", Port: 7998}, {Name: "game-udp", Port: 7999},
	}, match.Status.Ports)
	assert.Equal(t, []int32{7999, 0, 7998, 7999}, hostPorts(match))

	w.patch(&agonesv1.Fleet{}, "game", `spec: {replicas: 2, scheduling: Distributed}`)
	assert.Contains(t, w.awaitReason("InvalidSpec"), "cannot run Distributed")
	w.patch(&agonesv1.Fleet{}, "game", `spec: {scheduling: Packed, template: {spec: {ports: [{portPolicy: Passthrough}]}}}`)
	w.await("the Fleet to refuse Passthrough", func() error {
		return expect(strings.Contains(w.awaitReason("InvalidSpec"), "Passthrough is not supported on GKE Autopilot"), true)
	})
	w.createServer("one", `{ports: [{portPolicy: Passthrough}], template: {spec: {containers: [{name: game, image: simulated-game}]}}}`)
	assert.Contains(t, w.awaitState("one", agonesv1.StateError).Status.Message, "spec.ports[0].portPolicy: Passthrough is not supported")
	w.requireAllocated(match.Name)
}

func TestAutopilotAdoptsAServerThatAgonesWasStarting(t *testing.T) {
	w := newWorld(t)
	w.options.CloudProduct = "gke-autopilot"
	w.admitAsAutopilot()
	server := w.create(`{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: old, finalizers: [agones.dev/controller]},
	  spec: {container: game, ports: [{name: game, containerPort: 7654}], template: {spec: {containers: [{name: game, image: x}]}}},
	  status: {state: Starting}}`)
	w.patch(&agonesv1.GameServer{}, "old",
		`spec: {ports: [{name: game, portPolicy: Dynamic, containerPort: 7654, hostPort: 1, protocol: UDP}]}`)
	w.create(`{apiVersion: v1, kind: Pod, metadata: {name: old, labels: {agones.dev/role: gameserver, agones.dev/gameserver: old},
	    annotations: {%s: '{"min":7000,"max":8000}'},
	    ownerReferences: [{apiVersion: agones.dev/v1, kind: GameServer, name: old, uid: %q, controller: true}]},
	  spec: {containers: [{name: game, image: simulated-game, ports: [{containerPort: 7654, hostPort: 1, protocol: UDP}]}]}}`,
		portAssignment, server.GetUID())
	w.nodes(node.Options{Nodes: 1})
	w.start()
	assert.Equal(t, []agonesv1.StatusPort{{Name: "game", Port: 7999}}, w.awaitState("old", agonesv1.StateReady).Status.Ports)
}

func TestAutopilotsPlaceholdersReachNobodyOnAnotherCluster(t *testing.T) {
	w := newWorld(t)
	w.options.CloudProduct = "gke-autopilot"
	w.nodes(node.Options{Nodes: 1})
	leader := w.start()
	w.createFleet(1, game(node.SimulatedGame))
	assert.Contains(t, w.awaitReason("PortsNotAssigned"), "without --cloud-product")
	assert.Empty(t, w.servers()[0].Status.Ports)
	w.awaitNoneOffered()

	leader.stop()
	w.options.CloudProduct, w.options.NodeGrace = "generic", 0
	w.start()
	assert.GreaterOrEqual(t, w.server(w.allocate(1)[0]).Status.Ports[0].Port, int32(7000))
}
