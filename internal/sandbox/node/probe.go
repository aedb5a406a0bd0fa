package node

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
)

// probe is a liveness probe, aimed at loopback whatever host it names.
type probe struct {
	*corev1.Probe
	addr string
}

// liveness returns nil unless the container has an HTTP or TCP liveness probe.
func (p *pod) liveness(spec corev1.Container) (*probe, error) {
	var port intstr.IntOrString
	switch declared := spec.LivenessProbe; {
	case declared != nil && declared.HTTPGet != nil:
		port = declared.HTTPGet.Port
	case declared != nil && declared.TCPSocket != nil:
		port = declared.TCPSocket.Port
	default:
		return nil, nil
	}
	for _, named := range spec.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			port = intstr.FromInt32(named.ContainerPort)
		}
	}
	moved, err := p.move(port.IntVal)
	return &probe{spec.LivenessProbe, ports.Addr(moved)}, err
}

// enforce stops the process once it has failed enough probes in a row.
func (p *pod) enforce(probe *probe, process *proc.Process) {
	wait := probe.InitialDelaySeconds
	for failures := int32(0); failures < probe.FailureThreshold; wait = probe.PeriodSeconds {
		select {
		case <-process.Done():
			return
		case <-time.After(time.Duration(wait) * time.Second):
		}
		if failures++; p.machine.paused.Load() || p.deleteBy.Load() != nil || probe.passes(p.ctx) {
			failures = 0
		}
	}
	process.Stop(p.grace())
}

func (p *probe) passes(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(p.TimeoutSeconds)*time.Second)
	defer cancel()
	if p.HTTPGet == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.addr)
		return err == nil && conn.Close() == nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.addr+"/"+strings.TrimPrefix(p.HTTPGet.Path, "/"), nil)
	if err != nil {
		return false
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request) // follows no redirect and no proxy
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}
