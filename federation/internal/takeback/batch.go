package takeback

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/claim"
)

const (
	label   = claim.Prefix + "take-back"
	field   = "batch.json"
	version = 1
)

// Destination says how to reach a cluster, even after its policy has gone.
type Destination struct {
	// PolicyNamespace holds the policy and its Secret.
	PolicyNamespace string `json:"policyNamespace"`
	Cluster         string `json:"cluster"`
	// Endpoints is empty for the sender's own cluster.
	Endpoints  []string `json:"endpoints,omitempty"`
	Namespace  string   `json:"namespace"`
	SecretName string   `json:"secretName,omitempty"`
	ServerCA   []byte   `json:"serverCa,omitempty"`
	// Sender is the name that the attempts were sent under.
	Sender string `json:"sender"`
}

// Item is an attempt whose answer reached nobody.
type Item struct {
	Attempt claim.ID `json:"attempt"`
	// ExpiresAt is as the attempt gave it: Unix milliseconds on the destination's clock.
	ExpiresAt int64 `json:"expiresAt"`
	// NotBefore leaves time for a retry with the key to find the server.
	NotBefore time.Time `json:"notBefore"`
	// Superseded is the key, if it has since been given another server.
	Superseded claim.ID `json:"superseded,omitzero"`
	// HeldNothing means that the cluster found no server. It is asked again for a while, as a write can land late.
	HeldNothing bool `json:"heldNothing,omitempty"`
}

// stored is a batch as its ConfigMap holds it. Later releases must still read it.
type stored struct {
	Version     int         `json:"v"`
	Destination Destination `json:"destination"`
	Items       []Item      `json:"duties"`
}

func encode(name string, destination Destination, items []Item) *corev1.ConfigMap {
	text, _ := json.Marshal(stored{Version: version, Destination: destination, Items: items}) // no field can fail to encode
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: "pending"}},
		Data:       map[string]string{field: string(text)},
	}
}

func decode(configMap *corev1.ConfigMap) (stored, error) {
	var s stored
	if err := json.Unmarshal([]byte(configMap.Data[field]), &s); err != nil {
		return stored{}, fmt.Errorf("%s is not valid: %w", field, err)
	}
	if s.Version != version {
		return stored{}, fmt.Errorf("%s has version %d, and this release reads %d", field, s.Version, version)
	}
	return s, nil
}
