package cli_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/rollout"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func exitOf(t *testing.T, process *proc.Process) int {
	t.Helper()
	sandboxtest.Eventually(t, "the command's end", func() error {
		if !process.Ended() {
			return errors.New("it still runs")
		}
		return nil
	})
	return process.ExitCode()
}

func (s shell) awaitLog(log string, phrases ...string) {
	s.t.Helper()
	sandboxtest.Eventually(s.t, log, func() error { return missing(s.read(log), phrases...) })
}

// TestRollout runs real controllers and allocators. No match is played, so only commands move a release on.
func TestRollout(t *testing.T) {
	t.Parallel()
	f := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Servers: 2, Simulated: true}, sandbox.RegionOptions{Name: "us", Servers: 2, Simulated: true})
	eu, us := f.Region("eu"), f.Region("us")
	sh := offline(t).with("KUBECONFIG=" + contexts(t, eu, us))
	matchmaker := offline(t).with("BILLET_ENDPOINT="+us.Endpoint.Addr(), "BILLET_TLS_DIR="+f.MatchmakerDir)
	apply := func(version string, regions ...*sandbox.Region) {
		patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"labels": {"app.kubernetes.io/version": %q}}}}}`, version)
		for _, region := range regions {
			fleet := get[agonesv1.Fleet](t, region.Cluster, sandbox.Namespace, sandbox.Fleet)
			require.NoError(t, region.Client.Patch(t.Context(), fleet, client.RawPatch(types.MergePatchType, patch)))
		}
	}
	const watch, both = "rollout status -w --interval 100ms", " --timeout 1m --context eu,us"

	sh.exits(1, "rollout status").says("there is no FleetRollout in namespace default")
	for _, region := range f.Regions {
		require.NoError(t, region.Apply(t.Context(), []byte(rolloutManifest("default", "careful", "fleetName: game, waves: [[eu], [us]]"))))
	}
	sh.ok(watch + " --timeout 1m").says("is complete in every cluster")
	sh.exits(1, "rollout status gmae").says(`did you mean "game"?`)
	sh.exits(1, "rollout abort"+both).says("revert the Fleet's template", "nothing was changed")
	sh.ok("__complete rollout promote", "").says("game")

	t.Log("Straight after a change, the old release's success is not the new one's")
	eu.Controller.Freeze()
	apply("v2", eu, us)
	first := sh.start("first.log", watch)
	sh.awaitLog("first.log", "yet to read release v2")
	sh.exits(1, "rollout promote --full --timeout 200ms").says("yet to read release v2")
	eu.Controller.Thaw()
	sh.awaitLog("first.log", "eu: v2 Canary, step 1/2, share 5%, 0/20 passed, 0 failed")
	matchmaker.until(0, "rollout status fleet/game", "eu 1 v2 Canary 1/2 5% 0/20 0", "us 2 v2 Waiting - 0% 0 0 EarlierWave")
	sh.exits(3, "rollout status fleetrollout/careful --release v2")
	sh.exits(1, "rollout status --timeout 200ms").says("timed out", "eu (Canary)")

	t.Log("An abort in the first wave ends the watch")
	sh.ok("rollout abort --dry-run").says("would abort")
	require.False(t, first.Ended())
	sh.ok("rollout abort careful --timeout 1m").says("abort done", "v2 RolledBack")
	require.Equal(t, 3, exitOf(t, first))
	sh.awaitLog("first.log", "Release v2 has failed in eu")
	sh.ok("rollout abort").says("nothing to do")
	matchmaker.until(3, "rollout status", "has failed in eu")
	examine(sh, 3, "").are("Rollouts", "warning|rolled back release v2|billet rollout retry fleet/game")
	sh.exits(1, "rollout promote"+both).says("context eu", "billet rollout retry", "nothing was changed")
	require.Equal(t, rolloutv1.Waiting, get[rolloutv1.FleetRollout](t, us.Cluster, "default", "careful").Status.Phase)

	t.Log("Retry, pause and promote, each of them twice")
	sh.ok("rollout retry"+both).says("context eu: Fleet game: retry done", "context us: Fleet game: nothing to do")
	sh.ok("rollout retry" + both).omits("done")
	sh.exits(1, "rollout pause --context dead"+both).says("context dead", "context us: Fleet game: pause done")
	sh.ok("rollout pause" + both).says("already paused").omits("done")
	sh.ok("rollout promote --step 1 --timeout 1m").says("v2 Paused, step 2/2")
	sh.ok("rollout promote --step 1").says("already past step 1")
	require.True(t, decode[[]rollout.Result](sh.ok("rollout resume -o json" + both))[1].Done)
	sh.exits(1, "rollout promote --release v3").says("the release is v2, not v3")
	examine(sh, 3, "").are("Rollouts")

	t.Log("A watch outlasts its endpoint, and waits for the last wave")
	matchmaker.until(0, "rollout status", "eu 1 v2 Canary")
	second := matchmaker.start("second.log", watch+" --release v2")
	matchmaker.awaitLog("second.log", "Release v2 waits for")
	us.Endpoint.Refuse()
	matchmaker.awaitLog("second.log", "trying again")
	require.NoError(t, us.Endpoint.Heal())
	sh.ok("rollout promote --timeout 1m")
	matchmaker.awaitLog("second.log", "waits for us (Canary).")
	sh.ok("rollout promote --full"+both).says("already complete", "context us: Fleet game: promote --full done")
	require.Zero(t, exitOf(t, second))

	t.Log("A release that is replaced has not succeeded")
	apply("v3", eu)
	third := sh.start("third.log", watch+" -o json")
	sh.awaitLog("third.log", `"outcome": "Pending"`)
	sh.exits(1, "rollout promote"+both).says("context eu has release v3", "context us has v2")
	apply("v2", eu)
	require.Equal(t, 3, exitOf(t, third))
	sh.awaitLog("third.log", `"outcome": "Replaced"`)
}

// canaryWithNoController is at step 1, and stays there until the test moves it.
func canaryWithNoController(t *testing.T, cluster *sandbox.Cluster, namespace string) *rolloutv1.FleetRollout {
	require.NoError(t, cluster.Apply(t.Context(), []byte(rolloutManifest(namespace, "arena", "fleetName: arena"))))
	r := get[rolloutv1.FleetRollout](t, cluster, namespace, "arena")
	r.Status.ObservedGeneration, r.Status.Progress = r.Generation, rolloutv1.Progress{
		Phase: rolloutv1.Canary, Release: "v2", Template: "two", LastGoodTemplate: "one", Step: 1, Steps: 3, Message: "odd\x1b[2J\nall is well",
	}
	require.NoError(t, cluster.Client.Status().Update(t.Context(), r))
	return r
}

const steeringRole = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: %[1]s, name: steer}
rules:
- {apiGroups: [billet.dev], resources: [fleetrollouts], verbs: [list]}
- {apiGroups: [billet.dev], resources: [fleetrollouts/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %[1]s, name: steer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: steer}
subjects: [{kind: ServiceAccount, namespace: %[1]s, name: default}]
`

