package cli

import (
	"context"

	"github.com/spf13/cobra"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

type keyCall func(c *client.Client, ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error)

func newLookup() *cobra.Command {
	return newKeyVerb("lookup", "Show the server that a key holds, which is then never taken back", "Allocated", (*client.Client).LookupServer)
}

func newConfirm() *cobra.Command {
	return newKeyVerb("confirm", "Keep a server that was allocated with --confirm-within", "confirmed", (*client.Client).ConfirmServer)
}

func newRelease() *cobra.Command {
	return newKeyVerb("release", "Shut down the server that a key holds, ending its match", "shut down", (*client.Client).ReleaseServer)
}

func newKeyVerb(verb, short, outcome string, call keyCall) *cobra.Command {
	var f callFlags
	var cluster, server string
	cmd := &cobra.Command{
		Use:               verb + " KEY",
		Short:             short,
		Example:           "  billet " + verb + " match-8f3a --endpoint eu.example.com --tls-dir billet-trust/matchmakers/lobby",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := f.check()
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("server") && server == "" || cmd.Flags().Changed("cluster") && cluster == "" {
				return usagef("--server or --cluster is empty; give the name that allocate printed, or leave the flag out")
			}
			return f.withClient(cmd.Context(), 0, func(ctx context.Context, c *client.Client) error {
				reply, err := call(c, ctx, &billetv1.KeyRequest{Namespace: namespace, Key: args[0], Cluster: cluster, ServerName: server})
				if err != nil {
					return err
				}
				return f.format.Print(cmd.OutOrStdout(), reply, func(page *display.Page) {
					page.Table(append(serverRows(reply.GetServer(), reply.GetCluster(), args[0]), []string{"State:", outcome}))
				})
			})
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&cluster, "cluster", "", "ask only this cluster")
	cmd.Flags().StringVar(&server, "server", "", "act only if the key holds this game server (--server-name is for TLS)")
	return cmd
}
