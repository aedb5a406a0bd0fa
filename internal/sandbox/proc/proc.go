// Package proc runs child processes that never outlive their parent, however it ends.
package proc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Spec says what to run.
type Spec struct {
	Path string
	Args []string
	// Env is the whole environment. Nothing is inherited, because Billet's programs read flags from variables.
	Env []string
	// Log is the file that output is appended to.
	Log string
}

// Process is a child, running or ended.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs a program in the background.
func Start(spec Spec) (*Process, error) {
	if err := os.MkdirAll(filepath.Dir(spec.Log), 0o700); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(spec.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append([]string{}, spec.Env...) // nil would inherit
	cmd.Stdout, cmd.Stderr = log, log
	return Launch(cmd)
}

// Launch starts a prepared command. It gets its own process group, so Ctrl-C reaches only the parent,
// which then ends its children in order.
func Launch(cmd *exec.Cmd) (*Process, error) {
	untie, err := startTied(cmd)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ExitCode tells how it ended
		untie()
		close(p.done)
	}()
	return p, nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ended reports whether the process has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// ExitCode waits for the end and returns the status as a shell would: 128 plus the signal, if one ended it.
func (p *Process) ExitCode() int {
	<-p.done
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signal() > 0 {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process and its own children at once, and waits for that.
func (p *Process) Kill() {
	if !p.Ended() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // it may have just ended
	}
	<-p.done
}

// Terminate asks the process to end, and does not wait.
func (p *Process) Terminate() {
	p.signal(syscall.SIGTERM)
	p.Thaw()
}

// Stop asks the process to end, kills it after grace, and returns its exit code.
func (p *Process) Stop(grace time.Duration) int {
	p.Terminate()
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
	return p.ExitCode()
}

// Freeze suspends the process. Its connections stay open and go unanswered.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has ended
}

// Tail returns the last lines of a log file.
func Tail(log string, lines int) string {
	text, err := os.ReadFile(log)
	if err != nil {
		return err.Error()
	}
	all := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	// Under load, the allocations' own lines would hide all that went wrong.
	all = slices.DeleteFunc(all, func(line []byte) bool { return bytes.Contains(line, []byte(`"msg":"allocation"`)) })
	return string(bytes.Join(all[max(0, len(all)-lines):], []byte("\n")))
}
