package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
)

// policiesVerb is one run of billet trust policies.
type policiesVerb struct {
	dir       trustdir.Dir
	regions   []trustdir.Identity
	namespace string
	// agones names the regions that are said to run Agones's allocator.
	agones []string
}

func (v *trustVerb) newPolicies() *cobra.Command {
	var apply bool
	var agones []string
	cmd := &cobra.Command{
		Use:   "policies",
		Short: "Print one policy for each region, or with --apply create them all in every region",
		Long: "Print one policy for each region, or with --apply create them all in every region.\n\n" +
			"The regions share requests equally. --apply leaves an existing policy's priority and weight alone.\n" +
			"Where it finds Agones's allocator, it writes the policies as that needs them, with the Secret " + trustdir.AgonesSecret + ".",
		Example: "  billet trust policies --apply\n  billet trust policies -n games > policies.yaml",
		Args:    cobra.NoArgs,
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, _ []string) error {
			identities, err := dir.Identities()
			p := policiesVerb{dir: dir, regions: trustdir.Regions(identities), agones: tidyList(agones)}
			if err != nil || len(p.regions) == 0 {
				return cmp.Or(err, errNoRegions)
			}
			for _, name := range p.agones {
				if !slices.ContainsFunc(p.regions, func(region trustdir.Identity) bool { return region.Name == name }) {
					return fmt.Errorf("--agones: there is no region %q; add it with `billet trust region`", name)
				}
			}
			if p.namespace, err = v.kube.NamespaceOf(""); err != nil {
				return err
			}
			if !apply {
				return p.print(cmd)
			}
			sites, err := trustdir.Sites(v.kube.Config, p.regions)
			if err != nil {
				return err
			}
			var failures []error
			for _, site := range sites {
				if err := p.apply(cmd, site); err != nil {
					failures = append(failures, fmt.Errorf("%w; mend that, then run this again", err))
				}
			}
			return errors.Join(failures...)
		}),
	}
	v.kube.registerConfig(cmd)
	cmd.Flags().BoolVar(&apply, "apply", false, "create the policies in every region's context")
	cmd.Flags().StringSliceVar(&agones, "agones", nil, "regions whose policies Agones must be able to use; to print, name one")
	cmd.Flags().StringVarP(&v.kube.Namespace, "namespace", "n", "default", "the game servers' namespace")
	return cmd
}

func (p policiesVerb) print(cmd *cobra.Command) error {
	if len(p.agones) > 1 {
		return errors.New("--agones: each Agones region needs policies of its own; name one, or add --apply")
	}
	for _, region := range p.regions {
		policy := region.Policy(p.namespace)
		if len(p.agones) > 0 {
			policy = region.PolicyForAgones(p.namespace, p.agones[0])
		}
		say(cmd, "---")
		if err := display.YAML.Print(cmd.OutOrStdout(), policy, nil); err != nil {
			return err
		}
	}
	return nil
}

func (p policiesVerb) apply(cmd *cobra.Command, site trustdir.Site) error {
	agones, err := site.RunsAgones(cmd.Context())
	if err != nil {
		return err
	}
	agones = agones || slices.Contains(p.agones, site.Name)
	// Policies go on naming the Secret after a migration, so one that exists is kept current.
	site.Namespace, site.Secret = p.namespace, trustdir.AgonesSecret
	if agones || site.HasSecret(cmd.Context()) {
		change, err := p.dir.Install(cmd.Context(), site)
		if err != nil {
			return err
		}
		say(cmd, "region %s: Secret %s %s, for Agones's allocator", site.Name, site.SecretKey(), change)
	}
	for _, region := range p.regions {
		policy := region.Policy(p.namespace)
		if agones {
			policy = region.PolicyForAgones(p.namespace, site.Name)
		}
		change, err := trustdir.ApplyPolicy(cmd.Context(), site.Cluster, policy)
		if err != nil {
			return err
		}
		say(cmd, "region %s: policy for %s %s in namespace %s", site.Name, region.Name, change, p.namespace)
	}
	return nil
}
