package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/internal/sandbox"
)

// policiesThatDisagree is a part of TestFederation, and leaves the policies as it found them.
func policiesThatDisagree(t *testing.T, operator, matchmaker shell) {
	_, eu, us := regions(t)
	edit := func(in *sandbox.Region, name string, change func(*policy)) {
		p := get[policy](t, in.Cluster, sandbox.Namespace, name)
		patch := client.MergeFrom(p.DeepCopy())
		change(p)
		require.NoError(t, in.Client.Patch(t.Context(), p, patch))
	}
	bothSay := func(code int, phrases ...string) {
		operator.until(code, "status", phrases...)
		matchmaker.until(code, "status", phrases...)
	}
	const examined = "-n " + sandbox.Namespace

	t.Log("A policy with another region's endpoint")
	wrong := newPolicy(sandbox.Namespace, "asia", 100, us.Endpoint.Addr())
	create(t, eu.Cluster, wrong)
	bothSay(3, "asia Unwell WrongCluster 1 100 50%", `its matches go to "us"`, "Requests still go there")
	examine(operator, 3, examined).are("Policies", "problem|default/asia is WrongCluster|allocationEndpoints")
	matchmaker.until(3, "matches --cluster asia")
	require.NoError(t, eu.Client.Delete(t.Context(), wrong))

	t.Log("A drain that only the other region has")
	operator.ok("drain eu --context us " + examined)
	bothSay(3, "A DRAIN IS INCOMPLETE", `cluster "eu" has weight 70 here and 0 in us`)
	examine(operator, 3, examined).are("Policies", "problem|70 here and 0 in us|billet undrain")
	operator.until(3, "status --context us "+examined, "eu is only partly drained", "the policies of eu")

	t.Log("Any other weight is only a note")
	operator.ok("undrain eu --weight 5 --context us " + examined)
	bothSay(0, "Note: the policies of us differ", "weight 70 here and 5 in us")
	edit(us, "eu", func(p *policy) { p.Spec.Weight = 0 })
	bothSay(0, "Note: the policies of us differ", "weight 70 here and 0 in us")
	edit(us, "eu", func(p *policy) { p.Spec.Weight = 70 })
}
