//go:build realcluster

package realcluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDrainEndsWithItsLastMatch(t *testing.T) {
	federate(t)
	const old region = "old"
	addNode(t, old, us, 10)

	// Only this Fleet starts on the new node, and only there.
	t.Cleanup(func() { us.run(t, "kubectl taint node %s held- || true", us) })
	us.run(t, "kubectl taint node %s held:NoSchedule; kubectl taint node %s extra-", us, old)
	games := startFleet(t, us, "drained", 4)
	match := games.allocate(t, us)
	require.Equal(t, old.ip(), match.Address)
	match.say(t, "hello")
	require.Equal(t, "true",
		us.run(t, `kubectl get pod %s -o jsonpath='{.metadata.annotations.karpenter\.sh/do-not-disrupt}'`, match.GameServerName))

	var output string
	var err error
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		output, err = us.try("kubectl drain %s --ignore-daemonsets --delete-emptydir-data --timeout 5m", old)
	}()
	const reason = `kubectl get fleet drained -o jsonpath='{.status.conditions[?(@.type=="Draining")].reason}'`
	const onNode = "kubectl get pods --field-selector spec.nodeName=%s -o jsonpath={.items[*].metadata.name}"

	// With no room elsewhere, the idle servers stay.
	us.await(t, "ReplacementBlocked", "%s", reason)
	require.Len(t, strings.Fields(us.run(t, onNode, old)), 4)

	us.run(t, "kubectl taint node %s held-", us)
	us.await(t, match.GameServerName, onNode, old)
	us.await(t, "MatchesRunning", "%s", reason)
	games.awaitReady(t, 3)
	require.Equal(t, us.ip(), games.allocate(t, us).Address)
	match.say(t, "still here")
	select {
	case <-drained:
		t.Fatalf("the drain ended during the match: %v\n%s", err, output)
	default:
	}

	match.say(t, "EXIT")
	<-drained
	require.NoError(t, err, output)
	require.Contains(t, output, "node/old drained")
	us.await(t, "", "%s", reason)
	games.awaitReady(t, 3)
}
