package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/migrate"
	"github.com/billet-project/billet/internal/textfile"
)

func newMigrate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "migrate",
		Short:   "Prepare to move a cluster from Agones",
		Example: "  billet migrate values --context eu --cluster-name eu >eu.yaml\n  billet migrate check --context eu -f eu.yaml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newMigrateValues(), newMigrateCheck())
	return cmd
}

// migrateFlags say where Agones is, and name a file of values.
type migrateFlags struct {
	kubeFlags
	namespace, name string
	files           []string
}

func (f *migrateFlags) register(cmd *cobra.Command, fileUsage string) {
	f.registerConfig(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.context, "context", "", "kubeconfig context of the cluster that Agones runs in")
	complete(cmd, "context", f.completeContexts)
	flags.StringVar(&f.namespace, "agones-namespace", "agones-system", "the namespace that Agones is installed in")
	flags.StringVar(&f.name, "release", "agones", "the name of Agones's Helm release")
	flags.StringArrayVarP(&f.files, "filename", "f", nil, fileUsage+" (- reads standard input)")
}

func (f *migrateFlags) release() (migrate.Release, error) {
	release := migrate.Release{Namespace: tidyName(f.namespace), Name: tidyName(f.name)}
	if err := release.Check(); err != nil {
		return release, usageError{err}
	}
	return release, nil
}

// readValues reads the one file. Helm would merge several, so a second is refused and not passed over.
func (f *migrateFlags) readValues(cmd *cobra.Command) (migrate.Values, error) {
	if len(f.files) > 1 {
		return nil, usagef("-f takes one file; merge them first, as `helm get values` does")
	}
	text, err := textfile.ReadArgument(f.files[0], cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	values, err := migrate.Parse(text)
	return values, f.inFile(err)
}

func (f *migrateFlags) inFile(err error) error {
	switch {
	case err == nil, len(f.files) == 0:
		return err
	case f.files[0] == "-":
		return fmt.Errorf("standard input: %w", err)
	}
	return fmt.Errorf("%s: %w", f.files[0], err)
}

func (f *migrateFlags) agonesValues(cmd *cobra.Command) (migrate.Values, error) {
	if len(f.files) > 0 {
		return f.readValues(cmd)
	}
	release, err := f.release()
	if err != nil {
		return nil, err
	}
	cluster, err := f.Open(f.context)
	if err != nil {
		return nil, err
	}
	return release.Values(cmd.Context(), cluster)
}

func newMigrateValues() *cobra.Command {
	var (
		f      migrateFlags
		target migrate.Target
	)
	cmd := &cobra.Command{
		Use:   "values",
		Short: "Turn Agones's Helm values into Billet's",
		Long: "Turn Agones's Helm values into Billet's, on standard output.\n\n" +
			"It reads them from -f, or else from the Helm release in the cluster. Each value that cannot be carried over\n" +
			"is named on standard error, with the reason. No private key is printed.",
		Example: "  billet migrate values --context eu --cluster-name eu --registry registry.example.com/billet >eu.yaml\n" +
			"  helm get values agones -n agones-system | billet migrate values -f -",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := target.Check(); err != nil {
				return usageError{err}
			}
			agones, err := f.agonesValues(cmd)
			if err != nil {
				return err
			}
			billet, notes, err := migrate.Convert(agones, target)
			if err != nil {
				return f.inFile(err)
			}
			var page display.Page
			for _, note := range notes {
				page.Linef("%s: %s", note.Value, note.Why)
			}
			return errors.Join(display.YAML.Print(cmd.OutOrStdout(), billet, nil), page.Print(cmd.ErrOrStderr()))
		},
	}
	f.register(cmd, "Agones's values, as helm get values prints them")
	flags := cmd.Flags()
	flags.StringVar(&target.ClusterName, "cluster-name", "", "the name that your policies give this cluster")
	flags.StringVar(&target.Registry, "registry", "", "where you pushed Billet's images")
	flags.BoolVar(&target.Fresh, "fresh", false, "for a cluster with no Agones: also carry over Services' settings and accounts' names")
	cmd.MarkFlagsMutuallyExclusive("filename", "context")
	return cmd
}

func newMigrateCheck() *cobra.Command {
	var (
		f      migrateFlags
		format display.Format
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List what moving this cluster from Agones would break, and the cure for each",
		Long: "List what moving this cluster from Agones would break, and the cure for each.\n\n" +
			"It only reads. It exits with 3 if it finds a problem, and otherwise with 1 if there was something that it could not read.",
		Example: "  billet migrate check\n  billet migrate check --context eu -f eu.yaml -o json",
		Args:    cobra.NoArgs,
		RunE: f.withCluster(func(cmd *cobra.Command, cluster *kubeclient.Cluster) error {
			release, err := f.release()
			if err != nil {
				return err
			}
			var settings *migrate.Settings
			if len(f.files) > 0 {
				values, err := f.readValues(cmd)
				if err != nil {
					return err
				}
				if settings, err = migrate.ReadSettings(values); err != nil {
					return f.inFile(err)
				}
			}
			report, err := migrate.Check(cmd.Context(), cluster, release, settings)
			if err != nil {
				return err
			}
			switch err := format.Print(cmd.OutOrStdout(), report, report.Describe); {
			case err != nil:
				return err
			case report.Count(doctor.Problem) > 0:
				return errUnwell
			case report.Count(doctor.Skipped) > 0:
				return errors.New("not everything could be checked; see what was skipped")
			}
			return nil
		}),
	}
	f.register(cmd, "Billet's values, in place of those that migrate values gives for the release")
	registerOutput(cmd, &format)
	return cmd
}
