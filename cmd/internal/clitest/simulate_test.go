package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/cmd/internal/cli/simulate"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func autoscalerWith(policy string) string {
	return "apiVersion: autoscaling.agones.dev/v1\nkind: FleetAutoscaler\nmetadata: {name: arena}\n" +
		"spec: {fleetName: arena, policy: {" + policy + "}}\n"
}

func TestSimulateNeedsNoCluster(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.write("one.yaml", autoscalerWith("type: Buffer, buffer: {bufferSize: 1, maxReplicas: 10}"))
	sh.write("full.yaml", autoscalerWith("type: Buffer, buffer: {bufferSize: 2, maxReplicas: 2}"))
	sh.write("matches.csv", "start,seconds,region\n2026-03-14T19:00:01Z,1800,europe\n2026-03-14T19:00:01Z,1800,europe\n"+
		"2026-03-14T19:30:00Z,1800,asia\n2026-03-14T20:00:01Z,1800,europe\n")
	const europe = " --matches matches.csv --region europe"

	require.JSONEq(t, `{"matches": 3, "missed": 1, "spareHours": 1, "busyHours": 1}`,
		sh.ok("simulate -f one.yaml --start-time 60s -o json"+europe).stdout)
	both := sh.ok("simulate -f one.yaml full.yaml -o json --plot both.svg" + europe).says("arena (full.yaml) was at its maximum for 1 hour")
	require.JSONEq(t, `[{"name": "arena (one.yaml)", "matches": 3, "missed": 1, "spareHours": 1, "busyHours": 1},
		{"name": "arena (full.yaml)", "matches": 3, "missed": 0, "spareHours": 1, "busyHours": 1.5}]`, both.stdout)
	require.Contains(t, sh.read("both.svg"), "arena (full.yaml): Buffer 2")
	sh.ok("simulate -f one.yaml"+europe).says("3 matches from matches.csv, europe", "arena Buffer 1 1 33.3% 1.0 1.0 50%")
	sh.ok("simulate -f one.yaml --scale 20" + europe).says("60 matches from matches.csv, europe, times 20")

	sh.exits(1, "simulate -f one.yaml --matches matches.csv").says("europe (3 matches), asia (1 match)")
	sh.exits(1, "simulate -f one.yaml --plot missing/plot.svg"+europe).says("--plot:")
	for _, flags := range []string{
		"--region europe", "--start-time 0s", "--start-time 60", "--scale 0", "--plot matches.csv", "--matches=",
		"-f - --matches -", "matches.csv",
	} {
		sh.exits(2, "simulate -f one.yaml "+flags)
	}
}

func TestSimulateRunsTheExamplesOnTheBuiltInWeek(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	for _, name := range []string{"fleet", "fleetautoscaler", "fleetautoscaler-demand"} {
		text, err := os.ReadFile("../../../examples/" + name + ".yaml")
		require.NoError(t, err)
		sh.stdin += string(text) + "\n---\n"
	}
	results := decode[[]simulate.Result](sh.ok("simulate -f - -o json"))
	require.Len(t, results, 2)
	require.Greater(t, results[1].Matches, 20_000)
	require.Less(t, 10*results[1].Missed, results[0].Missed)
}

func TestSimulateEndsOnCtrlCWhileItWaitsForInput(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), binary(t), "simulate", "-f", "-")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	// This is more than a pipe holds, so it returns only once the verb is reading.
	_, err = stdin.Write([]byte(strings.Repeat("\n", 2<<20)))
	require.NoError(t, err)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.EqualError(t, cmd.Wait(), "exit status 1")
	require.Equal(t, "billet: interrupted\n", stderr.String())
}

func TestSimulateAcceptsThePoliciesThatAnAPIServerDoes(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	const good = "type: Buffer, buffer: {bufferSize: 2, maxReplicas: 5}"
	policies := []string{
		"type: Magic", "type: Buffer", "type: Demand", "type: Schedule", "type: Chain", "type: Wasm", "type: Demand, demand: {}",
		"type: Chain, chain: [{type: Chain}]", "type: Schedule, schedule: {policy: {type: Schedule}}",
		"type: Chain, chain: [{" + good + "}, {" + good + "}]", "type: Chain, chain: [{id: a, " + good + "}, {id: a, " + good + "}]",
		"type: Chain, chain: [{id: " + strings.Repeat("a", 129) + ", " + good + "}]",
		"type: Chain, chain: [{type: Schedule, schedule: {policy: {type: Buffer, buffer: {bufferSize: 6, maxReplicas: 5}}}}]",
	}
	for _, size := range []string{"0", "2", "6", `"2"`, "20%", "100%"} {
		for _, bounds := range []string{"", "maxReplicas: 0", "maxReplicas: 5"} {
			policies = append(policies, fmt.Sprintf("type: Buffer, buffer: {bufferSize: %s, %s}", size, bounds))
		}
		for _, least := range []int{-1, 1, 5, 6} {
			policies = append(policies, fmt.Sprintf("type: Buffer, buffer: {bufferSize: %s, minReplicas: %d, maxReplicas: 5}", size, least))
		}
	}
	for _, field := range []string{
		"minReplicas: 5", "minReplicas: 6", "missRate: 1%", "missRate: 0%", "missRate: 0.1", "idleAfter: 1h", "idleAfter: 1d", "standby: 101%",
	} {
		policies = append(policies, "type: Demand, demand: {maxReplicas: 5, "+field+"}")
	}
	for _, when := range []string{
		`between: {start: "2031-01-01T00:00:00Z", end: "2030-01-01T00:00:00Z"}`, `between: {end: "2020-01-01T00:00:00Z"}`,
		`between: {start: tomorrow}`, `activePeriod: {timezone: Mars/Olympus}`, `activePeriod: {startCron: "0 24 * * *"}`,
		`activePeriod: {startCron: "@daily", duration: 1h}`, `activePeriod: {startCron: "@daily", duration: 1d}`,
		`activePeriod: {startCron: "@daily", duration: -1h}`, `activePeriod: {startCron: "@every 1h", duration: 1m}`,
	} {
		policies = append(policies, "type: Schedule, schedule: {policy: {"+good+"}, "+when+"}")
	}
	namespace, accepted := sandboxtest.Namespace(t, eu.Cluster), 0
	for i, policy := range policies {
		text := strings.Replace(autoscalerWith(policy), "{name: arena}", fmt.Sprintf("{name: a%d, namespace: %s}", i, namespace), 1)
		_, ours := simulate.ReadAutoscalers([]string{"-"}, strings.NewReader(text))
		theirs := eu.Apply(t.Context(), []byte(text))
		require.Equal(t, theirs == nil, ours == nil, "%s\nAPI server: %v\nsimulate: %v", policy, theirs, ours)
		if ours == nil {
			accepted++
		}
	}
	require.Greater(t, accepted, 5)
}
