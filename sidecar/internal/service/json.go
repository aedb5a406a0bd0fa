package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/internal/textfile"
)

// body is a request's JSON object, by key.
type body map[string]json.RawMessage

// readBody treats no body as an empty object.
func readBody(r *http.Request) (body, error) {
	raw, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the body: %w", err)
	}
	if len(raw) > maxRequestBytes {
		return nil, fmt.Errorf("the body is over the limit of %d bytes", maxRequestBytes)
	}
	text, err := textfile.DecodeBody(raw)
	if err != nil {
		return nil, fmt.Errorf("the body: %w", err)
	}
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return nil, nil
	}
	var fields body
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, fmt.Errorf("the body must be one JSON object: %w", err)
	}
	return fields, nil
}

// fill sets the message's fields. Unknown keys are ignored, so a known one is matched in any letter case:
// otherwise {"Seconds": 5} would reserve a server for ever.
func (b body) fill(message proto.Message) error {
	known := body{}
	fields := message.ProtoReflect().Descriptor().Fields()
	for key, value := range b {
		for i := range fields.Len() {
			name := string(fields.Get(i).Name())
			if fold(key) != fold(name) {
				continue
			}
			if known[name] != nil {
				return fmt.Errorf("the body sets %s under two spellings; keep one", name)
			}
			known[name] = value
		}
	}
	text, _ := json.Marshal(known) // each value has just been parsed
	return protojson.Unmarshal(text, message)
}

func fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", ""))
}

// encode gives compact JSON, where protojson alone varies its spaces from build to build.
func encode(message proto.Message) ([]byte, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

// respond writes the reply or, if there is one, the error.
func respond(w http.ResponseWriter, reply proto.Message, err error) {
	code := http.StatusOK
	if err != nil {
		failure := status.Convert(err)
		reply, code = failure.Proto(), runtime.HTTPStatusFromCode(failure.Code())
	}
	text, err := encode(reply)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(text) // the game has left
}
