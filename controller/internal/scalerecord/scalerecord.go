// Package scalerecord is how an autoscaler signs the replicas that it sets on a Fleet,
// so that the Fleet's reconciler can tell them from anybody else's.
package scalerecord

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Annotation holds a Record. On a Fleet it is the last one written, and on its current set the last one acted on.
const Annotation = "billet.dev/autoscaled"

// Record is one write of an autoscaler. The zero value means none.
//
// A Fleet that is exported and applied later brings its record along. UID and Generation show that such a one is old.
type Record struct {
	Replicas int32 `json:"replicas"`
	// Generation and UID are those of the Fleet as the autoscaler saw it.
	Generation int64     `json:"generation"`
	UID        types.UID `json:"uid"`
}

// New returns the record of scaling a Fleet to replicas.
func New(fleet *agonesv1.Fleet, replicas int32) Record {
	return Record{Replicas: replicas, Generation: fleet.Generation, UID: fleet.UID}
}

// Read returns the record in annotations, or the zero Record if no autoscaler of this Fleet can have written it.
func Read(annotations map[string]string, fleet *agonesv1.Fleet) Record {
	var r Record
	err := json.Unmarshal([]byte(annotations[Annotation]), &r)
	if err != nil || r.UID != fleet.UID || r.Generation > fleet.Generation || r.Replicas < 0 {
		return Record{}
	}
	return r
}

// Follows reports whether r was written after other. An autoscaler whose cache lags may write twice from one generation.
func (r Record) Follows(other Record) bool {
	return r != Record{} && r != other && r.Generation >= other.Generation
}

// String returns the annotation's value.
func (r Record) String() string {
	text, _ := json.Marshal(r) // numbers and a string
	return string(text)
}
