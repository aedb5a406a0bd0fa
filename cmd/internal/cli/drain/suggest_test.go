package drain

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

func newPolicy(namespace, name, cluster, region string, weight int64) *resource {
	p := &resource{Spec: multiclusterv1.PolicySpec{Weight: weight}}
	p.Namespace, p.Name, p.Labels = namespace, name, map[string]string{multiclusterv1.RegionLabel: region}
	p.Spec.ConnectionInfo = multiclusterv1.ConnectionInfo{ClusterName: cluster, Namespace: namespace}
	return p
}

// run carries out a command on a copy of the policies.
func run(c Command, all []*resource) (after []*resource, edits []Edit, err error) {
	c.Force, after = true, slices.Clone(all)
	outside := func(p *resource) bool { return c.Namespace != "" && p.Namespace != c.Namespace }
	edits, err = c.Decide(slices.DeleteFunc(slices.Clone(all), outside))
	for _, e := range edits {
		after[slices.Index(all, e.resource)] = e.edited()
	}
	return after, edits, err
}

func states(all []*resource) (lines []string) {
	for _, p := range all {
		lines = append(lines, fmt.Sprint(p.Namespace, "/", p.Name, " ", p.Spec.Weight, p.Annotations))
	}
	return lines
}

func TestWhatADrainLeavesAndHowToCoverIt(t *testing.T) {
	us := newPolicy("a", "us", "us", "us", 1)
	for want, other := range map[string][]*resource{
		"":                              {newPolicy("a", "eu", "eu", "eu", 1), newPolicy("b", "us", "us", "us", 0)},
		"billet drain us -A":            {newPolicy("b", "us", "us", "us", 1)},
		"billet drain us --region -n a": {newPolicy("a", "us-2", "us-2", "us", 1)},
		"billet drain us --region -A":   {newPolicy("a", "us-2", "us-2", "us", 1), newPolicy("b", "us", "us", "us", 1)},
		"billet drain us-2 -n a --policy two;billet drain us -n b --policy us": {
			newPolicy("a", "two", "us-2", "us", 1), newPolicy("b", "us", "us", "america", 1),
		},
	} {
		command := Command{Target: Target{Name: "us"}, Namespace: "a"}
		after, edits, err := run(command, append(other, us))
		require.NoError(t, err)
		require.Len(t, edits, 1, "a cluster's name means that cluster alone")
		_, cover := command.Leaves(after, edits)
		got := ""
		for i, c := range cover {
			got += map[bool]string{true: ";"}[i > 0] + c.Line("")
		}
		require.Equal(t, want, got)
	}
}

func TestSuggestedCommandsDoExactlyWhatTheySay(t *testing.T) {
	names := rapid.SampledFrom([]string{"us", "us-2", "eu"})
	rapid.Check(t, func(t *rapid.T) {
		var before []*resource
		for _, namespace := range []string{"a", "b"} {
			for _, name := range []string{"us", "p", "q"} {
				p := newPolicy(namespace, name, names.Draw(t, "cluster"), names.Draw(t, "region"), rapid.Int64Range(0, 3).Draw(t, "weight"))
				if rapid.Bool().Draw(t, "drained") {
					p = Command{AllowJoins: rapid.Bool().Draw(t, "joins")}.decideOne(p).edited()
				}
				before = append(before, p)
			}
		}
		command := Command{
			Target:    Target{Name: names.Draw(t, "name"), Region: rapid.Bool().Draw(t, "as a region")},
			Namespace: rapid.SampledFrom([]string{"a", ""}).Draw(t, "namespace"), Undrain: rapid.Bool().Draw(t, "undrain"),
		}
		command.AllowJoins = !command.Undrain && rapid.Bool().Draw(t, "allow joins")
		after, edits, err := run(command, before)
		if err != nil {
			t.Skip(err)
		}
		runAll := func(commands []Command) []*resource {
			all := after
			for _, c := range commands {
				all, _, err = run(c, all)
				require.NoError(t, err, c.Line(""))
			}
			return all
		}
		if !command.Undrain {
			require.Equal(t, states(before), states(runAll(command.Undo(edits, true))))
		}

		left, cover := command.Leaves(after, edits)
		for i, p := range runAll(cover) {
			if slices.ContainsFunc(left, func(l Left) bool { return l.Namespace == p.Namespace && l.Policy == p.Name }) {
				require.Equal(t, command.Undrain, p.Spec.Weight > 0)
			} else {
				require.Equal(t, states(after)[i], states([]*resource{p})[0])
			}
		}
	})
}
