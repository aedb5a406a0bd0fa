package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

const (
	timeoutHeader = "grpc-timeout"
	// bodyTimeout bounds the upload, but not the work that follows.
	bodyTimeout = 10 * time.Second
)

// serveCall gives an HTTP request what a gRPC call has: metadata, the caller's deadline, and its message in hand.
func (s session) serveCall(
	w http.ResponseWriter, r *http.Request, over protocol, method string, call func(ctx context.Context, body []byte) error,
) error {
	headers := metadata.MD{}
	for _, name := range []string{request.KeyHeader, "traceparent", "tracestate"} {
		headers.Set(name, r.Header.Values(name)...)
	}
	return s.observe(metadata.NewIncomingContext(r.Context(), headers), over, method, func(ctx context.Context) error {
		if text := strings.TrimSpace(r.Header.Get(timeoutHeader)); text != "" {
			timeout, err := parseTimeout(text)
			if err != nil {
				return invalid(err)
			}
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		body, err := readBody(w, r)
		if err != nil {
			return invalid(err)
		}
		return call(ctx, body)
	})
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	const whole field.Path = ""
	if coding := r.Header.Get("Content-Encoding"); coding != "" && spelling.Find(coding, []string{"identity", "utf-8"}) < 0 {
		return nil, whole.Errorf("Content-Encoding %s is not supported; send the body uncompressed", spelling.Quote(coding))
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, request.MaxBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, whole.Errorf("the body is over the limit of %d bytes", request.MaxBytes)
	} else if err != nil {
		return nil, whole.Errorf("the body did not arrive in full within %s; send it again", bodyTimeout)
	}
	// Left in place, the deadline would cancel a call that waits.
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// parseTimeout reads gRPC's form, in which m is milliseconds, and Go's where the two cannot be confused.
func parseTimeout(text string) (time.Duration, error) {
	units := map[byte]string{'H': "h", 'M': "m", 'S': "s", 'm': "ms", 'u': "us", 'n': "ns"}
	last := len(text) - 1
	goForm := text
	if unit, known := units[text[last]]; known && strings.Trim(text[:last], "0123456789.") == "" {
		goForm = text[:last] + unit
	}
	timeout, err := time.ParseDuration(goForm)
	if err != nil || timeout <= 0 {
		return 0, field.Path(timeoutHeader).Errorf("%s is not a timeout; write 2S for seconds or 500m for milliseconds", spelling.Quote(text))
	}
	return timeout, nil
}

func writeJSON(w http.ResponseWriter, code int, body []byte) {
	body = append(body, '\n')
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = w.Write(body) // a caller who has left finds the server again by its key
}
