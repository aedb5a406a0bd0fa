package plan

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// Describe writes the report for people.
func (r Report) Describe(page *display.Page) {
	for _, traffic := range r.Namespaces {
		page.Gap()
		page.Linef("Namespace %s:", traffic.Namespace)
		rows := [][]string{{"POLICY", "CLUSTER", "REGION", "PRIORITY", "WEIGHT", "SHARE", "NOTE"}}
		for _, p := range traffic.Policies {
			priority, weight := fmt.Sprint(p.Priority), fmt.Sprint(p.Weight)
			rows = append(rows, []string{p.Policy, p.Cluster, p.Region, priority, weight, display.Percent(p.Share), p.Note})
		}
		page.Table(rows)
		page.Gap()
		traffic.describeOutages(page)
		if r.Compared != "" {
			page.Gap()
			traffic.describeChanges(page, r.Compared)
		}
	}
	for _, rollout := range r.Rollouts {
		page.Gap()
		rollout.describe(page)
	}
	for i, warning := range r.Warnings {
		if i == 0 {
			page.Gap()
		}
		page.Linef("Warning: %s", warning)
	}
}

func (t Traffic) describeOutages(page *display.Page) {
	if t.stranded() {
		page.Linef("NO CLUSTER GETS TRAFFIC, so every multi-cluster request would fail. Give a policy some weight.")
		return
	}
	rows := [][]string{{"IF DOWN OR FULL", "TRAFFIC GOES TO"}}
	for _, outage := range t.Outages {
		var shares []string
		for _, share := range outage.Shares {
			shares = append(shares, share.Cluster+" "+display.Percent(share.Share))
		}
		rows = append(rows, []string{strings.Join(outage.Down, ", "), cmp.Or(strings.Join(shares, ", "), "nowhere: requests fail")})
	}
	page.Table(rows)
}
