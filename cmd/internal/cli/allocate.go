package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/request"
	"github.com/billet-project/billet/internal/textfile"
)

// requestFlags describe the request of allocate and explain.
type requestFlags struct {
	callFlags
	request.Flags
	file, key, cluster                     string
	wait, confirmWithin, acknowledgeWithin time.Duration
	allOrNothing, selectorsFirst           bool
}

func (f *requestFlags) register(cmd *cobra.Command) {
	f.callFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "filename", "f", "", "the request as JSON or YAML, for either API (- reads standard input)")
	flags.StringVar(&f.key, "key", "", "the same key returns the same server (default: a random one, which is printed)")
	flags.DurationVar(&f.wait, "wait", 0, "wait this long for a server")
	flags.DurationVar(&f.confirmWithin, "confirm-within", 0, "shut the server down unless billet confirm follows within this time")
	flags.DurationVar(&f.acknowledgeWithin, "acknowledge-within", 0, "wait this long for the game's word, and then try another server")
	flags.StringVar(&f.cluster, "cluster", "", "use only this cluster")
	flags.StringVar(&f.Server, "server", "", "take or join this game server of --cluster, or none (--server-name is for TLS)")
	flags.BoolVar(&f.allOrNothing, "all-or-nothing", false, "choose only a server with room for every counter and list action of -f")
	flags.BoolVar(&f.selectorsFirst, "selectors-first", false, "try each selector of -f in every cluster before the next selector")

	flags.StringVar(&f.Fleet, "fleet", "", "take a server of this Fleet")
	flags.StringVarP(&f.Selector, "selector", "l", "", "take a server with these labels, such as mode=duel,map!=ice")
	flags.StringVar(&f.PolicySelector, "policy-selector", "", "use only the policies with these labels")
	flags.BoolVar(&f.Local, "local", false, "ask only the allocator's own cluster, with no policies")
	flags.StringArrayVar(&f.Players, "player", nil, "one player's milliseconds to each region, such as eu=20,us=110; repeat it for each")
	flags.DurationVar(&f.MaxLatency, "max-latency", 0, "leave out regions where a player is over this")
	flags.StringSliceVar(&f.RegionOrder, "region-order", nil, "prefer regions in this order")
	flags.StringArrayVar(&f.Labels, "label", nil, "NAME=VALUE to put on the server")
	flags.StringArrayVar(&f.Annotations, "annotation", nil, "NAME=VALUE to put on the server")
	requestFlags := []string{"fleet", "selector", "policy-selector", "local", "player", "max-latency", "region-order", "label", "annotation"}
	for _, name := range requestFlags {
		cmd.MarkFlagsMutuallyExclusive("filename", name)
	}
}

func (f *requestFlags) build(cmd *cobra.Command) (*billetv1.AllocateRequest, error) {
	namespace, err := f.check()
	if err != nil {
		return nil, err
	}
	// An unset shell variable must not widen the request to any server, or make a retry a new match.
	if err := refuseEmpty(cmd, "fleet", "selector", "key", "filename", "cluster", "server"); err != nil {
		return nil, err
	}
	r, err := f.read(cmd)
	if err != nil {
		return nil, err
	}
	if inFile := r.GetAllocation().GetNamespace(); inFile == "" {
		r.Allocation.Namespace = namespace
	} else if f.kube.Namespace != "" && tidyName(inFile) != namespace {
		return nil, usagef("%s names namespace %q and --namespace names %q; keep one", f.file, inFile, namespace)
	}
	f.override(cmd, r)
	if r.GetServerName() != "" && r.GetCluster() == "" && f.Server != "" {
		return nil, usagef("--server needs --cluster; `billet matches` shows both")
	}
	return r, nil
}

