package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
	"github.com/billet-project/billet/internal/certs"
)

func (v *trustVerb) newRegion() *cobra.Command {
	var settings trustdir.Settings
	var contexts []string
	cmd := &cobra.Command{
		Use:   "region NAME=ENDPOINT[,ENDPOINT]...",
		Short: "Issue regions' identities, and with --install put each in its cluster",
		Long: "Issue regions' identities, and with --install put each in its cluster.\n\n" +
			"An endpoint is the host[:port] at which other regions call this one. What you give is remembered.\n" +
			"Running it again keeps the key, unless the hosts or --days have changed.",
		Example: `  billet trust region eu=eu.example.com us=us.example.com --install
  billet trust region asia=203.0.113.7:8443 --install --context gke_studio_asia
  billet trust region eu=eu.example.com us=us.example.com --install --context eu=prod-1 --context us=prod-2`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: v.completeNames,
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, args []string) error {
			settings.Hosts, settings.Namespace = tidyList(settings.Hosts), tidyName(settings.Namespace)
			regions := make([]trustdir.Identity, len(args))
			for i, arg := range args {
				name, endpoints, _ := strings.Cut(arg, "=")
				regions[i] = trustdir.Identity{Name: tidyName(name), Role: certs.Region, Settings: settings}
				regions[i].Endpoints = tidyList(strings.Split(endpoints, ","))
			}
			if err := assignContexts(regions, contexts); err != nil {
				return err
			}
			return v.issue(cmd, dir, regions, false)
		}),
	}
	v.registerInstall(cmd)
	registerDays(cmd, &settings.Days)
	flags := cmd.Flags()
	flags.StringArrayVar(&contexts, "context", nil,
		"REGION=CONTEXT, or CONTEXT for a single region (default: the context with the region's name)")
	flags.StringSliceVar(&settings.Hosts, "host", nil, "further names for the certificate, such as the one that matchmakers call")
	flags.StringVarP(&settings.Namespace, "namespace", "n", "", "the allocator's namespace (default "+kubeclient.SystemNamespace+")")
	flags.StringVar(&settings.Secret, "secret", "", "the allocator's Secret (default "+kubeclient.IdentitySecret+")")
	complete(cmd, "context", v.kube.completeContexts)
	return cmd
}

func tidyName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func assignContexts(regions []trustdir.Identity, contexts []string) error {
	for _, given := range contexts {
		name, context, named := strings.Cut(given, "=")
		i := slices.IndexFunc(regions, func(region trustdir.Identity) bool { return region.Name == tidyName(name) })
		switch {
		case named && i >= 0:
			regions[i].Context = strings.TrimSpace(context)
		case !named && len(regions) == 1 && len(contexts) == 1:
			regions[0].Context = strings.TrimSpace(given)
		default:
			return fmt.Errorf("--context %q does not say which of these regions it is for; write it like %s=CONTEXT", given, regions[0].Name)
		}
	}
	return nil
}

func registerDays(cmd *cobra.Command, days *int) {
	cmd.Flags().IntVar(days, "days", 0, "how long the certificate lasts (default 365)")
}

func (v *trustVerb) newMatchmaker() *cobra.Command {
	var settings trustdir.Settings
	cmd := &cobra.Command{
		Use:     "matchmaker NAME...",
		Short:   "Issue an identity that can call any region, but cannot pose as one",
		Example: "  billet trust matchmaker lobby\n  billet status --endpoint eu.example.com --tls-dir billet-trust/matchmakers/lobby",
		Args:    cobra.MinimumNArgs(1),
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, names []string) error {
			var matchmakers []trustdir.Identity
			for _, name := range names {
				matchmakers = append(matchmakers, trustdir.Identity{Name: tidyName(name), Role: certs.Matchmaker, Settings: settings})
			}
			return v.issue(cmd, dir, matchmakers, false)
		}),
	}
	registerDays(cmd, &settings.Days)
	return cmd
}

func (v *trustVerb) newRenew() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "renew [NAME...]",
		Short:             "Give identities, or all of them, a new key and certificate",
		Example:           "  billet trust renew --install\n  billet trust renew lobby",
		ValidArgsFunction: v.completeNames,
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, names []string) error {
			identities, err := dir.Named(tidyList(names))
			if err != nil {
				return err
			}
			if len(identities) == 0 {
				return errors.New("there is nothing to renew; issue an identity with `billet trust region` or `billet trust matchmaker`")
			}
			return v.issue(cmd, dir, identities, true)
		}),
	}
	v.registerInstall(cmd)
	return cmd
}

// issue checks the identities and their clusters before it writes to either.
func (v *trustVerb) issue(cmd *cobra.Command, dir trustdir.Dir, wanted []trustdir.Identity, renew bool) error {
	if err := dir.Complete(wanted); err != nil {
		return err
	}
	sites, err := v.sitesToInstall(cmd, dir, wanted)
	if err != nil {
		return err
	}
	issued, err := dir.Issue(wanted, renew)
	for _, identity := range wanted {
		if i := slices.IndexFunc(issued, func(other trustdir.Identity) bool { return other.Name == identity.Name }); i >= 0 {
			say(cmd, "%s %s: issued in %s, until %s", identity.Role, identity.Name, issued[i].Path, issued[i].Expires.Format(time.DateOnly))
		} else if err == nil {
			say(cmd, "%s %s: already issued", identity.Role, identity.Name)
		}
	}
	if err != nil {
		return err
	}
	return installAll(cmd, dir, sites)
}
