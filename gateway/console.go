package gateway

import (
	"context"
	"net"
	"net/http"

	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/console"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/siblings"
)

// Console configures the read-only page. It has no login, and the access rules do not apply to it.
type Console struct {
	// Listener must be on a loopback address. Run closes it.
	Listener net.Listener
	// Namespaces are offered on the page. Unset, those that have had traffic are.
	Namespaces []string
}

func (c *Console) onLoopback() bool {
	if c.Listener == nil {
		return false
	}
	address, isTCP := c.Listener.Addr().(*net.TCPAddr)
	return isTCP && address.IP.IsLoopback()
}

// serveConsole observes no call, so that an open page adds nothing to the metrics and never holds up a shutdown.
func (g *Gateway) serveConsole(ctx context.Context) error {
	options := g.options.Console
	g.log.Info("serving the console", "address", options.Listener.Addr().String())
	counted := func(handle http.HandlerFunc) http.HandlerFunc {
		return session{Gateway: g, caller: access.Caller{Name: "the console"}}.counted(handle, writeError).ServeHTTP
	}
	carrier, _ := g.allocator.(siblings.Carrier)
	return console.Console{
		Traffic: &g.traffic, Siblings: carrier, Namespaces: options.Namespaces, InUse: g.inUse,
		Supply: &console.Supply{Read: g.readFleets},
		Status: counted(func(w http.ResponseWriter, r *http.Request) {
			body, err := queryAsJSON(r)
			answerConsole(w, r, body, err, new(billetv1.StatusRequest), request.Status, g.allocator.Status)
		}),
		Explain: counted(func(w http.ResponseWriter, r *http.Request) {
			body, err := readBody(w, r)
			validate := func(r *billetv1.AllocateRequest) error { return request.Allocate(r, "allocation", nil) }
			answerConsole(w, r, body, err, new(billetv1.AllocateRequest), validate, g.allocator.Explain)
		}),
	}.Serve(ctx, options.Listener)
}

func (g *Gateway) readFleets(ctx context.Context, namespace string) []*billetv1.FleetStatus {
	return g.readStatus(ctx, namespace).GetFleets()
}

func (g *Gateway) inUse(ctx context.Context, namespace string) bool {
	status := g.readStatus(ctx, namespace)
	return len(status.GetPolicies()) > 0 || len(status.GetFleets()) > 0
}

// readStatus gives nil for a namespace that is refused. The page shows why, from its own call.
func (g *Gateway) readStatus(ctx context.Context, namespace string) *billetv1.StatusResponse {
	r := &billetv1.StatusRequest{Namespace: namespace}
	if request.Status(r) != nil {
		return nil
	}
	reply, _ := g.allocator.Status(ctx, r)
	return reply
}

func answerConsole[Request, Reply proto.Message](w http.ResponseWriter, r *http.Request, body []byte, err error,
	message Request, validate func(Request) error, call func(context.Context, Request) (Reply, error),
) {
	if err == nil {
		err = httpCallOf(r.Context()).DecodeJSON(body, message)
	}
	if err == nil {
		err = validate(message)
	}
	if err != nil {
		writeError(w, notRead(err))
		return
	}
	reply, err := call(r.Context(), message)
	writeReply(w, reply, err)
}