func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && tidyName(flag.Value.String()) == "" {
			return usagef("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// override applies the flags that go with a file too, and outrank it.
func (f *requestFlags) override(cmd *cobra.Command, r *billetv1.AllocateRequest) {
	r.Key, r.Cluster, r.ServerName = cmp.Or(f.key, r.GetKey()), cmp.Or(f.cluster, r.GetCluster()), cmp.Or(f.Server, r.GetServerName())
	if cmd.Flag("all-or-nothing").Changed {
		r.AllOrNothing = f.allOrNothing
	}
	if cmd.Flag("selectors-first").Changed {
		r.SelectorsFirst = f.selectorsFirst
	}
	if f.acknowledgeWithin != 0 {
		r.AcknowledgeWithin = durationpb.New(f.acknowledgeWithin)
	}
	if f.wait != 0 {
		r.Wait = durationpb.New(f.wait)
	}
	if f.confirmWithin != 0 {
		r.ConfirmWithin = durationpb.New(f.confirmWithin)
	}
}

func (f *requestFlags) read(cmd *cobra.Command) (*billetv1.AllocateRequest, error) {
	if f.file == "" {
		r, err := f.Build()
		if err != nil {
			return nil, usageError{err}
		}
		return r, nil
	}
	text, err := textfile.ReadArgument(f.file, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	r, err := request.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.file, err)
	}
	return r, nil
}

func newAllocate() *cobra.Command {
	var f requestFlags
	cmd := &cobra.Command{
		Use:   "allocate",
		Short: "Claim a game server, as a matchmaker does",
		Example: `  export BILLET_ENDPOINT=eu.example.com BILLET_TLS_DIR=billet-trust/matchmakers/lobby
  billet allocate --fleet udp-game --key match-8f3a
  billet allocate --fleet udp-game --player eu=20,us=110 --player eu=35,us=95 --wait 10s
  billet allocate --fleet udp-game --acknowledge-within 20s
  billet allocate -f party.json --cluster eu --server udp-game-x7k2p --all-or-nothing
  billet allocate -f request.json -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := f.build(cmd)
			if err != nil {
				return err
			}
			var got *client.Allocation
			held := max(r.GetWait().AsDuration(), 0) + 2*max(r.GetAcknowledgeWithin().AsDuration(), 0) // one silent game, and the next
			err = f.withClient(cmd.Context(), held, func(ctx context.Context, c *client.Client) (err error) {
				got, err = c.Allocate(ctx, r)
				return err
			})
			if failure := new(client.Error); errors.As(err, &failure) && failure.Reason == billetv1.Failure_NO_POLICY && r.GetCluster() == "" {
				return fmt.Errorf("%w\n--local asks this allocator's own cluster, with no policies", err)
			} else if err != nil {
				return err
			}
			keyed, err := display.WithField(got.AllocateResponse, "key", got.Key)
			if err != nil {
				return err
			}
			return f.format.Print(cmd.OutOrStdout(), keyed, func(page *display.Page) { describeAllocation(page, got) })
		},
	}
	f.register(cmd)
	return cmd
}

func describeAllocation(page *display.Page, got *client.Allocation) {
	rows := serverRows(got.GetServer(), got.GetCluster(), got.Key)
	if got.GetReplayed() {
		rows = append(rows, []string{"Replayed:", "the key already held this server"})
	}
	for _, attempt := range got.GetAttempts() {
		rows = append(rows, []string{"Attempt:", describeAttempt(attempt)})
	}
	for _, passed := range got.GetPassedOver() {
		rows = append(rows, []string{"Passed over:", passed.GetCluster() + ": " + passed.GetReason()})
	}
	for _, warning := range got.GetWarnings() {
		rows = append(rows, []string{"Warning:", warning})
	}
	page.Table(rows)
}

func serverRows(server *allocation.AllocationResponse, cluster, key string) [][]string {
	rows := [][]string{{"Server:", server.GetGameServerName()}, {"Cluster:", cluster}}
	for _, port := range server.GetPorts() {
		address := net.JoinHostPort(server.GetAddress(), strconv.Itoa(int(port.GetPort())))
		if len(server.GetPorts()) > 1 {
			address += " (" + port.GetName() + ")"
		}
		rows = append(rows, []string{"Address:", address})
	}
	if len(server.GetPorts()) == 0 {
		rows = append(rows, []string{"Address:", server.GetAddress()})
	}
	return append(rows, []string{"Key:", key})
}
