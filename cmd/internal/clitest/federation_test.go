package cli_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/cmd/internal/cli/gameservers"
	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

type allocated struct {
	Cluster, Key string
	Replayed     bool
	Server       struct{ GameServerName string }
}

// TestFederation's parts run in turn, because one cuts the link that the others use, and the last makes status fail.
func TestFederation(t *testing.T) {
	t.Parallel()
	f, eu, us := regions(t)
	for _, region := range f.Regions {
		require.NoError(t, region.Seed(t.Context(), sandbox.Namespace, 10, nil))
	}
	operator := online(t)
	matchmaker := offline(t).with("BILLET_ENDPOINT="+eu.Endpoint.Addr(), "BILLET_TLS_DIR="+f.MatchmakerDir)
	matchmaker.until(0, "status", "Seen from cluster eu", "eu Ready Local 1 70 70% 10", "us Ready Connected 1 30 30% 10")
	serverIn := func(t *testing.T, got allocated) *agonesv1.GameServer {
		return get[agonesv1.GameServer](t, f.Region(got.Cluster).Cluster, sandbox.Namespace, got.Server.GameServerName)
	}

	t.Run("status as JSON", func(t *testing.T) {
		rows := decode[status.Report](matchmaker.in(t).ok("status -o json")).Rows
		require.Equal(t, []status.Fleet{{Name: sandbox.Fleet, Ready: 10}}, rows[1].Fleets)
		require.False(t, rows[1].CertificateExpiry.IsZero())
	})

	t.Run("policies that disagree", func(t *testing.T) { policiesThatDisagree(t, operator.in(t), matchmaker.in(t)) })

	t.Run("explain claims nothing", func(t *testing.T) {
		sh := matchmaker.in(t)
		sh.ok("explain --fleet game --player eu=120,us=20ms --max-latency 80ms").
			says("1 us us worst player 20 ms", "- eu eu worst player 120 ms, mean 120 ms; the cap is 80 ms")
		sh.ok("explain --fleet gmae --player e_u=20,us=90").says(`Warning: gameServerSelectors[0]:`, `mean "game"?`, `mean "eu"?`)
		sh.ok("explain --policy-selector topology.kubernetes.io/region!=us -o yaml").says("reason: its labels do not match")
		operator.in(t).ok("allocated --longer-than 0s").says("Of 10 servers, none")
	})

	t.Run("allocate, replay, look up and release by key", func(t *testing.T) {
		sh, claims := matchmaker.in(t), func() []gameservers.Allocated {
			return decode[[]gameservers.Allocated](operator.in(t).ok("allocated --context us --longer-than 0s -o json"))
		}
		const allocate = "allocate --fleet game --region-order us --key match-1 --label mode=duel -o json"
		first := decode[allocated](sh.ok(allocate))
		require.Equal(t, "us", first.Cluster)
		require.Equal(t, "duel", serverIn(t, first).Labels["mode"])
		require.Equal(t, &gameservers.Claim{By: "eu", Keyed: true}, claims()[0].Claim)

		again := decode[allocated](sh.ok(allocate))
		require.Equal(t, allocated{Cluster: "us", Key: "match-1", Replayed: true, Server: first.Server}, again)
		require.Equal(t, &gameservers.Claim{By: "eu", Keyed: true, Sealed: true}, claims()[0].Claim)
		sh.exits(1, "allocate --fleet other --key match-1").says("different request")

		fromLog := "why -f " + eu.Allocators[0].Log()
		sh.until(0, fromLog+" match-1", "Request 1 of 3", "It got "+first.Server.GameServerName+" in us after",
			"1 us the caller's choice 1; priority 1, weight 30", "its key already held that server", "with KEY_MISMATCH")
		sh.ok(fromLog, "--server", first.Server.GameServerName).says("Request 2 of 2")
		sh.exits(3, fromLog+" match-1 -n other").says(`There is one in namespace "default"`)
		sh.exits(3, "why match-1 -f "+us.Allocators[0].Log()).says("region that the request entered")

		sh.ok("lookup match-1").says("Server: "+first.Server.GameServerName, "Cluster: us", "Address: 127.0.0.1:")
		require.Equal(t, agonesv1.StateAllocated, serverIn(t, first).Status.State)
		sh.ok("release match-1").says("shut down")
		require.Equal(t, agonesv1.StateShutdown, serverIn(t, first).Status.State)
		sh.until(3, "lookup match-1", `for namespace "default"`)
	})

	t.Run("confirm", func(t *testing.T) {
		sh := matchmaker.in(t)
		got := decode[allocated](sh.ok("allocate --local --confirm-within 5m -o json"))
		require.NotContains(t, serverIn(t, got).Annotations["billet.dev/claim"], `"sealed":true`)
		sh.ok("confirm", got.Key).says(got.Server.GameServerName)
		require.Contains(t, serverIn(t, got).Annotations["billet.dev/claim"], `"sealed":true`)
	})

	t.Run("matches", func(t *testing.T) {
		sh := matchmaker.in(t)
		require.NoError(t, us.Seed(t.Context(), sandbox.Namespace, 2, func(_ int, server *agonesv1.GameServer) {
			server.Labels[agonesv1.FleetLabel] = "lobby"
			server.Spec.Lists = map[string]agonesv1.List{"players": {Capacity: 2}}
			server.Status.Lists = server.Spec.Lists
		}))
		watch := sh.start("matches.log", "matches --watch --fleet lobby")
		watched := func(phrases ...string) {
			sandboxtest.Eventually(t, "the watch", func() error { return missing(sh.read("matches.log"), phrases...) })
		}
		watched("synced")
		sh.ok("matches --fleet lobby").says("No match")

		party := func(state, players string) string {
			sh.write("party.yaml", "allocation: {multiClusterSetting: {enabled: true}, lists: {players: {addValues: ["+players+"]}},\n"+
				"  gameServerSelectors: [{gameServerState: "+state+", matchLabels: {agones.dev/fleet: lobby}}]}")
			return "allocate -f party.yaml --all-or-nothing --selectors-first -o json"
		}
		server := decode[allocated](sh.until(0, party("Ready", "ann"))).Server.GameServerName
		sh.until(0, "matches --contains players=ann", "CLUSTER SERVER FLEET", "us "+server+" lobby", "players=1/2")
		sh.ok("matches --contains players=bob").omits(server)
		sh.ok("matches --cluster eu").omits(server)
		sh.ok("matches -l agones.dev/fleet=lobby --show-labels").says("agones.dev/fleet=lobby").omits("127.0.0.1")
		require.Len(t, decode[struct{ Matches []any }](sh.ok("matches --fleet lobby -o json")).Matches, 1)

		named := " --cluster us --server " + server
		sh.exits(3, party("Allocated", "bob, cat")+named)
		require.Equal(t, server, decode[allocated](sh.ok(party("Allocated", "bob")+named)).Server.GameServerName)
		watched("started us/"+server+" players=1/2", "changed us/"+server+" players=2/2")
		sh.ok("allocate" + named).says(server)
		sh.ok("allocate --fleet lobby" + named).says(server)
		sh.until(0, "why -f "+eu.Allocators[0].Log()+" --server "+server, "because it named that server")
		sh.until(0, "matches --fleet lobyb", `did you mean "lobby"?`)
		sh.exits(1, "allocate --cluster mars").omits("--local")
		require.NoError(t, us.Client.Delete(t.Context(), get[agonesv1.GameServer](t, us.Cluster, sandbox.Namespace, server)))
		watched("ended us/" + server + " deleted")

		// No game runs, so none acknowledges.
		require.NotZero(t, sh.run("allocate --fleet lobby --acknowledge-within 1s").says("acknowledge").code)
		watched("taken back")
		require.Zero(t, watch.Stop(time.Minute))

		sh.ok("explain --cluster us").says("1 us us")
		sh.exits(2, "allocate --server "+server).says("--cluster")
		sh.exits(2, "allocate --cluster us --server", "").says("--server is empty")
		sh.exits(2, "matches --contains ann").says("NAME=VALUE")
		sh.exits(2, "matches --contains players=").says("has no value")
		sh.exits(1, "matches --cluster mars").says("mars")
		sh.exits(1, "matches --watch --timeout 300ms --endpoint", freeAddr(t)).says("watch matches")
	})

	t.Run("a request from a file", func(t *testing.T) {
		sh := matchmaker.in(t)
		sh.stdin = "\ufeffallocation:\r\n  multiClusterSetting: {enabled: true}\r\nregionOrder: [us]\r\nkey: from-file\r\n"
		sh.ok("allocate -f -").says("Cluster: us", "Key: from-file", "Attempt: us: allocated")
		sh.write("agones.json", `{"namespace": "default", "gameServerSelectors": [{"matchLabels": {"agones.dev/fleet": "none"}}]}`)
		sh.exits(3, "allocate -f agones.json")
		sh.exits(2, "allocate -f agones.json -n other").says("keep one")
	})

	t.Run("exit statuses", func(t *testing.T) {
		sh := matchmaker.in(t)
		sh.exits(3, "allocate --fleet none").says("nothing was allocated", "eu: full", "us: full", `no such Fleet "none"`)
		sh.exits(1, "status --endpoint", freeAddr(t)).says("connection refused")
		sh.ok("status --endpoint " + freeAddr(t) + ",https://" + eu.Endpoint.Addr() + "/").says("Seen from cluster eu")
		sh.exits(1, "explain --server-name other.example.com").says("not other.example.com")
	})

	t.Run("at night, with only kubectl's access", func(t *testing.T) {
		sh := operator.in(t)
		sh.until(0, "status", "Seen from context eu", "eu Ready Local 1 70 70%", "us Ready Connected 1 30 30%")
		watch := sh.start("watch.log", "status --watch --interval 100ms")
		watched := func(phrase string) {
			sandboxtest.Eventually(t, "the watch", func() error { return missing(sh.read("watch.log"), phrase) })
		}
		watched("us Ready Connected")

		f.Link("eu", "us").Refuse()
		seen := sh.until(3, "status", "eu Ready Local 1 70 100%", "us Unwell Unreachable 1 30 0%",
			"us is unwell since", "check that its allocator runs")
		watched("us Unwell Unreachable")
		matchmaker.in(t).exits(3, "status").says("us is unwell (Unreachable)")
		matchmaker.in(t).exits(3, "matches").says("eu seed-", "No answer from us")
		matchmaker.in(t).exits(4, "lookup from-file --timeout 1s").says(`repeat the call with key "from-file"`)
		sh.exits(1, "drain eu").says("no usable cluster", "--force")

		sh.ok(regexp.MustCompile(`billet (drain .*)`).FindStringSubmatch(seen.stdout)[1]).says("policy default/us: weight 30 -> 0")
		seen = sh.until(0, "status", "drained, and still Unreachable")
		offline(t).with(matchmaker.env...).with("KUBECONFIG=").run("status").says("--context YOUR-CONTEXT", "Replace YOUR-CONTEXT")
		offline(t).with(matchmaker.env...).with("KUBECONFIG="+contexts(t, eu, us)).run("status").
			says("billet undrain us -n default --context eu --context us", "an endpoint shows only one").omits("YOUR-CONTEXT")
		require.NoError(t, f.Link("eu", "us").Heal())
		matchmaker.in(t).ok("allocate --region-order us").says("Cluster: eu", "Passed over: us: drained")

		sh.ok(regexp.MustCompile(`billet (undrain .*)`).FindStringSubmatch(seen.stdout)[1]).says("weight 0 -> 30")
		matchmaker.in(t).until(0, "status", "us Ready Connected 1 30 30%")
		require.EqualValues(t, 30, get[policy](t, us.Cluster, sandbox.Namespace, "us").Spec.Weight)

		require.Zero(t, watch.Stop(time.Minute))
	})

	t.Run("one Fleet sells out", func(t *testing.T) {
		sh := matchmaker.in(t)
		require.NoError(t, us.Seed(t.Context(), sandbox.Namespace, 1, func(_ int, server *agonesv1.GameServer) {
			server.Labels[agonesv1.FleetLabel] = "arena"
		}))
		sh.until(0, "status --fleet arena", "us arena Ready Connected 1 0")
		sh.ok("allocate --fleet arena")
		sh.exits(3, "allocate --fleet arena")
		sh.until(3, "status", "REQUESTS FAIL. Sold out: arena", "billet status --fleet arena -n default")
		operator.in(t).until(3, "status --fleet arena", "FLEET arena IS SOLD OUT", "eu arena Absent Local 0 0", "us arena Full Connected 0 1")
	})
}
