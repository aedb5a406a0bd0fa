package cli

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
)

// trustVerb holds what the verbs of billet trust share.
type trustVerb struct {
	path    string
	kube    kubeFlags
	install bool
}

func newTrust() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Create the federation's CA, its identities and its policies",
		Example: `  # From nothing to two federated regions, with kubeconfig contexts eu and us
  billet trust init
  billet trust region eu=eu.example.com us=us.example.com --install
  helm install billet charts/billet --kube-context eu -n billet-system --set clusterName=eu
  helm install billet charts/billet --kube-context us -n billet-system --set clusterName=us
  billet trust policies --apply`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var v trustVerb
	cmd.PersistentFlags().StringVar(&v.path, "dir", cmp.Or(os.Getenv("BILLET_TRUST_DIR"), "billet-trust"),
		"directory of the CA and identities ($BILLET_TRUST_DIR)")
	cobra.CheckErr(cmd.MarkPersistentFlagDirname("dir"))
	cmd.AddCommand(v.newInit(), v.newRegion(), v.newMatchmaker(), v.newInstall(), v.newPolicies(), v.newList(), v.newRenew(), v.newRotate())
	return cmd
}

// withDir runs a verb on the trust directory.
func (v *trustVerb) withDir(run func(*cobra.Command, trustdir.Dir, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		dir, err := trustdir.Open(v.path)
		if err != nil {
			return err
		}
		return run(cmd, dir, args)
	}
}

func (v *trustVerb) completeNames(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if dir, err := trustdir.Open(v.path); err == nil {
		identities, _ := dir.Identities() // completion has nowhere to report
		for _, identity := range identities {
			names = append(names, display.Text(identity.Name))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (v *trustVerb) newInit() *cobra.Command {
	return &cobra.Command{
		Use:     "init",
		Short:   "Create the federation's CA",
		Example: "  billet trust init --dir ~/secrets/billet",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := trustdir.Init(v.path); err != nil {
				return err
			}
			say(cmd, "Created a CA in %s. Keep that directory private, and back it up.", v.path)
			return nil
		},
	}
}

func (v *trustVerb) newList() *cobra.Command {
	var format display.Format
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the identities, and when each expires",
		Example: "  billet trust list -o json",
		Args:    cobra.NoArgs,
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, _ []string) error {
			identities, err := dir.Identities()
			if err != nil {
				return err
			}
			return format.Print(cmd.OutOrStdout(), identities, func(page *display.Page) {
				rows := [][]string{{"NAME", "ROLE", "EXPIRES", "ENDPOINTS", "PATH"}}
				for _, i := range identities {
					rows = append(rows, []string{i.Name, string(i.Role), i.Expires.Format(time.DateOnly), strings.Join(i.Endpoints, ","), i.Path})
				}
				page.Table(rows)
				if last := dir.LastStep(); last != trustdir.Finish {
					page.Gap()
					page.Linef("The CA is being replaced. Next: billet trust rotate %s", last.Next())
				}
			})
		}),
	}
	registerOutput(cmd, &format)
	return cmd
}
