package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/request"
)

const matchesPageSize = 500

type matchesVerb struct {
	callFlags
	fleet, selector, cluster string
	contains                 []string
	watch, showLabels        bool
}

func newMatches() *cobra.Command {
	var v matchesVerb
	cmd := &cobra.Command{
		Use:   "matches",
		Short: "List the running matches of every region, or watch them start and end",
		Long: "List the running matches of every region, or watch them start and end.\n\n" +
			"It exits with 3 if a cluster gave no answer, and so the list may lack matches.",
		Example: `  billet matches --fleet arena -l mode=duel
  billet matches --contains players=ann   # where is this player?
  billet matches --cluster eu --watch -o json`,
		Args: cobra.NoArgs,
		RunE: v.run,
	}
	v.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&v.fleet, "fleet", "", "only this Fleet's matches")
	flags.StringVarP(&v.selector, "selector", "l", "", "only those with these labels, such as mode=duel,map!=ice")
	flags.StringVar(&v.cluster, "cluster", "", "ask only this cluster")
	flags.StringArrayVar(&v.contains, "contains", nil, "only those whose list has this value, as LIST=VALUE")
	flags.BoolVar(&v.showLabels, "show-labels", false, "add each match's labels to the table")
	flags.BoolVarP(&v.watch, "watch", "w", false, "print the running matches, and then each start, change and end")
	cmd.Flag("timeout").Usage = "longest wait for each page, or for a watch to begin"
	return cmd
}

func (v *matchesVerb) run(cmd *cobra.Command, _ []string) error {
	namespace, err := v.check()
	if err != nil {
		return err
	}
	if err := refuseEmpty(cmd, "fleet", "selector", "cluster"); err != nil {
		return err
	}
	var selectors []*allocation.GameServerSelector
	if v.fleet != "" || v.selector != "" || len(v.contains) > 0 {
		selector, err := request.Selector(v.fleet, v.selector, v.contains)
		if err != nil {
			return usageError{err}
		}
		selectors = append(selectors, selector)
	}
	c, err := v.newClient()
	if err != nil {
		return err
	}
	defer c.Close()
	if v.watch {
		return v.follow(cmd, c, &billetv1.WatchMatchesRequest{Namespace: namespace, Selectors: selectors, Cluster: v.cluster})
	}
	all, err := v.readPages(cmd.Context(), c, &billetv1.ListMatchesRequest{
		Namespace: namespace, Selectors: selectors, Cluster: v.cluster, PageSize: matchesPageSize,
	})
	if err != nil {
		return err
	}
	if err := v.format.Print(cmd.OutOrStdout(), all, func(page *display.Page) { v.describe(page, all) }); err != nil {
		return err
	}
	var notes display.Page
	for _, warning := range all.GetWarnings() {
		notes.Linef("Warning: %s", warning)
	}
	if len(all.GetUnreachable()) == 0 {
		return notes.Print(cmd.ErrOrStderr())
	}
	notes.Linef("No answer from %s, so matches may be missing.", strings.Join(all.GetUnreachable(), ", "))
	_ = notes.Print(cmd.ErrOrStderr()) // the exit status says it too
	return errUnwell
}

// readPages joins every page into one.
func (v *matchesVerb) readPages(
	ctx context.Context, c *client.Client, r *billetv1.ListMatchesRequest,
) (*billetv1.ListMatchesResponse, error) {
	all := &billetv1.ListMatchesResponse{}
	for more := true; more; more = r.PageToken != "" {
		bounded, cancel := context.WithTimeout(ctx, v.timeout)
		page, err := c.ListMatches(bounded, r)
		cancel()
		if err != nil {
			return nil, err
		}
		all.Matches = append(all.Matches, page.GetMatches()...)
		all.Unreachable, all.Warnings = append(all.Unreachable, page.GetUnreachable()...), append(all.Warnings, page.GetWarnings()...)
		r.PageToken = page.GetNextPageToken()
	}
	slices.Sort(all.Unreachable)
	slices.Sort(all.Warnings)
	all.Unreachable, all.Warnings = slices.Compact(all.Unreachable), slices.Compact(all.Warnings)
	return all, nil
}

func (v *matchesVerb) describe(page *display.Page, all *billetv1.ListMatchesResponse) {
	if len(all.GetMatches()) == 0 {
		page.Linef("No match was found.")
		return
	}
	rows := [][]string{{"CLUSTER", "SERVER", "FLEET", "AGE", "COUNTERS AND LISTS", "LABELS"}}
	for _, m := range all.GetMatches() {
		age := ""
		if m.GetStartedAt() != nil {
			age = duration.HumanDuration(max(time.Since(m.GetStartedAt().AsTime()), 0))
		}
		rows = append(rows, []string{m.GetCluster(), m.GetServerName(), m.GetFleet(), age, fullness(m), labels.Set(m.GetLabels()).String()})
	}
	if !v.showLabels {
		for i, row := range rows {
			rows[i] = row[:len(row)-1]
		}
	}
	page.Table(rows)
}

// fullness is like "rooms=1/3,players=2/4".
func fullness(m *billetv1.Match) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(m.GetCounters())) {
		counter := m.GetCounters()[name]
		parts = append(parts, fmt.Sprintf("%s=%d/%d", name, counter.GetCount().GetValue(), counter.GetCapacity().GetValue()))
	}
	for _, name := range slices.Sorted(maps.Keys(m.GetLists())) {
		list := m.GetLists()[name]
		parts = append(parts, fmt.Sprintf("%s=%d/%d", name, len(list.GetValues()), list.GetCapacity().GetValue()))
	}
	return strings.Join(parts, ",")
}
