package gateway

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// lastWriteTimeout is how long a caller that has stopped reading is kept, so that it can learn why its stream ended.
const lastWriteTimeout = 5 * time.Minute

func watchOverREST(s session, body []byte, lines *lineStream) error {
	request, call := &billetv1.WatchMatchesRequest{}, httpCallOf(lines.ctx)
	if err := call.DecodeJSON(body, request); err != nil {
		return notRead(err)
	}
	// From here on it is a watch: it needs none of the calls' budget, and a shutdown does not wait for it.
	call.End()
	s.activity.end()
	defer s.activity.begin()
	stream := &grpc.GenericServerStream[billetv1.WatchMatchesRequest, billetv1.WatchMatchesResponse]{ServerStream: lines}
	return billetAPI{session: s}.WatchMatches(request, stream)
}

// lineStream is a gRPC stream as the OpenAPI file describes it: a line of JSON for each result, and one for the error that ends it.
type lineStream struct {
	ctx     context.Context
	w       http.ResponseWriter
	started bool
}

func (l *lineStream) Context() context.Context { return l.ctx }

func (l *lineStream) SendMsg(message any) error { return l.write("result", message.(proto.Message)) }

// RecvMsg and the methods for metadata complete grpc.ServerStream. The request has been read, and no watch has metadata.
func (*lineStream) RecvMsg(any) error            { return http.ErrBodyReadAfterClose }
func (*lineStream) SetHeader(metadata.MD) error  { return http.ErrNotSupported }
func (*lineStream) SendHeader(metadata.MD) error { return http.ErrNotSupported }
func (*lineStream) SetTrailer(metadata.MD)       {}

func (l *lineStream) write(member string, message proto.Message) error {
	encoded, err := encodeJSON(message)
	if err != nil {
		return err
	}
	if !l.started {
		l.started = true
		l.w.Header().Set("Content-Type", "application/json")
		l.w.Header().Set("X-Content-Type-Options", "nosniff")
		l.w.Header().Set("Cache-Control", "no-store")
		l.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold lines back
	}
	control := http.NewResponseController(l.w)
	_ = control.SetWriteDeadline(time.Now().Add(lastWriteTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // it fails only if the connection has
	if _, err := l.w.Write(append(append([]byte(`{"`+member+`":`), encoded...), "}\n"...)); err != nil {
		return context.Canceled // the caller has left
	}
	if control.Flush() != nil {
		return context.Canceled
	}
	return nil
}

// finish answers as any other call would, if nothing has been sent.
func (l *lineStream) finish(err error) {
	switch {
	case err == nil:
	case l.started:
		_ = l.write("error", statusOf(err).Proto()) // the caller may have left
	default:
		writeError(l.w, err)
	}
}
