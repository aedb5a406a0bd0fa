package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

// route serves one gRPC method over REST. api/openapi/http.yaml lists the same routes.
type route struct {
	httpMethod string
	grpcMethod string
	// call is nil for the one method that streams.
	call func(ctx context.Context, s session, body []byte) (proto.Message, error)
}

var routes = map[string]route{
	"/gameserverallocation": {http.MethodPost, allocation.AllocationService_Allocate_FullMethodName, allocateAsAgones},
	"/v1/allocate":          {http.MethodPost, billetv1.Allocator_Allocate_FullMethodName, decoding(billetAPI.Allocate)},
	"/v1/explain":           {http.MethodPost, billetv1.Allocator_Explain_FullMethodName, decoding(billetAPI.Explain)},
	"/v1/lookup":            {http.MethodPost, billetv1.Allocator_Lookup_FullMethodName, decoding(billetAPI.Lookup)},
	"/v1/confirm":           {http.MethodPost, billetv1.Allocator_Confirm_FullMethodName, decoding(billetAPI.Confirm)},
	"/v1/release":           {http.MethodPost, billetv1.Allocator_Release_FullMethodName, decoding(billetAPI.Release)},
	"/v1/status":            {http.MethodGet, billetv1.Allocator_Status_FullMethodName, decoding(billetAPI.Status)},
	"/v1/matches":           {http.MethodPost, billetv1.Allocator_ListMatches_FullMethodName, decoding(billetAPI.ListMatches)},
	"/v1/watch":             {http.MethodPost, billetv1.Allocator_WatchMatches_FullMethodName, nil},
}

func allocateAsAgones(ctx context.Context, s session, body []byte) (proto.Message, error) {
	request := &billetv1.AllocateRequest{}
	if err := httpCallOf(ctx).DecodeAgonesJSON(body, request); err != nil {
		return nil, notRead(err)
	}
	return agonesAPI{session: s}.answer(ctx, request)
}

// decoding turns a gRPC method into a route's call.
func decoding[M any, Request interface {
	*M
	proto.Message
}, Reply proto.Message](
	method func(billetAPI, context.Context, Request) (Reply, error),
) func(context.Context, session, []byte) (proto.Message, error) {
	return func(ctx context.Context, s session, body []byte) (proto.Message, error) {
		request := Request(new(M))
		if err := httpCallOf(ctx).DecodeJSON(body, request); err != nil {
			return nil, notRead(err)
		}
		return method(billetAPI{session: s}, ctx, request)
	}
}

// restAPI serves the routes.
type restAPI struct{ session }

func (a restAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route, err := findRoute(r)
	if err != nil {
		a.rememberUnrouted(r, err)
		writeError(w, err)
		return
	}
	method := strings.TrimPrefix(route.grpcMethod, "/")
	if route.call == nil {
		lines := &lineStream{w: w}
		lines.finish(a.serveCall(w, r, overREST, method, func(ctx context.Context, body []byte) error {
			lines.ctx = ctx
			return watchOverREST(a.session, body, lines)
		}))
		return
	}
	var reply proto.Message
	err = a.serveCall(w, r, overREST, method, func(ctx context.Context, body []byte) (err error) {
		defer arrivalOf(ctx).findNamespace(body)
		if route.httpMethod == http.MethodGet {
			body, err = queryAsJSON(r)
		} else if r.URL.RawQuery != "" && misplacesKey(r) {
			err = field.Path("key").Errorf("is not read from the URL; send it in the Idempotency-Key header")
		}
		if err != nil {
			return invalid(err)
		}
		reply, err = route.call(grpc.NewContextWithServerTransportStream(ctx, responseHeaders{route.grpcMethod, w.Header()}), a.session, body)
		return err
	})
	writeReply(w, reply, err)
}

func routeName(r *http.Request) string { return strings.ToLower(strings.TrimSuffix(r.URL.Path, "/")) }

func findRoute(r *http.Request) (route, error) {
	found, known := routes[routeName(r)]
	switch {
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
		return route{}, failure(codes.NotFound, billetv1.Failure_INVALID_REQUEST, "gRPC needs HTTP/2 and the allocator's --grpc-port")
	case !known:
		return route{}, failure(codes.NotFound, billetv1.Failure_INVALID_REQUEST,
			"there is no path "+spelling.Quote(r.URL.Path)+"; "+spelling.Hint(r.URL.Path, slices.Sorted(maps.Keys(routes))))
	case r.Method != found.httpMethod:
		return route{}, failure(codes.Unimplemented, billetv1.Failure_INVALID_REQUEST, "use "+found.httpMethod+" on "+r.URL.Path)
	}
	return found, nil
}

// misplacesKey notices a key in the query, which would otherwise leave the caller believing that its retries are safe.
func misplacesKey(r *http.Request) bool {
	for name := range r.URL.Query() {
		if spelling.Find(name, []string{"key", "idempotency-key"}) >= 0 {
			return true
		}
	}
	return false
}

// queryAsJSON lets a GET's parameters be read as strictly as a body.
func queryAsJSON(r *http.Request) ([]byte, error) {
	members := map[string]string{}
	for name, values := range r.URL.Query() {
		if len(slices.Compact(values)) > 1 {
			return nil, field.Path("").Errorf("parameter %s is given twice, with different values; keep one", spelling.Quote(name))
		}
		members[name] = values[0]
	}
	return json.Marshal(members)
}

// responseHeaders lets grpc.SetHeader and grpc.SetTrailer work on a REST call.
type responseHeaders struct {
	method string
	header http.Header
}

func (h responseHeaders) Method() string                  { return h.method }
func (h responseHeaders) SendHeader(md metadata.MD) error { return h.SetHeader(md) }
func (h responseHeaders) SetTrailer(md metadata.MD) error { return h.SetHeader(md) }

func (h responseHeaders) SetHeader(md metadata.MD) error {
	for name, values := range md {
		h.header[http.CanonicalHeaderKey(name)] = values
	}
	return nil
}

func writeError(w http.ResponseWriter, err error) { writeReply(w, nil, err) }

func writeReply(w http.ResponseWriter, reply proto.Message, failed error) {
	outcome := statusOf(failed)
	if failed != nil {
		reply = outcome.Proto()
		setRetryAfter(w, retryAfterSeconds(billetv1.FailureOf(failed)))
	}
	encoded, err := encodeJSON(reply)
	if err != nil {
		writeReply(w, nil, status.Errorf(codes.Internal, "encoding the reply: %q", err))
		return
	}
	writeJSON(w, runtime.HTTPStatusFromCode(outcome.Code()), encoded)
}

func encodeJSON(message proto.Message) ([]byte, error) {
	encoded, err := protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(message)
	var compact bytes.Buffer // protojson varies its spacing on purpose
	if err == nil {
		err = json.Compact(&compact, encoded)
	}
	return compact.Bytes(), err
}
