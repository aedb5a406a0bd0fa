package node

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Pods have no network of their own, so every port that a Pod names is moved: to its host port if it
// has one, and otherwise to a port that no other Pod has. All of a Pod's containers agree on the move.

// movePorts rewrites the arguments --port=N and --…-port=N, and the variables PORT and …_PORT.
// An unset PORT stands for the container's first port.
func (p *pod) movePorts(spec corev1.Container, args []string, env map[string]string) (err error) {
	if _, set := env["PORT"]; !set {
		env["PORT"] = "7654" // the example game's default
		if len(spec.Ports) > 0 {
			env["PORT"] = strconv.Itoa(int(spec.Ports[0].ContainerPort))
		}
	}
	for name, value := range env {
		if name == "PORT" || strings.HasSuffix(name, "_PORT") {
			if env[name], err = p.moveText(value); err != nil {
				return err
			}
		}
	}
	for i, arg := range args {
		if flag, value, found := strings.Cut(arg, "="); found && strings.HasSuffix(flag, "-port") {
			if value, err = p.moveText(value); err != nil {
				return err
			}
			args[i] = flag + "=" + value
		}
	}
	return nil
}

func (p *pod) moveText(text string) (string, error) {
	declared, _ := strconv.ParseUint(text, 10, 16)
	if declared == 0 {
		return text, nil // not a port, or one that is switched off
	}
	moved, err := p.move(int32(declared))
	return strconv.Itoa(moved), err
}

func (p *pod) move(declared int32) (int, error) {
	for _, c := range p.containers {
		for _, port := range c.spec.Ports {
			if port.ContainerPort == declared && port.HostPort != 0 {
				return int(port.HostPort), nil
			}
		}
	}
	if _, moved := p.remapped[declared]; !moved {
		taken, err := p.pool.ports.Take(1)
		if err != nil {
			return 0, err
		}
		p.remapped[declared] = taken[0]
	}
	return p.remapped[declared], nil
}
