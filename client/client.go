// Package client lets a matchmaker ask Billet for game servers. Every call has a key, so
// it is retried safely, through whichever entry region answers, inside the caller's deadline.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/identity"
	"github.com/billet-project/billet/internal/certs"
)

// defaultTimeout bounds a call whose context has no deadline, beyond any wait that it asks for.
const defaultTimeout = 10 * time.Second

// Options configure a Client.
type Options struct {
	// Endpoints are the entry regions as host:port, nearest first. The port is 443 if left out.
	Endpoints []string
	// TLSDir holds tls.crt, tls.key and ca.crt. They are read again when they change.
	// Without ca.crt, the system's CAs are trusted.
	TLSDir string
	// Identity takes the place of TLSDir, for certificates that are not in files. Without CAs, the system's are trusted.
	Identity *identity.Source
	// ServerName is the name to expect in entry regions' certificates. Unset, it is each endpoint's host.
	ServerName string
	// Patience is how long an entry region may give no sign of life before a call moves on.
	// One that is alive may take longer. Unset, it is a second; a short deadline cuts it.
	Patience time.Duration
	// Dial connects to an endpoint, given as host:port. Unset, gRPC looks the host up and connects over TCP.
	Dial func(ctx context.Context, endpoint string) (net.Conn, error)
	// Exact makes Allocate confirm each server before returning it, and fail rather than risk a second one for a key.
	// It costs one more call, and leaves out stock Agones regions. On ErrUnknown, call again on this Client with the same key.
	Exact bool
	// Logger hears of entry regions set aside and back, and of new certificates. Unset, nothing is logged.
	Logger *slog.Logger
}

// Client is safe for concurrent use. Keep one for the life of the process.
type Client struct {
	entries  []*entry
	patience time.Duration
	// exactKeys is nil unless Options.Exact is set.
	exactKeys *exactKeys

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New reads the certificates and starts connecting. It does not wait for any region.
func New(options Options) (*Client, error) {
	if len(options.Endpoints) == 0 {
		return nil, errors.New("no entry region: set Endpoints to at least one host:port")
	}
	log := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	c := &Client{patience: cmp.Or(max(options.Patience, 0), time.Second)}
	if options.Exact {
		c.exactKeys = &exactKeys{}
	}
	c.life, c.stop = context.WithCancel(context.Background())
	source, err := options.certificates(c.life, log)
	if err != nil {
		c.Close()
		return nil, err
	}
	for _, endpoint := range options.Endpoints {
		e, err := newEntry(endpoint, options, source, log)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.entries = append(c.entries, e)
	}
	for _, e := range c.entries {
		c.background.Go(func() { e.tend(c.life, c.patience) })
	}
	return c, nil
}

// certificates returns Identity, or else follows TLSDir until ctx ends.
func (o Options) certificates(ctx context.Context, log *slog.Logger) (*identity.Source, error) {
	switch {
	case o.Identity == nil && o.TLSDir == "":
		return nil, errors.New("no identity: set TLSDir to a directory with tls.crt, tls.key and ca.crt, or set Identity")
	case o.Identity != nil && o.TLSDir != "":
		return nil, errors.New("both TLSDir and Identity are set; keep one")
	case o.Identity != nil && o.Identity.Current().Certificate == nil:
		return nil, errors.New("no identity: Identity has no certificate; give it one, with its key")
	case o.Identity != nil:
		return o.Identity, nil
	}
	source, err := identity.FromDir(ctx, o.TLSDir, log)
	if err == nil && source.Current().Certificate == nil {
		return nil, fmt.Errorf("no identity in %s: add %s and %s", o.TLSDir, certs.CertFile, certs.KeyFile)
	}
	return source, err
}

// Close ends the calls in flight and closes the connections.
func (c *Client) Close() {
	c.stop()
	c.background.Wait()
	for _, e := range c.entries {
		e.close()
	}
}

// Allocation is a claimed server, and the key that holds it.
type Allocation struct {
	*billetv1.AllocateResponse
	Key string
}

// KeyRequest names this server, for LookupServer, ConfirmServer and ReleaseServer.
func (a *Allocation) KeyRequest(namespace string) *billetv1.KeyRequest {
	return &billetv1.KeyRequest{Namespace: namespace, Key: a.Key, Cluster: a.GetCluster(), ServerName: a.GetServer().GetGameServerName()}
}

// Allocate claims one game server. A request without a key gets a random one; the request is not changed.
// An error is an *Error, and matches exactly one of ErrNothingAllocated and ErrUnknown.
func (c *Client) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*Allocation, error) {
	keyed := &billetv1.AllocateRequest{}
	proto.Merge(keyed, request)
	keyed.Key = cmp.Or(keyed.Key, rand.Text())
	if c.exactKeys != nil {
		return c.allocateExactly(ctx, keyed)
	}
	return c.allocate(ctx, keyed, nil)
}

// allocate calls unclear after each try that may have taken effect.
func (c *Client) allocate(ctx context.Context, request *billetv1.AllocateRequest, unclear func()) (*Allocation, error) {
	allocation := &Allocation{Key: request.GetKey()}
	err := c.do(ctx, call{
		verb: verbAllocate, key: request.GetKey(), wait: waitOf(request), recent: usesRecentOptions(request), unclear: unclear,
		load: request.GetAcknowledgeWithin().AsDuration(),
		send: func(ctx context.Context, api billetv1.AllocatorClient, option grpc.CallOption) (err error) {
			allocation.AllocateResponse, err = api.Allocate(ctx, request, option)
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	return allocation, nil
}

// waitOf is how long a request asks to be held: for a server, then for one game that stays silent, and for the next.
func waitOf(request *billetv1.AllocateRequest) time.Duration {
	const longest = 24 * time.Hour // far beyond what the allocator accepts, and short of an overflow
	return min(max(request.GetWait().AsDuration(), 0), longest) + 2*min(max(request.GetAcknowledgeWithin().AsDuration(), 0), longest)
}
