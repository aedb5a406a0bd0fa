package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
)

var errNoRegions = errors.New("there is no region to act on; add one with `billet trust region`")

func (v *trustVerb) registerInstall(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&v.install, "install", false, "also write each region's identity to the allocator's Secret in its cluster")
	v.kube.registerConfig(cmd)
}

// sitesToInstall returns the regions' clusters, checked, or none without --install.
func (v *trustVerb) sitesToInstall(cmd *cobra.Command, dir trustdir.Dir, identities []trustdir.Identity) ([]trustdir.Site, error) {
	if !v.install {
		return nil, nil
	}
	sites, err := trustdir.Sites(v.kube.Config, trustdir.Regions(identities))
	if err != nil {
		return nil, err
	}
	return sites, dir.Check(cmd.Context(), sites)
}

func installAll(cmd *cobra.Command, dir trustdir.Dir, sites []trustdir.Site) error {
	var failures []error
	for _, site := range sites {
		if change, err := dir.Install(cmd.Context(), site); err != nil {
			failures = append(failures, fmt.Errorf("%w; mend that, then run `billet trust install %s`", err, site.Name))
		} else {
			say(cmd, "region %s: Secret %s %s in context %s", site.Name, site.SecretKey(), change, site.Cluster.Context)
		}
	}
	return errors.Join(failures...)
}

func (v *trustVerb) newInstall() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "install [REGION...]",
		Short:             "Write regions' identities, or all of them, to their allocators' Secrets",
		Example:           "  billet trust install eu",
		ValidArgsFunction: v.completeNames,
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, names []string) error {
			identities, err := dir.Named(tidyList(names))
			if err != nil {
				return err
			}
			v.install = true
			sites, err := v.sitesToInstall(cmd, dir, identities)
			if err != nil || len(sites) == 0 {
				return cmp.Or(err, errNoRegions)
			}
			return installAll(cmd, dir, sites)
		}),
	}
	v.kube.registerConfig(cmd)
	return cmd
}
