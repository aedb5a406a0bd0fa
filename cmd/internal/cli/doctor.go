package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

func newDoctor() *cobra.Command {
	var (
		f       kubeFlags
		format  display.Format
		options doctor.Options
		tlsDir  string
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check one cluster's installation, and give the cure for each finding",
		Long: "Check one cluster's installation, and give the cure for each finding.\n\n" +
			"It changes nothing. To check peers it reads the allocator's identity, and makes a TLS handshake from this machine\n" +
			"with each endpoint that a policy names. It exits with 3 if it finds a problem.",
		Example: "  billet doctor\n  billet doctor --context us -n games -o json",
		Args:    cobra.NoArgs,
		RunE: f.withCluster(func(cmd *cobra.Command, cluster *kubeclient.Cluster) (err error) {
			if options.StuckAfter < 0 || options.PeerTimeout <= 0 {
				return usagef("--stuck-after cannot be negative, and --peer-timeout must be positive")
			}
			if options.System = tidyName(f.system); f.Namespace != "" {
				options.Namespace = cluster.Namespace
				if err := cluster.CheckNamespace(cmd.Context(), cluster.Namespace); err != nil {
					return err
				}
			}
			if tlsDir != "" {
				if options.Identity, err = readIdentity(cmd.Context(), tlsDir); err != nil {
					return err
				}
			}
			options.EveryContext = f.everyContext
			report, err := doctor.Examine(cmd.Context(), cluster, options)
			if err != nil {
				return err
			}
			switch err := format.Print(cmd.OutOrStdout(), report, report.Describe); {
			case err != nil:
				return err
			case report.Count(doctor.Problem) > 0:
				return errUnwell
			case report.Blind():
				return errors.New("nothing could be checked; use an account that may read more")
			}
			return nil
		}),
	}
	f.register(cmd)
	f.registerSystem(cmd)
	registerOutput(cmd, &format)
	cmd.Flag("namespace").Usage = "check only this game namespace (default: all)"
	flags := cmd.Flags()
	flags.StringVar(&tlsDir, "tls-dir", "", "this region's identity, if it is not in the allocator's Secret or you may not read that")
	flags.DurationVar(&options.StuckAfter, "stuck-after", 5*time.Minute, "how long a server may take to start or go, and a namespace to go")
	flags.DurationVar(&options.PeerTimeout, "peer-timeout", 5*time.Second, "longest wait for a peer's handshake")
	return cmd
}
