package gameserverset

import (
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/billet-project/billet/controller/internal/gameserver"
)

func TestRemovalRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		refusal *string
		// Each x in servers cannot be deleted.
		servers, reason, message string
	}{
		"nothing":          {nil, "rau", "", ""},
		"one deletion":     {nil, "rx", "DeleteRefused", "server x1 cannot be deleted: no"},
		"several":          {nil, "xrx", "DeleteRefused", "2 servers cannot be deleted, such as x0: no"},
		"a shutdown leads": {new("never"), "rx", "ScaleDownRefused", "never"},
	} {
		servers := serversOf(tc.servers)
		for i, letter := range tc.servers {
			if letter == 'x' {
				servers[i].Status.Reason, servers[i].Status.Message = gameserver.ReasonDeleteRefused, "no"
			}
		}
		cause := removalRefused(tc.refusal, servers)
		assert.Equal(t, tc.reason, cause.Reason, name)
		assert.Equal(t, tc.message, cause.Message, name)
		assert.Equal(t, tc.reason != "", RemovalRefused(cause), name)
	}
}

func TestARefusalKeepsItsFirstText(t *testing.T) {
	var known memory
	assert.True(t, known.noteRefusal(apierrors.NewBadRequest("request 1")))
	assert.False(t, known.noteRefusal(apierrors.NewBadRequest("request 2")))
	assert.False(t, known.noteRefusal(apierrors.NewTooManyRequestsError("later")))
	assert.Equal(t, new("request 1"), known.refusal.Load())
	assert.True(t, known.noteRefusal(nil))
	assert.False(t, known.noteRefusal(nil))
	assert.Nil(t, known.refusal.Load())
}
