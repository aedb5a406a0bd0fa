package cli

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/gameservers"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

func newAllocated() *cobra.Command {
	var (
		f          kubeFlags
		format     display.Format
		longerThan time.Duration
	)
	cmd := &cobra.Command{
		Use:   "allocated",
		Short: "List servers that have been Allocated for unusually long, and who claimed them",
		Long: "List servers that have been Allocated for unusually long, and who claimed them.\n\n" +
			"The time counts from the last allocation or join. A sealed claim was replayed, looked up, confirmed or joined.\n" +
			"An unsealed one may have players all the same: most matches need only the first answer.",
		Example: "  billet allocated -A\n  billet allocated --longer-than 45m -o json",
		Args:    cobra.NoArgs,
		RunE: f.withCluster(func(cmd *cobra.Command, cluster *kubeclient.Cluster) error {
			if longerThan < 0 {
				return usagef("--longer-than is negative; 0 lists every Allocated server")
			}
			all, err := cluster.Servers(cmd.Context(), f.scope(cluster))
			if err != nil {
				return err
			}
			found := gameservers.AllocatedBefore(all, time.Now().Add(-longerThan))
			return format.Print(cmd.OutOrStdout(), found, func(page *display.Page) {
				if len(found) == 0 {
					page.Linef("Of %s, none has been Allocated for over %s.", display.Count(len(all), "server"), duration.HumanDuration(longerThan))
				} else {
					describeAllocated(page, found)
				}
			})
		}),
	}
	f.register(cmd)
	f.registerAll(cmd)
	registerOutput(cmd, &format)
	cmd.Flags().DurationVar(&longerThan, "longer-than", gameservers.UnusuallyLong, "list servers last allocated longer ago than this")
	return cmd
}

func describeAllocated(page *display.Page, found []gameservers.Allocated) {
	yes := map[bool]string{true: "yes", false: "no"}
	rows := [][]string{{"NAMESPACE", "NAME", "FLEET", "ALLOCATED FOR", "CLAIMED BY", "SEALED", "KEYED", "SHARED"}}
	for _, server := range found {
		row := []string{server.Namespace, server.Name, server.Fleet, duration.HumanDuration(time.Since(server.Since))}
		if claim := server.Claim; claim != nil {
			rows = append(rows, append(row, claim.By, yes[claim.Sealed], yes[claim.Keyed], yes[claim.Shared]))
		} else {
			rows = append(rows, append(row, "(no record)", "", "", ""))
		}
	}
	page.Table(rows)
}
