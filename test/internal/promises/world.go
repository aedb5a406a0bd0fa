// Package promises checks docs/guarantees.md as databases are checked: callers work through seeded
// faults, and their history is then judged against what the API servers saw.
//
// It reads the time only through package time and leaves no goroutine behind, so it also runs in a synctest bubble.
package promises

import (
	"context"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// Every region runs these two Fleets. Their servers have the counter GuestCounter, with room for a few.
// Servers stay Allocated for seconds and some for good, so the Fleets must grow to keep some Ready.
const (
	Fleet = "arena"
	// ConfirmFleet's template has the annotation billet.dev/confirm-within, set to TemplateWindow.
	ConfirmFleet   = "confirm"
	TemplateWindow = 5 * time.Second
	GuestCounter   = "guests"
)

// Replica names one allocator process, through all its restarts.
type Replica struct {
	// Region is also the cluster's name, and the name in its certificate.
	Region string
	Index  int
}

// World is a running federation. Its methods are called concurrently, apart from Inflict and Heal.
type World interface {
	// Replicas lists every allocator.
	Replicas() []Replica
	// Entry is a matchmaker's connection to that very replica, by a path that Isolate and LoseReplies touch.
	Entry(Replica) billetv1.AllocatorClient
	// NewClient adds the endpoints of these entry regions and an identity to the options. Run closes the client.
	NewClient(regions []string, options client.Options) (*client.Client, error)

	// Observe tells the history of every GameServer that there is, and returns. Until ctx ends, it goes on
	// to tell it all that History's methods ask for. No fault may make it miss anything.
	Observe(ctx context.Context, history *History) error
	// Servers lists a region's GameServers as its API server has them now.
	Servers(ctx context.Context, region string) ([]agonesv1.GameServer, error)
	// Update is a sidecar's write. It reads the server, calls edit and, if that returns true, writes by compare-and-swap.
	// A server that is gone is no error. A conflict is, and Run tries again.
	Update(ctx context.Context, region, name string, edit func(*agonesv1.GameServer) bool) error

	// Inflict starts a fault. Between two calls of Heal, a process suffers at most one,
	// and a fault that needs a region's API server comes before that is frozen.
	Inflict(context.Context, Fault) error
	// Heal ends every fault, and returns once every replica is in touch with its fellows and with every region.
	Heal(context.Context) error
}
