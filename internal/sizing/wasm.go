package sizing

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// wasmSizer is the Wasm policy, whose module answers as a webhook does.
type wasmSizer struct {
	path string
	wasm *autoscalingv1.Wasm
}

func newWasmSizer(path string, wasm *autoscalingv1.Wasm) (sizer, error) {
	if wasm.From.URL == nil {
		return nil, invalid("%s.wasm.from.url: required; give the url or service that serves the module", path)
	}
	if _, err := TrustedRoots(wasm.From.URL); err != nil {
		return nil, invalid("%s.wasm.from.url.caBundle: %v", path, err)
	}
	if hash, err := hex.DecodeString(wasm.Hash); wasm.Hash != "" && (err != nil || len(hash) != sha256.Size) {
		return nil, invalid("%s.wasm.hash: must be the module's SHA-256, as 64 hexadecimal digits", path)
	}
	return wasmSizer{path, wasm}, nil
}

func (w wasmSizer) size(in Inputs) (Target, time.Time, error) {
	answer, again, err := in.ModuleAnswer(w.path, w.wasm)
	return answer.target(in.Fleet), again, err
}
