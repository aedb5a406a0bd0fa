// Package wasm runs Extism plug-ins that nobody has vouched for. A module gets no network, files or environment.
//
// Each runs in a process of its own, a copy of this program. Inside one process, nothing could stop a module's
// compiling, its recursion without a loop or the growth of its tables, and any of them would take the controller down.
package wasm

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// MaxModuleBytes is the size of the largest module.
const MaxModuleBytes = 16 << 20

const (
	// maxMemoryPages is 128 MiB of the module's own memory.
	maxMemoryPages = 2048
	maxVarBytes    = 1 << 20
	maxErrorRunes  = 500
	memoryCheck    = 10 * time.Millisecond
)

// Limits bound one module.
type Limits struct {
	// Start is the time to compile and set it up, and Call the time for one call.
	Start, Call time.Duration
	// ProcessBytes is all the memory that its process may use. Only Linux enforces it.
	ProcessBytes int
	OutputBytes  int
}

// Module is a plug-in, which keeps its state between calls. It takes one call at a time.
type Module struct {
	limits   Limits
	budget   *Budget
	pid      int
	requests *gob.Encoder
	replies  *gob.Decoder
	// life ends when the process is told to, and says why. gone is closed once it has.
	life context.Context
	kill context.CancelCauseFunc
	gone chan struct{}
}

// Start compiles a module and checks that it has the function. The module lives until ctx ends or it is closed.
func Start(ctx context.Context, code []byte, function string, config map[string]string, limits Limits, budget *Budget) (*Module, error) {
	m, err := spawn(ctx, limits)
	if err != nil {
		return nil, fmt.Errorf("starting a process for the module: %w", err)
	}
	m.budget = budget
	if _, err := m.exchange(setup{code, function, config, limits}, "compile and start", limits.Start); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func spawn(ctx context.Context, limits Limits) (*Module, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	m := &Module{limits: limits, gone: make(chan struct{})}
	m.life, m.kill = context.WithCancelCause(ctx)
	process := exec.CommandContext(m.life, program)
	process.Args = []string{processName}
	// This is the whole environment, so none of Extism's switches is set.
	process.Env = []string{"GOMAXPROCS=1", fmt.Sprint("GOMEMLIMIT=", limits.ProcessBytes/4*3)}
	input, inputErr := process.StdinPipe()
	output, outputErr := process.StdoutPipe()
	if err = errors.Join(inputErr, outputErr); err == nil {
		err = process.Start()
	}
	if err != nil {
		m.kill(err)
		return nil, err
	}
	m.pid, m.requests, m.replies = process.Process.Pid, gob.NewEncoder(input), gob.NewDecoder(output)
	go func() {
		defer close(m.gone)
		m.kill(fmt.Errorf("the module's process ended (%w); the module may be damaged, or out of memory", process.Wait()))
	}()
	return m, nil
}

// Call returns the function's output. After an error the module's state is unknown, so the caller closes it.
func (m *Module) Call(input []byte) ([]byte, error) {
	return m.exchange(input, "answer", m.limits.Call)
}

// Close ends the module's process and waits for it.
func (m *Module) Close() {
	m.kill(errors.New("the module is closed"))
	<-m.gone
}

func (m *Module) exchange(request any, task string, limit time.Duration) ([]byte, error) {
	done := make(chan struct{})
	defer close(done)
	go m.supervise(done, task, limit)

	var r reply
	if m.requests.Encode(request) != nil || m.replies.Decode(&r) != nil {
		<-m.life.Done() // at the latest when the time is up
		return nil, context.Cause(m.life)
	}
	if r.Error != "" {
		return nil, errors.New(r.Error)
	}
	m.budget.charge(m, privateBytes(m.pid)) // a quick call ends before any check
	return r.Output, context.Cause(m.life)
}

// supervise kills the process if it passes a limit before done is closed. Between calls it runs none of the module's code.
func (m *Module) supervise(done <-chan struct{}, task string, limit time.Duration) {
	late, check := time.After(limit), time.Tick(memoryCheck)
	for {
		select {
		case <-done:
			return
		case <-late:
			m.kill(fmt.Errorf("the module did not %s within %v; make it smaller or quicker", task, limit))
		case <-check:
			used := privateBytes(m.pid)
			if used > m.limits.ProcessBytes {
				m.kill(fmt.Errorf("the module needs over %d MiB of memory to %s; make it use less", m.limits.ProcessBytes>>20, task))
			}
			m.budget.charge(m, used)
		}
	}
}

// privateBytes is a process's memory without the program's file, which it shares. It is 0 where there is no /proc.
func privateBytes(pid int) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return 0
	}
	var size, resident, shared int
	if _, err := fmt.Sscan(string(text), &size, &resident, &shared); err != nil {
		return 0
	}
	return (resident - shared) * os.Getpagesize()
}
