//go:build realcluster

package realcluster

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGamePodsToken(t *testing.T) {
	federate(t)
	games := startFleet(t, us, "token", 2)
	own, other := games.allocate(t, us).GameServerName, games.allocate(t, us).GameServerName

	// This is the very token that the kubelet mounted, on a filesystem that only its node sees.
	token := us.run(t, `read -r parent _ <$STATE/us/pid
		cat /proc/$(pgrep -P $parent)/root/var/lib/kubelet/pods/`+
		`$(kubectl get pod %s -o jsonpath={.metadata.uid})/volumes/*projected/*/token`, own)
	asGame := func(command string) (string, error) {
		return us.try("kubectl --kubeconfig /dev/null -s https://%s:6443 --certificate-authority $STATE/us/pki/ca.crt --token %s %s", us.ip(),
			token, command)
	}
	output, err := asGame("label gameserver " + own + " agones.dev/sdk-map=ice")
	require.NoError(t, err, output)
	for command, refusal := range map[string]string{
		"label gameserver " + other + " agones.dev/sdk-map=ice":                               "only the GameServer of the Pod",
		"label gameserver " + own + " map=ice":                                                "only what the SDK can",
		"patch gameserver " + own + ` --type merge -p '{"status": {"address": "192.0.2.1"}}'`: "only what the SDK can",
		"delete gameserver " + other:                                                          "cannot delete",
		"scale fleet token --replicas 0":                                                      "forbidden",
		"get secrets":                                                                         "cannot list",
	} {
		output, err := asGame(command)
		require.Error(t, err, command)
		require.Contains(t, output, refusal)
	}
}

func TestCrashedGameIsReplaced(t *testing.T) {
	federate(t)
	games := startFleet(t, us, "crash", 2)
	crashed, survivor := games.allocate(t, eu), games.allocate(t, eu)
	crashed.say(t, "CRASH")
	us.run(t, "kubectl wait gameserver/%[1]s pod/%[1]s --for delete --timeout 2m", crashed.GameServerName)
	games.awaitReady(t, 1)
	us.await(t, ".*GameExited.*", "kubectl get events --field-selector involvedObject.name=%s", crashed.GameServerName)
	survivor.say(t, "still here")
	games.allocate(t, eu).say(t, "hello")
}

func TestOutOfPods(t *testing.T) {
	federate(t)
	const small region = "small"
	addNode(t, small, us, 2)
	us.run(t, "kubectl run filler --image localhost/pause:dev --overrides '{\"spec\": {\"nodeName\": \"%s\"}}'; kubectl wait "+
		"pod/filler --for condition=Ready --timeout 2m", small)
	games := fleet{region: us, namespace: "default", name: "crowded", replicas: 2, nodeName: small}
	games.create(t)

	// The kubelet turns the second server's Pod away. The Fleet must say why, and keep trying.
	us.await(t, ".*OutOfpods.*", "kubectl get fleet crowded -o jsonpath={.status.conditions}")
	games.awaitReady(t, 1)
	games.allocate(t, eu).say(t, "hello")
	us.run(t, "kubectl delete pod filler")
	games.awaitReady(t, 1)
	games.allocate(t, eu).say(t, "hello")
	us.await(t, "Running Running", "kubectl get pods --field-selector spec.nodeName=%s -o jsonpath={.items[*].status.phase}", small)

	us.run(t, "kubectl delete fleet crowded --cascade=foreground --timeout 2m")
}
