package advice

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

func TestLabels(t *testing.T) {
	mode := func(values ...string) []*peerv1.LabelValues {
		return []*peerv1.LabelValues{{Key: "mode", Values: values}}
	}
	stocked := func(c *Cluster) {
		c.Fleets.Fleets[0].Template.Labels = mode("duel")
		c.Capacity.Offers = []*peerv1.Offer{
			{Fleet: "other", Labels: mode("race")},
			{Fleet: "arena", State: allocation.GameServerSelector_ALLOCATED, Labels: mode("private")},
		}
	}
	const ctf, none = `"matchLabels": {"mode": "ctf"}`, "no Fleet or server has the label "
	for name, tc := range map[string]struct {
		selector string
		edit     func(*Cluster)
		want     string
	}{
		"a template's":    {selector: `"matchLabels": {"mode": "duel"}`},
		"a server's":      {selector: `"matchLabels": {"mode": "race"}`},
		"no such value":   {selector: ctf, want: none + `"mode" with the value "ctf"; its values are "duel", "race"`},
		"a misspelt key":  {selector: `"matchLabels": {"mdoe": "duel"}`, want: none + `"mdoe"; did you mean "mode"?`},
		"a join":          {selector: ctf + `, "gameServerState": "ALLOCATED"`},
		"an exclusion":    {selector: `"matchExpressions": [{"key": "map", "operator": "NotIn", "values": ["ice"]}]`},
		"one of several":  {selector: `"matchExpressions": [{"key": "mode", "operator": "In", "values": ["ctf", "duel"]}]`},
		"a stale cluster": {selector: ctf, edit: func(c *Cluster) { c.Stale = true }},
		"unlisted offers": {selector: ctf, edit: func(c *Cluster) { c.Capacity.Truncated = true }},
		"unlisted values": {selector: ctf, edit: func(c *Cluster) { c.Capacity.Offers[0].Labels[0].More = true }},
		"unlisted keys":   {selector: `"matchLabels": {"map": "ice"}`, edit: func(c *Cluster) { c.Capacity.Offers[0].MoreLabels = true }},
		"another Fleet's": {
			selector: `"matchLabels": {"agones.dev/fleet": "arena", "mode": "race"}`,
			want:     `neither Fleet "arena" nor any of its servers has the label "mode" with the value "race"; its values are "duel"`,
		},
	} {
		cluster := clusterWith("arena", stocked)
		if tc.edit != nil {
			tc.edit(&cluster)
		}
		selectors := parse(t, `"allocation": {"gameServerSelectors": [{`+tc.selector+`}]}`).GetAllocation().GetGameServerSelectors()
		got := strings.Join(Labels(selectors, slices.Values([]Cluster{cluster})), "\n")
		assert.Equal(t, tc.want, strings.TrimPrefix(got, "gameServerSelectors[0]: "), name)
	}
}
