package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

func newExplain() *cobra.Command {
	var f requestFlags
	cmd := &cobra.Command{
		Use:     "explain",
		Short:   "Show where allocate would look, and why, without claiming anything",
		Example: "  billet explain --fleet udp-game --player eu=20,us=110 --max-latency 80ms",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := f.build(cmd)
			if err != nil {
				return err
			}
			var reply *billetv1.ExplainResponse
			_, err = f.ask(cmd.Context(), func(ctx context.Context, api billetv1.AllocatorClient) (err error) {
				reply, err = api.Explain(ctx, r)
				return err
			})
			if err != nil {
				return err
			}
			return f.format.Print(cmd.OutOrStdout(), reply, func(page *display.Page) {
				rows := [][]string{{"PLACE", "CLUSTER", "POLICY", "WHY"}}
				for _, p := range reply.GetPlacements() {
					place := ""
					if p.GetPlace() > 0 {
						place = fmt.Sprint(p.GetPlace())
					}
					rows = append(rows, []string{place, p.GetCluster(), p.GetPolicy(), p.GetReason()})
				}
				page.Table(rows)
				if reply.GetKeyCluster() != "" {
					page.Gap()
					page.Linef("%s holds this key, and would be asked before any other.", reply.GetKeyCluster())
				}
				for _, warning := range reply.GetWarnings() {
					page.Gap()
					page.Linef("Warning: %s", warning)
				}
			})
		},
	}
	f.register(cmd)
	cmd.Flag("key").Usage = "draw the order as this key would (default: one draw of many)"
	return cmd
}
