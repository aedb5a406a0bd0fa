package scalerecord

import (
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestRead(t *testing.T) {
	fleet := &agonesv1.Fleet{}
	fleet.UID, fleet.Generation = "ours", 7
	assert.JSONEq(t, `{"replicas":5,"generation":7,"uid":"ours"}`, New(fleet, 5).String(), "later releases read this")
	for text, want := range map[string]Record{
		`{"replicas":5,"generation":6,"uid":"ours"}`:          {5, 6, "ours"},
		`{"replicas":0,"generation":7,"uid":"ours"}`:          {0, 7, "ours"},
		`{"replicas":5,"generation":6,"uid":"another"}`:       {},
		`{"replicas":5,"generation":8,"uid":"ours"}`:          {},
		`{"replicas":-1,"generation":6,"uid":"ours"}`:         {},
		`{"replicas":3000000000,"generation":6,"uid":"ours"}`: {},
		`5`: {},
		``:  {},
	} {
		assert.Equal(t, want, Read(map[string]string{Annotation: text}, fleet), text)
	}
}
