package service

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/coder/websocket"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/api/sdk/beta"
)

// REST returns the handler for the SDK's HTTP paths. It calls the service directly, with no second hop.
func (s *Service) REST() (http.Handler, error) {
	mux := runtime.NewServeMux()
	var problems []error
	for route, handler := range map[string]runtime.HandlerFunc{
		"POST /ready":              unary(s.Ready),
		"POST /allocate":           unary(s.Allocate),
		"POST /shutdown":           unary(s.Shutdown),
		"POST /reserve":            unary(s.Reserve),
		"POST /health":             s.serveHealth,
		"GET /gameserver":          unary(s.GetGameServer),
		"GET /watch/gameserver":    s.serveWatch,
		"PUT /metadata/label":      unary(s.SetLabel),
		"PUT /metadata/annotation": unary(s.SetAnnotation),

		"GET /v1beta1/counters/{name}":           unary(s.GetCounter),
		"PATCH /v1beta1/counters/{name}":         unary(s.patchCounter),
		"GET /v1beta1/lists/{name}":              unary(s.GetList),
		"PATCH /v1beta1/lists/{name}":            s.servePatchList,
		"POST /v1beta1/lists/{name}:addValue":    unary(s.AddListValue),
		"POST /v1beta1/lists/{name}:removeValue": unary(s.RemoveListValue),

		"POST /alpha/player/connect":             unary(s.PlayerConnect),
		"POST /alpha/player/disconnect":          unary(s.PlayerDisconnect),
		"PUT /alpha/player/capacity":             unary(s.SetPlayerCapacity),
		"GET /alpha/player/capacity":             unary(s.GetPlayerCapacity),
		"GET /alpha/player/count":                unary(s.GetPlayerCount),
		"GET /alpha/player/connected":            unary(s.GetConnectedPlayers),
		"GET /alpha/player/connected/{playerID}": unary(s.IsPlayerConnected),
	} {
		method, pattern, _ := strings.Cut(route, " ")
		problems = append(problems, mux.HandlePath(method, pattern, handler))
	}
	return mux, errors.Join(problems...)
}

// unary serves a call whose request is the body, with the path's fields in place of the body's.
func unary[Request any, Pointer interface {
	*Request
	proto.Message
}, Reply proto.Message](call func(context.Context, Pointer) (Reply, error)) runtime.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request, path map[string]string) {
		request := Pointer(new(Request))
		if _, err := readRequest(r, path, request); err != nil {
			respond(w, nil, invalid(err))
			return
		}
		reply, err := call(r.Context(), request)
		respond(w, reply, err)
	}
}

func readRequest(r *http.Request, path map[string]string, request proto.Message) (body, error) {
	fields, err := readBody(r)
	if err != nil {
		return nil, err
	}
	if err := fields.fill(request); err != nil {
		return nil, err
	}
	for field, value := range path {
		if err := runtime.PopulateFieldFromPath(request, field, value); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (s *Service) patchCounter(ctx context.Context, update *beta.CounterUpdateRequest) (*beta.Counter, error) {
	return s.UpdateCounter(ctx, &beta.UpdateCounterRequest{CounterUpdateRequest: update})
}

// servePatchList takes the mask from the query, or else from the keys in the body.
func (s *Service) servePatchList(w http.ResponseWriter, r *http.Request, path map[string]string) {
	list := &beta.List{}
	fields, err := readRequest(r, path, list)
	if err != nil {
		respond(w, nil, invalid(err))
		return
	}
	mask := &fieldmaskpb.FieldMask{Paths: slices.Sorted(maps.Keys(fields))}
	for key, values := range r.URL.Query() {
		if paths := strings.Join(values, ","); fold(key) == "updatemask" && paths != "" {
			mask.Paths = strings.Split(paths, ",")
		}
	}
	reply, err := s.UpdateList(r.Context(), &beta.UpdateListRequest{List: list, UpdateMask: mask})
	respond(w, reply, err)
}

// serveHealth counts the request as a ping, and each object in its body, which may be a long stream.
func (s *Service) serveHealth(w http.ResponseWriter, r *http.Request, _ map[string]string) {
	s.pinged()
	stream := bufio.NewReaderSize(r.Body, 64)
	if char, _, err := stream.ReadRune(); err == nil && char != '\ufeff' {
		_ = stream.UnreadRune() // cannot fail after a read
	}
	limited := &io.LimitedReader{R: stream}
	for pings := json.NewDecoder(limited); ; s.pinged() {
		limited.N = maxRequestBytes
		if err := pings.Decode(&struct{}{}); errors.Is(err, io.EOF) {
			respond(w, &sdk.Empty{}, nil)
			return
		} else if err != nil {
			respond(w, nil, invalid(fmt.Errorf("the body must be JSON objects, such as {}: %w", err)))
			return
		}
	}
}

// serveWatch sends one line, or one WebSocket message, for each version.
func (s *Service) serveWatch(w http.ResponseWriter, r *http.Request, _ map[string]string) {
	ctx := r.Context()
	send := func(update []byte) error {
		w.Header().Set("Content-Type", "application/json")
		if _, err := w.Write(append(update, '\n')); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		// Game engines send all sorts of origins, and the port is the Pod's own.
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
		if err != nil {
			return // Accept has answered
		}
		defer func() { _ = socket.CloseNow() }()
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		go func() {
			defer cancel()
			discardMessages(ctx, socket)
		}()
		send = func(update []byte) error { return socket.Write(ctx, websocket.MessageText, update) }
	}
	// The watch ends only when the game leaves or the sidecar stops, so nobody is left to tell.
	_ = s.watch(ctx, func(server *sdk.GameServer) error {
		text, err := encode(server)
		if err != nil {
			return err
		}
		return send(fmt.Appendf(nil, `{"result":%s}`, text))
	})
}

// discardMessages reads until the socket closes. Reading answers pings, and some games send keepalive text.
func discardMessages(ctx context.Context, socket *websocket.Conn) {
	for {
		if _, _, err := socket.Read(ctx); err != nil {
			return
		}
	}
}
