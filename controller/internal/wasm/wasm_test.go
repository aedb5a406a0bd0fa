package wasm

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/controller/internal/wasm/wasmtest"
)

var roomy = Limits{Start: time.Minute, Call: time.Minute, ProcessBytes: 512 << 20, OutputBytes: 100}

func run(t *testing.T, code []byte, input string, limits Limits) (string, error) {
	module, err := Start(t.Context(), code, "scale", map[string]string{"buffer": "five"}, limits, NewBudget(1<<30))
	if err != nil {
		return "", err
	}
	defer module.Close()
	output, err := module.Call([]byte(input))
	return string(output), err
}

func TestAModuleGetsItsInputAndConfigurationAndNoEnvironment(t *testing.T) {
	t.Parallel()
	for want, code := range map[string]wasmtest.Code{
		"question": wasmtest.Echo, "five": wasmtest.OutputConfig("buffer"), "": wasmtest.ReturnEnvironment,
	} {
		output, err := run(t, wasmtest.Module(code), "question", roomy)
		require.NoError(t, err)
		require.Equal(t, want, output)
	}
}

func TestABadModuleSaysWhy(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a module reached the network") }))
	t.Cleanup(site.Close)
	for name, tc := range map[string]struct {
		code []byte
		want string
	}{
		"a web page":   {[]byte("<html>"), "not an Extism plug-in"},
		"no function":  {[]byte("\x00asm\x01\x00\x00\x00"), `exports no function "scale"`},
		"a trap":       {wasmtest.Module(wasmtest.Trap), "the module failed: wasm error: unreachable"},
		"an error":     {wasmtest.Module(wasmtest.Fail("no \xff forecast\nat line 3")), "the module failed: no ? forecast"},
		"long output":  {wasmtest.Module(wasmtest.Output(strings.Repeat("x", 101))), "over the limit of 100 bytes"},
		"the network":  {wasmtest.Module(wasmtest.Get(site.URL)), "is not allowed"},
		"a directory":  {wasmtest.Module(wasmtest.ReturnDirectoryError), "returned 8, not 0"}, // EBADF
		"a big memory": {wasmtest.Module(wasmtest.GrowMemory(maxMemoryPages)), "returned 1, not 0"},
	} {
		_, err := run(t, tc.code, "{}", roomy)
		require.ErrorContains(t, err, tc.want, name)
		require.NotContains(t, err.Error(), "\n", name)
	}
}

func TestASlowModuleIsStopped(t *testing.T) {
	t.Parallel()
	slowCall, slowStart := roomy, roomy
	slowCall.Call, slowStart.Start = 100*time.Millisecond, 500*time.Millisecond
	_, err := run(t, wasmtest.Module(wasmtest.Loop), "{}", slowCall)
	require.ErrorContains(t, err, "did not answer within 100ms")
	_, err = run(t, wasmtest.ModuleThatNeverStarts(), "{}", slowStart)
	require.ErrorContains(t, err, "did not compile and start within 500ms")
}

func TestMemoryOutsideTheModulesPagesIsLimited(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports a process's memory")
	}
	limits := roomy
	limits.ProcessBytes = 128 << 20
	_, err := run(t, wasmtest.Module(wasmtest.GrowTable(24<<20), wasmtest.Loop), "{}", limits)
	require.ErrorContains(t, err, "needs over 128 MiB")
}

func TestPastTheSharedBudgetTheLargestModuleFailsAlone(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports a process's memory")
	}
	budget := NewBudget(1 << 30)
	start := func(code wasmtest.Code) *Module {
		module, err := Start(t.Context(), wasmtest.Module(code), "scale", nil, roomy, budget)
		require.NoError(t, err)
		t.Cleanup(module.Close)
		_, err = module.Call([]byte("{}"))
		require.NoError(t, err)
		return module
	}
	large, small := start(wasmtest.GrowTable(12<<20)), start(wasmtest.Echo)
	// A process's own size depends on the build, so the budget is set by what is measured: either fits, but not both.
	budget.mu.Lock()
	budget.bytes = privateBytes(large.pid) + privateBytes(small.pid)/2
	budget.mu.Unlock()

	_, err := small.Call([]byte("{}"))
	require.NoError(t, err)
	require.Error(t, large.life.Err(), "it is ended while idle")
	<-large.gone
	_, err = large.Call([]byte("{}"))
	require.ErrorContains(t, err, "together, and this is the largest")
	_, err = small.Call([]byte("{}"))
	require.NoError(t, err)
}

func TestAModuleKeepsItsStateUntilItsContextEnds(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	module, err := Start(ctx, wasmtest.Module(wasmtest.ReturnEarlierCalls), "scale", nil, roomy, NewBudget(1<<30))
	require.NoError(t, err)
	_, err = module.Call([]byte("{}"))
	require.NoError(t, err)
	_, err = module.Call([]byte("{}"))
	require.ErrorContains(t, err, "returned 1")

	cancel()
	<-module.gone
	_, err = module.Call([]byte("{}"))
	require.ErrorIs(t, err, context.Canceled)
}
