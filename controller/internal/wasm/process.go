package wasm

import (
	"context"
	"crypto/rand"
	"encoding/gob"
	"fmt"
	"os"
	"strings"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
)

// processName is the name under which a copy of this program runs a module, and nothing else.
const processName = "billet-wasm-module"

// setup is the first request to a module's process. Each later one is the input of a call.
type setup struct {
	Code     []byte
	Function string
	Config   map[string]string
	Limits   Limits
}

type reply struct {
	Output []byte
	Error  string
}

// This is here, and not in main, so that it works in any program that embeds the controller.
func init() {
	if len(os.Args) == 1 && os.Args[0] == processName {
		requests, replies := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
		os.Stdout = os.Stderr // Extism prints some of its errors
		serve(requests, replies)
		os.Exit(1)
	}
}

// serve answers until the controller has gone.
func serve(requests *gob.Decoder, replies *gob.Encoder) {
	var s setup
	if requests.Decode(&s) != nil {
		return
	}
	// After an error no call comes. The process waits to be killed, since its exit could overtake the reply.
	plugin, err := s.load()
	if replies.Encode(newReply(nil, err)) != nil {
		return
	}
	for {
		var input []byte
		if requests.Decode(&input) != nil || replies.Encode(newReply(s.call(plugin, input))) != nil {
			return
		}
	}
}

// newReply leaves out the stack trace that follows an error's first line.
func newReply(output []byte, err error) reply {
	if err != nil {
		line, _, _ := strings.Cut(err.Error(), "\n")
		return reply{Error: fmt.Sprintf("%.*s", maxErrorRunes, strings.ToValidUTF8(line, "?"))}
	}
	return reply{Output: output}
}

// load allows no host and no path, so Extism's HTTP function and WASI's files refuse every request.
// The controller enforces the times. The longer ones here end a loop that has outlived it.
func (s *setup) load() (*extism.Plugin, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*s.Limits.Start)
	defer cancel()
	plugin, err := extism.NewPlugin(ctx, extism.Manifest{
		Wasm:    []extism.Wasm{extism.WasmData{Data: s.Code}},
		Config:  s.Config,
		Memory:  &extism.ManifestMemory{MaxPages: maxMemoryPages, MaxVarBytes: maxVarBytes},
		Timeout: uint64((s.Limits.Start + s.Limits.Call).Milliseconds()),
	}, extism.PluginConfig{
		EnableWasi:   true,
		ModuleConfig: wazero.NewModuleConfig().WithSysWalltime().WithSysNanotime().WithSysNanosleep().WithRandSource(rand.Reader),
	}, nil)
	s.Code = nil
	if err != nil {
		return nil, fmt.Errorf("the file is not an Extism plug-in that can run here: %w", err)
	}
	if !plugin.FunctionExists(s.Function) {
		return nil, fmt.Errorf("the module exports no function %.80q; set function to one that it has", s.Function)
	}
	plugin.SetLogger(func(extism.LogLevel, string) {})
	return plugin, nil
}

func (s *setup) call(plugin *extism.Plugin, input []byte) ([]byte, error) {
	switch code, output, err := plugin.Call(s.Function, input); {
	case err != nil:
		return nil, fmt.Errorf("the module failed: %w", err)
	case code != 0:
		return nil, fmt.Errorf("the module returned %d, not 0", code)
	case len(output) > s.Limits.OutputBytes:
		return nil, fmt.Errorf("the module's output is over the limit of %d bytes", s.Limits.OutputBytes)
	default:
		return output, nil
	}
}
