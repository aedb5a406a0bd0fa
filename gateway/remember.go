package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/console"
	"github.com/billet-project/billet/gateway/internal/gsa"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/spelling"
)

// arrival follows a request for a server from its first byte, so that the console hears of it even if it cannot be read.
type arrival struct {
	over  protocol
	began time.Time
	// namespace is set if it is known other than from the decoded request.
	namespace string
	// settled means that the console has been told, or need not be.
	settled bool
}

type arrivalKey struct{}

// arrivalOf is nil unless the call asks for a server and there is a console.
func arrivalOf(ctx context.Context) *arrival {
	arrived, _ := ctx.Value(arrivalKey{}).(*arrival)
	return arrived
}

func allocates(method string) bool {
	return method == allocation.AllocationService_Allocate_FullMethodName[1:] ||
		method == billetv1.Allocator_Allocate_FullMethodName[1:] || method == kubernetesMethod
}

func (g *Gateway) noteArrival(ctx context.Context, over protocol, method string) (context.Context, *arrival) {
	if g.options.Console == nil || !allocates(method) {
		return ctx, nil
	}
	arrived := &arrival{over: over, began: time.Now()}
	return context.WithValue(ctx, arrivalKey{}, arrived), arrived
}

// findNamespace looks leniently into a body that was refused, so that one team's mistake stays off another's page.
func (a *arrival) findNamespace(body []byte) {
	if a == nil || a.settled {
		return
	}
	var named struct {
		Namespace  string `json:"namespace"`
		Allocation struct {
			Namespace string `json:"namespace"`
		} `json:"allocation"`
	}
	_ = json.Unmarshal(body, &named) // whatever it does not find stays unknown
	a.namespace = cmp.Or(named.Allocation.Namespace, named.Namespace)
}

// rememberUnread records a request that ended before it was decoded.
func (g *Gateway) rememberUnread(ctx context.Context, arrived *arrival, err error) {
	if arrived != nil && !arrived.settled && err != nil {
		g.traffic.Record(arrived.unread(ctx, err))
	}
}

// rememberUnrouted records an HTTP request that was turned away before its call began, if it may have been for a server.
func (g *Gateway) rememberUnrouted(r *http.Request, err error) {
	if g.options.Console == nil || strings.HasPrefix(r.URL.Path, "/api/") { // those are the console's own
		return
	}
	route, known := routes[routeName(r)]
	if known && !allocates(route.grpcMethod[1:]) || !known && r.Method != http.MethodPost {
		return
	}
	arrived := arrival{over: overREST, began: time.Now()}
	if strings.HasPrefix(r.URL.Path, "/apis/"+gsa.Group+"/") {
		arrived.over = overKubernetes
	}
	a := arrived.unread(r.Context(), err)
	if billetv1.FailureOf(err).GetReason() == billetv1.Failure_INVALID_REQUEST {
		a.Cause = "the path, method or port is wrong; POST to /v1/allocate or /gameserverallocation, or use gRPC on its own port"
	}
	g.traffic.Record(a)
}

func (a *arrival) unread(ctx context.Context, err error) console.Allocation {
	return console.Allocation{
		Namespace: spelling.Clip(request.Namespace(a.namespace)), Ended: time.Now(), Took: time.Since(a.began),
		Kind: console.Refused, Result: resultOf(err), Cause: causeOf(err), Over: string(a.over),
		Trace: trace.SpanContextFromContext(ctx).TraceID(),
	}
}

// remember records a request that was decoded. It leaves out the error's text, which may quote the request.
func (g *Gateway) remember(ctx context.Context, r *billetv1.AllocateRequest, reply *billetv1.AllocateResponse, err error, began time.Time) {
	arrived := arrivalOf(ctx)
	arrived.settled = true
	a := console.Allocation{
		Namespace: spelling.Clip(request.Namespace(cmp.Or(arrived.namespace, r.GetAllocation().GetNamespace()))),
		Ended:     time.Now(), Took: time.Since(began), Over: string(arrived.over), Wanted: allocationlog.PlanOf(ctx).Wanted,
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
	if a.Kind == console.Refused {
		a.Cause = causeOf(err)
	}
	a.Attempts = withoutSecrets(a.Attempts, r)
	g.traffic.Record(a)
}

var causes = map[billetv1.Failure_Reason]string{
	billetv1.Failure_INVALID_REQUEST: "the namespace is not served, or the request cannot be routed as written; the caller was told which",
	billetv1.Failure_NOT_ALLOWED:     "the caller may not allocate here; check the access rules",
	billetv1.Failure_RATE_LIMITED:    "the caller is over its rate in the access rules",
	billetv1.Failure_KEY_MISMATCH:    "the key was used before, for a different request",
	billetv1.Failure_OVERLOADED:      "the allocator had no room or time to read the request",
}

// causeOf says why a request was refused, in words that hold none of its values.
func causeOf(err error) string {
	if invalid, ok := errors.AsType[invalidError](err); ok && invalid.mistake != nil {
		return invalid.mistake.Outline()
	}
	return cmp.Or(causes[billetv1.FailureOf(err).GetReason()], "the request did not arrive whole")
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
