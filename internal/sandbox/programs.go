package sandbox

import (
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// The images that a region's Nodes run as processes.
const (
	SidecarImage = "billet-sidecar"
	GameImage    = "billet-udp-game"
)

// Programs are the paths of the binaries that regions run.
type Programs struct {
	Billet, Sidecar, Game string
	// GameArgs make Game play the example game, if it is a program that does more.
	GameArgs []string
}

// Images lets a node.Pool run the sidecar and the example game.
func (p Programs) Images() map[string]node.Program {
	return map[string]node.Program{
		SidecarImage: {Path: p.Sidecar, Args: []string{"--health-address=" + ports.Loopback, "--health-port=8080"}},
		GameImage:    {Path: p.Game, Args: p.GameArgs, Env: []string{"HOST=" + ports.Loopback}},
	}
}
