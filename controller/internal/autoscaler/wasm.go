package autoscaler

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/wasm"
	"github.com/billet-project/billet/internal/sizing"
)

const (
	maxModules = 64
	// maxCompiling is low because compiling takes far more memory and CPU than running.
	maxCompiling = 2
	// maxSharedBytes is for all modules together, since they run in the controller's container.
	maxSharedBytes = 1 << 30
)

var moduleLimits = wasm.Limits{Start: time.Minute, Call: 10 * time.Second, ProcessBytes: 512 << 20, OutputBytes: maxReplyBytes}

// moduleSlots are the semaphores and the memory that all of a controller's modules share.
type moduleSlots struct {
	kept, compiling chan struct{}
	memory          *wasm.Budget
}

func newModuleSlots() moduleSlots {
	return moduleSlots{make(chan struct{}, maxModules), make(chan struct{}, maxCompiling), wasm.NewBudget(maxSharedBytes)}
}

// plugin is one Wasm policy. It keeps its module from the first call until one fails, or their context ends.
type plugin struct {
	policy *autoscalingv1.Wasm
	source endpoint
	slots  moduleSlots

	module *wasm.Module
	// unload ends the module and frees its slot.
	unload context.CancelFunc
}

func (p *plugin) call(ctx context.Context, fleet *agonesv1.Fleet) (answer sizing.Answer, err error) {
	request, err := newQuestion(fleet)
	if err != nil {
		return answer, err
	}
	if p.module == nil {
		if err := p.load(ctx); err != nil {
			return answer, err
		}
	}
	output, err := p.module.Call(request)
	if err == nil {
		answer, err = readAnswer(bytes.NewReader(output))
	}
	if err != nil {
		// The next try fetches it again, so a mended file is picked up.
		p.module.Close()
		p.unload()
		p.module = nil
	}
	return answer, err
}

func (p *plugin) load(ctx context.Context) (err error) {
	select {
	case p.slots.kept <- struct{}{}:
	default:
		return fmt.Errorf("the controller already runs %d modules, which is its limit; remove a Wasm policy, or use a Webhook", cap(p.slots.kept))
	}
	ctx, p.unload = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { <-p.slots.kept })
	defer func() {
		if err != nil {
			p.unload()
		}
	}()

	code, err := p.fetch(ctx)
	if err != nil {
		return fmt.Errorf("fetching the module: %w", err)
	}
	sum := sha256.Sum256(code)
	if actual := hex.EncodeToString(sum[:]); p.policy.Hash != "" && !strings.EqualFold(p.policy.Hash, actual) {
		return fmt.Errorf("the module's SHA-256 is %s, which is not the policy's hash; correct the hash or the file", actual)
	}
	select {
	case p.slots.compiling <- struct{}{}:
		defer func() { <-p.slots.compiling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	p.module, err = wasm.Start(ctx, code, cmp.Or(strings.TrimSpace(p.policy.Function), "scale"), p.policy.Config, moduleLimits, p.slots.memory)
	return err
}

func (p *plugin) fetch(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.source.url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // the next fetch is far off
	body, err := p.source.send(request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	code, err := io.ReadAll(io.LimitReader(body, wasm.MaxModuleBytes+1))
	if len(code) > wasm.MaxModuleBytes {
		return nil, fmt.Errorf("it is over %d MiB; build a smaller one", wasm.MaxModuleBytes>>20)
	}
	return code, err
}
