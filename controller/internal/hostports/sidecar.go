package hostports

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// SidecarAnnotation lists the host ports that were drawn for the sidecar of a server on its Node's own network. The first is for probes.
const SidecarAnnotation = "billet.dev/sidecar-ports"

// SidecarPorts reads SidecarAnnotation.
func SidecarPorts(server *agonesv1.GameServer) []int32 {
	var ports []int32
	if text, found := server.Annotations[SidecarAnnotation]; !found || json.Unmarshal([]byte(text), &ports) != nil {
		return nil
	}
	return ports
}

// SetSidecarPorts writes SidecarAnnotation, unless there are no ports.
func SetSidecarPorts(server *agonesv1.GameServer, ports []int32) {
	if len(ports) > 0 {
		text, _ := json.Marshal(ports) // numbers always encode
		metav1.SetMetaDataAnnotation(&server.ObjectMeta, SidecarAnnotation, string(text))
	}
}
