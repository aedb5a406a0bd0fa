// Package demo starts three regions and shows what Billet does in them, checking each step.
package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
)

const (
	entry    = "eu-west"
	favorite = "eu-north"
	overflow = "us-east"

	serversPerRegion = 3
	seats            = 4
)

// Regions are the demo's. Its matchmaker calls the first.
var Regions = []sandbox.RegionOptions{
	{Name: entry, Priority: 1, Weight: 25, Servers: serversPerRegion, Seats: seats},
	{Name: favorite, Priority: 1, Weight: 75, Servers: serversPerRegion, Seats: seats},
	{Name: overflow, Priority: 2, Weight: 100, Servers: serversPerRegion, Seats: seats},
}

// Options configure Run.
type Options struct {
	Programs sandbox.Programs
	Out      io.Writer
	// Once ends the regions after the story. Otherwise they stay up until the context ends.
	Once      bool
	SkipStory bool
}

// Run fails if any step of the story does not turn out as told.
func Run(ctx context.Context, options Options) error {
	out, started := options.Out, time.Now()
	fmt.Fprintln(out, "Starting three regions, each with a Kubernetes API server, a controller, an allocator and a Fleet")
	federation, err := sandbox.StartFederation(ctx, sandbox.FederationOptions{Programs: options.Programs, Regions: Regions, Progress: out})
	if err != nil {
		return err
	}
	defer federation.Close()
	federation.Delay(entry, favorite, 20*time.Millisecond, 0)
	federation.Delay(entry, overflow, 80*time.Millisecond, 0)
	federation.Delay(favorite, overflow, 100*time.Millisecond, 0)
	fmt.Fprintf(out, "The regions are up after %.0f s. Each has the same policies:\n", time.Since(started).Seconds())
	for _, region := range Regions {
		fmt.Fprintf(out, "  %-8s  priority %d  weight %d\n", region.Name, region.Priority, region.Weight)
	}
	fmt.Fprintf(out, "Watch in %s's console: http://%s\n", entry, federation.Region(entry).Allocators[0].ConsoleAddr)

	if !options.SkipStory {
		conn, err := federation.Dial(federation.Region(entry).Endpoint.Addr())
		if err != nil {
			return err
		}
		defer conn.Close()
		s := &story{federation: federation, billet: billetv1.NewAllocatorClient(conn), out: out}
		if err := s.tell(ctx); err != nil {
			return fmt.Errorf("%w%s", err, federation.LastWords(ctx))
		}
	}
	if !options.Once {
		invite(out, federation)
		<-ctx.Done()
		fmt.Fprintln(out, "\nStopping")
	}
	return nil
}

func invite(out io.Writer, federation *sandbox.Federation) {
	fmt.Fprintln(out, "\nThe regions stay up for you to try.")
	for _, region := range federation.Regions {
		fmt.Fprintf(out, "  %s\n    endpoint    %s\n    console     http://%s\n    kubeconfig  %s\n    logs        %s\n",
			region.Name, region.Endpoint.Addr(), region.Allocators[0].ConsoleAddr, region.Kubeconfig, region.LogDir())
	}
	region := federation.Region(entry)
	file := func(name string) string { return quote(filepath.Join(federation.MatchmakerDir, name)) }
	fmt.Fprintf(out, `
Ask for a server. Repeat it to get the same one; change the key to get another:
  curl -sS --cert %s \
    --key %s \
    --cacert %s \
    -H 'idempotency-key: my-match' -H 'content-type: application/json' \
    -d '{"namespace": %q, "multiClusterSetting": {"enabled": true}}' \
    https://%s/gameserverallocation

See what a region holds, and what it knows of the others:
  kubectl --kubeconfig %s get fleets,gameservers,gameserverallocationpolicies
`, file(certs.CertFile), file(certs.KeyFile), file(certs.CAFile), sandbox.Namespace, region.Endpoint.Addr(), quote(region.Kubeconfig))
	if _, err := exec.LookPath("kubectl"); err != nil {
		fmt.Fprintln(out, "  (kubectl is not on your PATH; install it first)")
	}
	fmt.Fprintf(out, `
Run the example matchmaker from the checkout, and watch its matches in another terminal:
  go run ./examples/matchmaker --endpoints %[1]s --tls-dir %[2]s
  bin/billet matches --watch -n %[3]s --endpoint %[1]s --tls-dir %[2]s
`, region.Endpoint.Addr(), quote(federation.MatchmakerDir), sandbox.Namespace)
	fmt.Fprintln(out, "\nPress Ctrl-C to stop.")
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
