package observability_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

const (
	alertsFile    = "../../charts/billet/files/alerts.yaml"
	dashboardFile = "../../charts/billet/files/dashboard.json"
)

var (
	selector = regexp.MustCompile(`\b((?:agones|billet)_\w+)(\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)["%]`)
	grouping = regexp.MustCompile(`by \(([^)]*)\)|\{\{(\w+)\}\}`)
	word     = regexp.MustCompile(`\w+`)
	// part is a histogram's series.
	part = regexp.MustCompile(`_(bucket|count|sum)$`)
)

type query struct{ Expr, LegendFormat string }

func read[T any](t *testing.T, path string) (content T) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &content))
	return content
}

func dashboardQueries(t *testing.T) (queries []query) {
	for _, panel := range read[struct{ Panels []struct{ Targets []query } }](t, dashboardFile).Panels {
		queries = append(queries, panel.Targets...)
	}
	require.NotEmpty(t, queries)
	return queries
}

func (w *world) queriesNameLiveMetrics(t *testing.T) {
	var queries []query
	for _, group := range read[struct{ Groups []struct{ Rules []query } }](t, alertsFile).Groups {
		queries = append(queries, group.Rules...)
	}
	require.NotEmpty(t, queries)
	queries = append(queries, dashboardQueries(t)...)
	// Variables and annotations name metrics too.
	for _, path := range []string{alertsFile, dashboardFile} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, found := range selector.FindAllString(string(text), -1) {
			queries = append(queries, query{Expr: found})
		}
	}
	awaitScrape(t, func(s scrape) (err error) {
		for _, q := range queries {
			err = errors.Join(err, s.answers(q))
		}
		for _, mistake := range []string{`billet_policy_redy`, `billet_policy_ready_count`, `billet_policy_ready{region="eu"}`,
			`sum by (fleet) (billet_replicas)`} {
			require.Error(t, s.answers(query{Expr: mistake}), "the check misses %s", mistake)
		}
		return err
	}, w.entry.Allocators[0], w.entry.Controller)
}

// answers checks that each metric in a query is served, with the labels that it is matched, grouped or captioned by.
func (s scrape) answers(q query) error {
	var served []string
	for _, found := range selector.FindAllStringSubmatch(q.Expr, -1) {
		family := s[found[1]]
		if whole := s[part.ReplaceAllString(found[1], "")]; family == nil && whole != nil && whole.GetType() == histogram {
			family, served = whole, append(served, "le")
		}
		if family == nil {
			return fmt.Errorf("%s is not served", found[1])
		}
		labels := labelsOf(family.GetMetric()[0])
		for _, matched := range matcher.FindAllStringSubmatch(found[2], -1) {
			if !slices.Contains(labels, matched[1]) {
				return fmt.Errorf("%s has no label %s", found[1], matched[1])
			}
		}
		served = append(served, labels...)
	}
	if !selector.MatchString(q.Expr) {
		return fmt.Errorf("%q names no metric of ours", q.Expr)
	}
	for _, group := range grouping.FindAllStringSubmatch(q.Expr+q.LegendFormat, -1) {
		for _, label := range word.FindAllString(group[1]+group[2], -1) {
			if !slices.Contains(served, label) {
				return fmt.Errorf("nothing in %s has the label %s", q.Expr, label)
			}
		}
	}
	return nil
}
