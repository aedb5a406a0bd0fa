package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/billet-project/billet/internal/sandbox/proc"
)

// Service is one of Billet's processes. It keeps its ports and its log from one run to the next.
type Service struct {
	// Addr is an allocator's own gRPC and REST address, which no link or balancer stands before.
	Addr string
	// HealthAddr serves /live, /ready and /metrics.
	HealthAddr string
	// ConsoleAddr serves an allocator's console.
	ConsoleAddr string

	name    string
	spec    proc.Spec
	process atomic.Pointer[proc.Process]
	// ready is what the last health check found.
	ready atomic.Bool
}

// Start runs the process if it is not running, and waits until it says it is ready.
func (s *Service) Start(ctx context.Context) error {
	process := s.process.Load()
	if process == nil || process.Ended() {
		var err error
		if process, err = proc.Start(s.spec); err != nil {
			return err
		}
		s.process.Store(process)
		go s.checkHealth(process)
	}
	return Await(ctx, s.name, func(ctx context.Context) error {
		if process.Ended() {
			return backoff.Permanent(fmt.Errorf("it exited with status %d:\n%s", process.ExitCode(), proc.Tail(s.spec.Log, 10)))
		}
		return s.probe(ctx)
	})
}

func (s *Service) checkHealth(process *proc.Process) {
	for {
		select {
		case <-process.Done():
			return
		case <-time.After(500 * time.Millisecond):
			_ = s.probe(context.Background())
		}
	}
}

func (s *Service) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := s.get(ctx, "/ready")
	s.ready.Store(err == nil)
	return err
}

// Kill ends the process with SIGKILL, and waits.
func (s *Service) Kill() {
	if process := s.process.Load(); process != nil {
		process.Kill()
	}
}

// Stop ends the process as Kubernetes would, with SIGTERM and 30 seconds of grace. It fails unless the exit is clean.
func (s *Service) Stop() error {
	if code := s.process.Load().Stop(30 * time.Second); code != 0 {
		return fmt.Errorf("%s exited with status %d", s.name, code)
	}
	return nil
}

// Replace stops the process, and starts the given binary in its place, as an upgrade does. args follow the flags that it had.
func (s *Service) Replace(ctx context.Context, billet string, args ...string) error {
	if err := s.Stop(); err != nil {
		return err
	}
	s.spec.Path, s.spec.Args = billet, append(s.spec.Args, args...)
	return s.Start(ctx)
}

// Freeze suspends the process. Its connections stay open and go unanswered.
func (s *Service) Freeze() { s.process.Load().Freeze() }

// Thaw resumes a frozen process.
func (s *Service) Thaw() { s.process.Load().Thaw() }

// PID is the id of the latest run.
func (s *Service) PID() int { return s.process.Load().PID() }

// Log is the path of the file that holds the output of every run.
func (s *Service) Log() string { return s.spec.Log }

// Metrics returns the process's metrics in Prometheus's text format.
func (s *Service) Metrics(ctx context.Context) (string, error) { return s.get(ctx, "/metrics") }

func (s *Service) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.HealthAddr+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// balancer spreads connections over replicas in turn, as a region's load balancer does.
type balancer struct {
	replicas []*Service
	turn     atomic.Uint32
}

// dial tries the replicas that pass their health check, and only then the others.
func (b *balancer) dial(ctx context.Context) (net.Conn, error) {
	first := int(b.turn.Add(1))
	for _, ready := range []bool{true, false} {
		for i := range b.replicas {
			if replica := b.replicas[(first+i)%len(b.replicas)]; replica.ready.Load() || !ready {
				if conn, err := new(net.Dialer).DialContext(ctx, "tcp", replica.Addr); err == nil {
					return conn, nil
				}
			}
		}
	}
	return nil, errors.New("no replica accepts connections")
}
