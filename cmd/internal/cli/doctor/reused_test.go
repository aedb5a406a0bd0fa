package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestAReusedServerIsNotStuckForItsAge(t *testing.T) {
	server := &agonesv1.GameServer{Status: agonesv1.GameServerStatus{State: agonesv1.StateRequestReady}}
	how, _ := examAfter(time.Hour).stuck(server)
	require.Equal(t, "in RequestReady", how)
	server.Annotations = map[string]string{agonesv1.LastAllocatedAnnotation: time.Time{}.Format(time.RFC3339)}
	how, _ = examAfter(time.Hour).stuck(server)
	require.Empty(t, how)
}
