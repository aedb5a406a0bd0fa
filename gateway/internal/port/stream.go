package port

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// Stream is the undecoded request of a gRPC call, on either transport.
//
// gRPC's RecvMsg takes in a whole message before its caller learns the size, cannot time out, and answers errors by itself.
// So a Stream goes beneath it, to methods that gRPC's transport exports but grpc.ServerTransportStream does not list.
type Stream struct {
	// Reader gives the length-prefixed messages. Bytes that are not read stay within HTTP/2's flow control.
	io.Reader
	HeaderBytes int

	transport transportStream
}

type transportStream interface {
	// ReadMessageHeader fills a buffer of any length, and widens the stream's window to fit it.
	ReadMessageHeader([]byte) error
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// StreamOf takes the context of a gRPC handler, which must then not call RecvMsg.
func StreamOf(ctx context.Context) (Stream, error) {
	transport, ok := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if !ok {
		return Stream{}, fmt.Errorf("gRPC %s does not let the gateway read a request's bytes; build with the version in Billet's go.mod",
			grpc.Version)
	}
	stream, _ := ctx.Value(streamKey{}).(Stream)
	if stream.transport = transport; stream.Reader == nil {
		stream.Reader = transportReader{transport}
	}
	return stream, nil
}

// Encoding names the compression that the client declared.
func (s Stream) Encoding() string { return s.transport.RecvCompress() }

// Abort answers the call now, which fails a Read in progress.
func (s Stream) Abort(answer error) {
	_ = s.transport.WriteStatus(status.Convert(answer)) // it fails only if the call has ended
}

type transportReader struct{ transportStream }

func (r transportReader) Read(into []byte) (int, error) {
	if err := r.ReadMessageHeader(into); err != nil {
		return 0, err
	}
	return len(into), nil
}

// streamKey holds what the transport knows of a Stream, before the handler runs.
type streamKey struct{}

// withBodyAside hides the body from gRPC, which over net/http would read all of it into memory, wanted or not.
func withBodyAside(r *http.Request) *http.Request {
	stream := Stream{Reader: r.Body, HeaderBytes: HeaderBytes(r.Header)}
	r = r.WithContext(context.WithValue(r.Context(), streamKey{}, stream))
	r.Body = http.NoBody
	return r
}

func noteHeaderBytes(ctx context.Context, call *tap.Info) (context.Context, error) {
	return context.WithValue(ctx, streamKey{}, Stream{HeaderBytes: HeaderBytes(call.Header)}), nil
}

// HeaderBytes is the size of a call's headers, as HTTP/2 reckons it.
func HeaderBytes(headers map[string][]string) (size int) {
	const perValue = 32
	for name, values := range headers {
		for _, value := range values {
			size += len(name) + len(value) + perValue
		}
	}
	return size
}
