package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/gameservers"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

func newReleaseFinalizers() *cobra.Command {
	var f kubeFlags
	var options gameservers.ReleaseOptions
	cmd := &cobra.Command{
		Use:   "release-finalizers",
		Short: "After an uninstall, let servers and their namespaces be deleted",
		Long: "After an uninstall, let servers and their namespaces be deleted.\n\n" +
			"It removes the controller's finalizer from GameServers, and deletes nothing. It refuses while a controller runs,\n" +
			"and passes over a deleted server whose match may still be running.",
		Example: "  billet release-finalizers -A --dry-run\n  billet release-finalizers -n games",
		Args:    cobra.NoArgs,
		RunE: f.withCluster(func(cmd *cobra.Command, cluster *kubeclient.Cluster) error {
			if err := gameservers.RequireNoController(cmd.Context(), cluster); err != nil {
				return err
			}
			all, err := cluster.Servers(cmd.Context(), f.scope(cluster))
			if err != nil {
				return err
			}
			verb, released, kept := map[bool]string{false: "released", true: "would be released"}[options.DryRun], 0, 0
			for _, server := range all {
				if !gameservers.Held(&server) {
					continue
				}
				key := client.ObjectKeyFromObject(&server)
				if ok, err := gameservers.Release(cmd.Context(), cluster, key, options); err != nil {
					return err
				} else if ok {
					released++
					say(cmd, "%s %s", key, verb)
				} else {
					kept++
					say(cmd, "%s kept: it has been deleted, but its match may still be running", key)
				}
			}
			say(cmd, "%s %s.", display.Count(released, "server"), verb)
			if kept > 0 {
				return fmt.Errorf("%s kept; run this again when the matches are over, or pass --end-matches", display.Count(kept, "server"))
			}
			return nil
		}),
	}
	f.register(cmd)
	f.registerAll(cmd)
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show what would change")
	cmd.Flags().BoolVar(&options.EndMatches, "end-matches", false,
		"also release deleted servers that are Allocated or Reserved, whose Pods Kubernetes then deletes")
	return cmd
}
