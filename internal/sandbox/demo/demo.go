// Package demo starts three regions and shows what Billet does in them, checking each step.
package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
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
	// EnvFile is where to put the script that a shell sources. If it is empty or cannot be used, the script is a temporary file.
	EnvFile string
}

// Run fails if any step of the story does not turn out as told.
func Run(ctx context.Context, options Options) error {
	out, started := options.Out, time.Now()
	fmt.Fprintln(out, "Starting three regions, each with a Kubernetes API server, a controller, an allocator and a Fleet")
	regions := slices.Clone(Regions)
	for i := range regions {
		regions[i].Installed = true
	}
	federation, err := sandbox.StartFederation(ctx, sandbox.FederationOptions{Programs: options.Programs, Regions: regions, Progress: out})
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
	if options.Once {
		return nil
	}
	return stayUp(ctx, federation, options)
}
