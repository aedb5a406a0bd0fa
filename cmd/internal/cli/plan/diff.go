package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/drain"
	"github.com/billet-project/billet/policy"
)

// Change is how one policy differs from the cluster's.
type Change struct {
	Policy    string   `json:"policy"`
	ShareNow  float64  `json:"shareNow"`
	ShareThen float64  `json:"shareThen"`
	What      []string `json:"what"`
}

// Compare notes how the files differ from the namespace's policies today.
func (t *Traffic) Compare(files *Files, today []*resource, selector labels.Selector) {
	planned := slices.DeleteFunc(slices.Clone(files.Policies), func(p *resource) bool { return p.Namespace != t.Namespace })
	now, then := newPlanner(today, selector), newPlanner(planned, selector)
	nowRows := now.rows()
	for i, next := range then.table.Policies {
		change := Change{Policy: next.Name, ShareThen: t.Policies[i].Share, What: []string{"new"}}
		if j := slices.IndexFunc(nowRows, func(row Row) bool { return row.Policy == next.Name }); j >= 0 {
			change.ShareNow, change.What = nowRows[j].Share, differences(now.table.Policies[j], next)
			live := named(today, next.Name)
			change.What = append(change.What, relabelled(live, named(planned, next.Name))...)
			if live.Spec.Weight == 0 && next.Weight > 0 && live.Annotations[drain.WeightAnnotation] != "" {
				change.What = append(change.What, "UNDOES A DRAIN")
			}
		}
		if len(change.What) > 0 || change.ShareNow != change.ShareThen {
			t.Changes = append(t.Changes, change)
		}
	}
	for _, row := range nowRows {
		if named(planned, row.Policy) == nil {
			what := []string{"not in the files; the shares assume that it is deleted"}
			t.Changes = append(t.Changes, Change{Policy: row.Policy, ShareNow: row.Share, What: what})
		}
	}
}

func named(policies []*resource, name string) *resource {
	if i := slices.IndexFunc(policies, func(p *resource) bool { return p.Name == name }); i >= 0 {
		return policies[i]
	}
	return nil
}

func differences(now, then policy.Policy) []string {
	fields := func(p policy.Policy) [][2]string {
		ca := ""
		if len(p.ServerCA) > 0 {
			ca = fmt.Sprintf("%.4x", sha256.Sum256(p.ServerCA))
		}
		return [][2]string{
			{"priority", fmt.Sprint(p.Priority)}, {"weight", fmt.Sprint(p.Weight)}, {"cluster", p.Cluster}, {"region", p.Region},
			{"endpoints", strings.Join(p.Endpoints, ",")}, {"namespace", p.Namespace}, {"secret", p.SecretName},
			{"serverCa", ca}, {"timeout", p.Timeout.String()}, {"allow-joins", fmt.Sprint(p.JoinsOnly)},
		}
	}
	what, after := []string{}, fields(then)
	for i, before := range fields(now) {
		if before != after[i] {
			what = append(what, changed(before[0], before[1], after[i][1]))
		}
	}
	return what
}

// relabelled passes over labels that only the cluster has, since deployment tools add their own.
func relabelled(now, then *resource) (what []string) {
	for name, value := range then.Labels {
		if now.Labels[name] != value && name != multiclusterv1.RegionLabel {
			what = append(what, changed("label "+name, now.Labels[name], value))
		}
	}
	slices.Sort(what)
	return what
}

func changed(field, from, to string) string {
	return fmt.Sprintf("%s %s -> %s", field, cmp.Or(from, "none"), cmp.Or(to, "none"))
}

func (t Traffic) describeChanges(page *display.Page, context string) {
	if len(t.Changes) == 0 {
		page.Linef("No change from context %s.", context)
		return
	}
	page.Linef("Changes from context %s:", context)
	rows := [][]string{{"POLICY", "SHARE NOW", "SHARE THEN", "CHANGE"}}
	for _, c := range t.Changes {
		rows = append(rows, []string{c.Policy, display.Percent(c.ShareNow), display.Percent(c.ShareThen), strings.Join(c.What, "; ")})
	}
	page.Table(rows)
}