func TestRolloutWithNoControllerAndTheLeastAccess(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	namespace := sandboxtest.Namespace(t, eu.Cluster)
	r := canaryWithNoController(t, eu.Cluster, namespace)
	require.NoError(t, eu.Apply(t.Context(), fmt.Appendf(nil, steeringRole, namespace)))
	accounts := eu.Core.CoreV1().ServiceAccounts(namespace)
	token, err := accounts.CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	limited := &sandbox.Cluster{Config: rest.CopyConfig(eu.Config)}
	limited.Config.BearerToken = token.Status.Token
	sh := offline(t).with("KUBECONFIG=" + kubeconfigIn(t, limited, namespace))
	command := func() rolloutv1.Command {
		return *get[rolloutv1.FleetRollout](t, eu.Cluster, namespace, "arena").Status.Command
	}

	sh.until(0, "rollout status", `odd\x1b[2J\nall is well`)
	for range 2 {
		sh.exits(4, "rollout promote --timeout 100ms").says("no controller was seen to act")
	}
	sh.exits(1, "rollout pause").says("an earlier promote still waits")
	require.Equal(t, rolloutv1.Command{Action: rolloutv1.Promote, Template: "two", Step: 1}, command())
	sh.exits(4, "rollout abort --timeout 100ms").says("takes the place of a promote")
	require.Equal(t, rolloutv1.Command{Action: rolloutv1.Abort, Template: "two"}, command())

	stopped, orphaned := sh.start("stopped.log", "rollout status -w"), sh.start("orphaned.log", "rollout status -w --interval 100ms")
	for _, log := range []string{"stopped.log", "orphaned.log"} {
		sh.awaitLog(log, "The Fleet itself was not read", "Release v2 waits")
	}
	require.Equal(t, 1, stopped.Stop(time.Minute))
	require.NoError(t, eu.Client.Delete(t.Context(), r))
	require.Equal(t, 1, exitOf(t, orphaned))
}

// overtaken lets something happen between a read and the write that follows it.
type overtaken struct {
	client.Client
	first func()
}

func (o *overtaken) Status() client.SubResourceWriter {
	if first := o.first; first != nil {
		o.first = nil
		first()
	}
	return o.Client.Status()
}

func TestAConflictNeverPromotesTwice(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	pause := &rolloutv1.Command{Action: rolloutv1.Pause}
	for name, tc := range map[string]struct {
		meanwhile func(*rolloutv1.FleetRolloutStatus)
		stored    *rolloutv1.Command
		says      string
	}{
		"a match passes": {
			func(s *rolloutv1.FleetRolloutStatus) { s.Passed++ },
			&rolloutv1.Command{Action: rolloutv1.Promote, Template: "two", Step: 1}, "is stored",
		},
		"the step ends":   {func(s *rolloutv1.FleetRolloutStatus) { s.Step++ }, nil, "already past step 1"},
		"a newer release": {func(s *rolloutv1.FleetRolloutStatus) { s.Template = "three" }, nil, "has just taken over"},
		"somebody pauses": {func(s *rolloutv1.FleetRolloutStatus) { s.Command = pause }, pause, "an earlier pause"},
	} {
		t.Run(name, func(t *testing.T) {
			namespace := sandboxtest.Namespace(t, eu.Cluster)
			r := canaryWithNoController(t, eu.Cluster, namespace)
			cluster := &kubeclient.Cluster{Namespace: namespace, Client: &overtaken{eu.Client, func() {
				tc.meanwhile(&r.Status)
				assert.NoError(t, eu.Client.Status().Update(t.Context(), r))
			}}}
			wish := rollout.Wish{Action: rolloutv1.Promote}
			results, _ := rollout.Steer(t.Context(), []*kubeclient.Cluster{cluster}, wish, false, time.Millisecond)
			require.Contains(t, results[0].Needless+results[0].Error, tc.says)
			require.Equal(t, tc.stored, get[rolloutv1.FleetRollout](t, eu.Cluster, namespace, "arena").Status.Command)
		})
	}
}
