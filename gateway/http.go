package gateway

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/port"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

const timeoutHeader = "grpc-timeout"

// httpCall is an HTTP request's part of the budget.
type httpCall struct {
	*inflight.Call
	bodyRead bool
}

type httpCallKey struct{}

func httpCallOf(ctx context.Context) *httpCall { return ctx.Value(httpCallKey{}).(*httpCall) }

// counted makes every request count against the budget, whatever its path, and bounds the time that an unread body can linger.
func (s session) counted(next http.Handler, refuse func(http.ResponseWriter, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deadline := time.Now().Add(s.options.uploadTimeout)
		// An HTTP/2 stream ends with its handler. On HTTP/1, net/http would wait for the body before it answers, and for ever.
		mayLinger := r.ProtoMajor == 1 && r.ContentLength != 0
		if mayLinger {
			_ = http.NewResponseController(w).EnableFullDuplex()
		}
		var call httpCall
		var err error
		if call.Call, err = s.budget.Begin(s.caller.Name, port.HeaderBytes(r.Header)+len(r.RequestURI)); err != nil {
			s.rememberUnrouted(r, notRead(err))
			refuse(w, notRead(err))
		} else {
			defer call.End()
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), httpCallKey{}, &call)))
		}
		if mayLinger && !call.bodyRead {
			discardBody(w, r, deadline)
		}
	})
}

// discardBody sends the answer and lets the upload finish, since many clients read nothing until it has.
func discardBody(w http.ResponseWriter, r *http.Request, deadline time.Time) {
	const most = 16 * request.MaxBytes
	control := http.NewResponseController(w)
	_ = control.Flush()
	_ = control.SetReadDeadline(deadline)
	if _, err := io.CopyN(io.Discard, r.Body, most); !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler) // closes the connection, or the rest of the body would be read as a request
	}
}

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
			return notRead(err)
		}
		return call(ctx, body)
	})
}

func readBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	const whole field.Path = ""
	if coding := r.Header.Get("Content-Encoding"); coding != "" && spelling.Find(coding, []string{"identity", "utf-8"}) < 0 {
		return nil, whole.Errorf("Content-Encoding %s is not supported; send the body uncompressed", spelling.Quote(coding))
	}
	call := httpCallOf(r.Context())
	err = call.Upload(func() (err error) {
		if r.ContentLength < 0 {
			body, err = call.ReadAll(r.Body, request.MaxBytes)
		} else {
			body, err = call.Read(r.Body, r.ContentLength, request.MaxBytes)
		}
		return err
	}, func(error) { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) })
	if err != nil && !inflight.IsRefusal(err) {
		err = whole.Errorf("the body was cut short; send it again")
	}
	call.bodyRead = err == nil
	return body, err
}

// retryAfterSeconds is a Failure's pause, rounded up. It is 0 if there is none.
func retryAfterSeconds(failure *billetv1.Failure) int32 {
	return int32(min(max(math.Ceil(failure.GetRetryAfter().AsDuration().Seconds()), 0), math.MaxInt32))
}

func setRetryAfter(w http.ResponseWriter, seconds int32) {
	if seconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
	}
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
