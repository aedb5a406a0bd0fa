package mirrorpod

import (
	"crypto/tls"
	"net/http"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/billet-project/billet/internal/sandbox/ports"
)

// node tells the API server where to ask for logs. Its taint says that no game runs there.
func (m *mirror) node() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.Node},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "sandbox.billet.dev/system", Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ports.Loopback}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(m.Port)}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// serveLogs answers the kubelet's route for a container's log, always with the whole of it.
func (m *mirror) serveLogs() (stop func(), err error) {
	routes := http.NewServeMux()
	for _, d := range m.Deployments {
		for i, process := range d.Replicas {
			route := "GET " + path.Join("/containerLogs", m.Namespace, d.podName(i), d.Container)
			routes.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, process.Log) })
		}
	}
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(ports.Loopback, nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", ports.Addr(m.Port), &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	return func() { _ = server.Close() }, nil
}
