package demand

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/policy"
)

// choicesOf reads words such as us/metal:0. A number is the headroom of a Fleet at its maximum. A cluster alone describes
// no Fleet, and a + joins a Fleet to the selector of the one before.
func choicesOf(text string) (choices []Choice) {
	routes := map[string]*peers.Route{}
	for i, word := range strings.Fields(text) {
		word, sameSelector := strings.CutPrefix(word, "+")
		word, headroom, atMaximum := strings.Cut(word, ":")
		cluster, fleet, described := strings.Cut(word, "/")
		if routes[cluster] == nil {
			routes[cluster] = &peers.Route{Policy: &policy.Policy{Cluster: cluster}}
		}
		choice := Choice{route: routes[cluster], selector: i}
		if sameSelector {
			choice.selector = choices[i-1].selector
		}
		if room, _ := strconv.Atoi(headroom); described {
			choice.fleet = &peerv1.Fleet{Template: &peerv1.Offer{Fleet: fleet}, AtMaximum: atMaximum, Headroom: uint32(room), Standby: true}
		}
		choices = append(choices, choice)
	}
	return choices
}

func TestAssign(t *testing.T) {
	names := map[outcome]string{served: "served", spilled: "spilled", missed: "missed", secondChoice: "second"}
	for name, tc := range map[string]struct{ choices, server, want string }{
		"served where it was wanted":       {"us/a eu/a", "us/a", "us/a served, eu/a second"},
		"a spill is the first choice's":    {"us/a eu/a", "eu/a", "us/a spilled, eu/a second"},
		"so is a refusal":                  {"us/a eu/a", "", "us/a missed, eu/a second"},
		"a maximum passes it on":           {"us/a:0 eu/a asia/a", "eu/a", "us/a spilled, eu/a served, asia/a second"},
		"unless that Fleet served it":      {"us/a:0 eu/a asia/a", "us/a", "us/a served, eu/a second"},
		"it stops where a Fleet can grow":  {"us/metal:0 us/spot us/cloud", "", "us/metal missed, us/spot missed, us/cloud second"},
		"a Fleet and a cluster stand by":   {"us/metal us/spot us/cloud eu/a", "us/metal", "us/metal served, us/spot second, eu/a second"},
		"one selector's Fleets are equal":  {"us/blue +us/green", "us/green", "us/green served"},
		"an older cluster passes it on":    {"old us/a", "us/a", "us/a served"},
		"unless it served it":              {"old us/a", "old/a", "us/a second"},
		"a server of no Fleet serves it":   {"us/a", "us/", "us/a served"},
		"with every Fleet at its maximum":  {"us/a:0 eu/a:0", "", "us/a missed, eu/a missed"},
		"a selector that matches no Fleet": {"us eu", "", ""},
	} {
		var got []string
		cluster, fleet, _ := strings.Cut(tc.server, "/")
		assign(choicesOf(tc.choices), Server{cluster, fleet}, func(c Choice, as outcome) {
			if c.fleet != nil {
				got = append(got, fmt.Sprintf("%s/%s %s", c.route.Cluster, c.name(), names[as]))
			}
		})
		assert.Equal(t, tc.want, strings.Join(got, ", "), name)
	}
}

func TestEachWaitingRequestIsAllottedOneFleet(t *testing.T) {
	for choices, want := range map[string]map[string]int{
		"us/a eu/a":                    {"us/a": 10},
		"us/metal:3 us/spot:4 us/more": {"us/metal": 3, "us/spot": 4, "us/more": 3},
		"old us/a:0 eu/a":              {"eu/a": 10},
		"us/a:1 eu/a:2":                {"us/a": 8, "eu/a": 2},
		"old":                          {},
	} {
		got, taken := map[string]int{}, allotment{}
		for range 10 {
			if choice, found := taken.allot(choicesOf(choices)); found {
				got[choice.route.Cluster+"/"+choice.name()]++
			}
		}
		assert.Equal(t, want, got, choices)
	}
}
