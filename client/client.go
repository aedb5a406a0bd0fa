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
	// ServerName is the name to expect in entry regions' certificates. Unset, it is each endpoint's host.
	ServerName string
	// Patience is how long an entry region may give no sign of life before a call moves on.
	// One that is alive may take longer. Unset, it is a second; a short deadline cuts it.
	Patience time.Duration
	// Dial connects to an endpoint, given as host:port. Unset, gRPC looks the host up and connects over TCP.
	Dial func(ctx context.Context, endpoint string) (net.Conn, error)
	// Logger hears of entry regions set aside and back, and of new certificates. It is slog.Default() if nil.
	Logger *slog.Logger
}

// Client is safe for concurrent use. Keep one for the life of the process.
type Client struct {
	entries  []*entry
	patience time.Duration

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New reads the certificates and starts connecting. It does not wait for any region.
func New(options Options) (*Client, error) {
	if len(options.Endpoints) == 0 {
		return nil, errors.New("no entry region: set Endpoints to at least one host:port")
	}
	if options.TLSDir == "" {
		return nil, errors.New("no identity: set TLSDir to a directory with tls.crt, tls.key and ca.crt")
	}
	log := cmp.Or(options.Logger, slog.Default())
	c := &Client{patience: cmp.Or(max(options.Patience, 0), time.Second)}
	c.life, c.stop = context.WithCancel(context.Background())
	identity, err := certs.WatchDir(c.life, options.TLSDir, log)
	if err != nil {
		c.Close()
		return nil, err
	}
	if identity.Current().Certificate == nil {
		c.Close()
		return nil, fmt.Errorf("no identity in %s: add %s and %s", options.TLSDir, certs.CertFile, certs.KeyFile)
	}
	for _, endpoint := range options.Endpoints {
		e, err := newEntry(endpoint, options, identity, log)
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

// Allocate claims one game server. A request without a key gets a random one; the request is not changed.
// An error is an *Error, and matches exactly one of ErrNothingAllocated and ErrUnknown.
func (c *Client) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*Allocation, error) {
	keyed := &billetv1.AllocateRequest{}
	proto.Merge(keyed, request)
	keyed.Key = cmp.Or(keyed.Key, rand.Text())
	allocation := &Allocation{Key: keyed.Key}
	err := c.do(ctx, call{
		verb: verbAllocate, key: keyed.Key, wait: max(keyed.GetWait().AsDuration(), 0),
		send: func(ctx context.Context, api billetv1.AllocatorClient, option grpc.CallOption) (err error) {
			allocation.AllocateResponse, err = api.Allocate(ctx, keyed, option)
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	return allocation, nil
}

// Lookup returns the server that a key holds. That server is then never taken back.
func (c *Client) Lookup(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, "lookup", billetv1.AllocatorClient.Lookup, namespace, key)
}

// Confirm keeps a server that was allocated with ConfirmWithin. Send players only after it succeeds.
func (c *Client) Confirm(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, "confirm", billetv1.AllocatorClient.Confirm, namespace, key)
}

// Release shuts down the server that a key holds, unless other matches share it.
func (c *Client) Release(ctx context.Context, namespace, key string) (*billetv1.KeyResponse, error) {
	return c.byKey(ctx, "release", billetv1.AllocatorClient.Release, namespace, key)
}

type keyMethod func(billetv1.AllocatorClient, context.Context, *billetv1.KeyRequest, ...grpc.CallOption) (*billetv1.KeyResponse, error)

func (c *Client) byKey(ctx context.Context, verb string, method keyMethod, namespace, key string) (response *billetv1.KeyResponse, err error) {
	err = c.do(ctx, call{
		verb: verb, key: key,
		send: func(ctx context.Context, api billetv1.AllocatorClient, option grpc.CallOption) (err error) {
			response, err = method(api, ctx, &billetv1.KeyRequest{Namespace: namespace, Key: key}, option)
			return err
		},
	})
	return response, err
}
