package store

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// patch holds all that a sidecar may change. In a merge patch, null removes a field.
type patch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		State         agonesv1.State               `json:"state,omitempty"`
		ReservedUntil *metav1.Time                 `json:"reservedUntil"`
		Reason        *string                      `json:"reason"`
		Message       *string                      `json:"message"`
		Counters      map[string]*agonesv1.Counter `json:"counters,omitempty"`
		Lists         map[string]*agonesv1.List    `json:"lists,omitempty"`
		Players       *agonesv1.PlayersStatus      `json:"players,omitempty"`
	} `json:"status"`
}

// mergePatch turns base into next, and fails with a conflict on any other version.
func mergePatch(base, next *agonesv1.GameServer) []byte {
	var p patch
	p.Metadata.ResourceVersion = base.ResourceVersion
	p.Metadata.Labels = changed(base.Labels, next.Labels)
	p.Metadata.Annotations = changed(base.Annotations, next.Annotations)
	p.Status.State = next.Status.State
	p.Status.ReservedUntil = next.Status.ReservedUntil
	p.Status.Reason = nullIfEmpty(next.Status.Reason)
	p.Status.Message = nullIfEmpty(next.Status.Message)
	p.Status.Counters = changed(base.Status.Counters, next.Status.Counters)
	p.Status.Lists = changed(base.Status.Lists, next.Status.Lists)
	if !reflect.DeepEqual(base.Status.Players, next.Status.Players) {
		p.Status.Players = next.Status.Players
	}
	text, _ := json.Marshal(p) // no field can fail to encode
	return text
}

func changed[V any](before, after map[string]V) map[string]*V {
	diff := map[string]*V{}
	for key := range before {
		if _, kept := after[key]; !kept {
			diff[key] = nil
		}
	}
	for key, value := range after {
		if old, found := before[key]; !found || !reflect.DeepEqual(old, value) {
			diff[key] = &value
		}
	}
	return diff
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
