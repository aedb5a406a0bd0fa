package gateway

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/console"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/spelling"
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
	return console.Console{
		Traffic: &g.traffic, Namespaces: options.Namespaces, Supply: &console.Supply{Read: g.readFleets},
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

// readFleets gives none for a namespace that is refused. The page shows why, from its own call.
func (g *Gateway) readFleets(ctx context.Context, namespace string) []*billetv1.FleetStatus {
	r := &billetv1.StatusRequest{Namespace: namespace}
	if request.Status(r) != nil {
		return nil
	}
	reply, _ := g.allocator.Status(ctx, r)
	return reply.GetFleets()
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

// remember leaves out the error's text, which may quote the request.
func (g *Gateway) remember(ctx context.Context, r *billetv1.AllocateRequest, reply *billetv1.AllocateResponse, err error, began time.Time) {
	a := console.Allocation{
		Namespace: spelling.Clip(request.Namespace(r.GetAllocation().GetNamespace())), Ended: time.Now(), Took: time.Since(began),
		Kind: console.Allocated, Result: "OK", Cluster: reply.GetCluster(), Server: reply.GetServer().GetGameServerName(),
		Routed: r.GetAllocation().GetMultiClusterSetting().GetEnabled(), Replayed: reply.GetReplayed(),
		Attempts: reply.GetAttempts(), Trace: trace.SpanContextFromContext(ctx).TraceID(),
	}
	if err != nil {
		failure := billetv1.FailureOf(err)
		a.Kind, a.Result, a.Attempts = kindOf(failure.GetReason()), resultOf(err), failure.GetAttempts()
	} else if len(a.Attempts) > 1 {
		a.Kind = console.FailedOver
	}
	a.Attempts = withoutSecrets(a.Attempts, r)
	g.traffic.Record(a)
}

func kindOf(reason billetv1.Failure_Reason) console.Kind {
	switch reason {
	case billetv1.Failure_NO_SERVER:
		return console.NoServer
	case billetv1.Failure_INVALID_REQUEST, billetv1.Failure_NOT_ALLOWED, billetv1.Failure_RATE_LIMITED, billetv1.Failure_KEY_MISMATCH:
		return console.Refused
	}
	return console.Failed
}

// withoutSecrets withholds each message in which a cluster quotes the request's key or metadata back.
func withoutSecrets(attempts []*billetv1.Attempt, r *billetv1.AllocateRequest) []*billetv1.Attempt {
	kept := attempts
	for i, attempt := range attempts {
		if attempt.GetMessage() != "" && quotesRequest(attempt.GetMessage(), r) {
			kept = slices.Clone(kept) // the reply still holds the original
			kept[i] = proto.CloneOf(attempt)
			kept[i].Message = withheld
		}
	}
	return kept
}

func quotesRequest(message string, r *billetv1.AllocateRequest) bool {
	// A shorter value could occur in any sentence. A longer one may have been cut short, so only its start is looked for.
	const least, most = 4, 12
	quoted := func(value string) bool {
		return len(value) >= least && strings.Contains(message, value[:min(len(value), most)])
	}
	patch := r.GetAllocation().GetMetadata()
	for _, values := range []map[string]string{patch.GetLabels(), patch.GetAnnotations()} {
		for _, value := range values {
			if quoted(value) {
				return true
			}
		}
	}
	return quoted(r.GetKey())
}
