package sandbox

import (
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// The images that a region's Nodes run as processes.
const (
	SidecarImage = "billet-sidecar"
	GameImage    = "billet-udp-game"
	// NextSidecarImage runs Programs.NextSidecar.
	NextSidecarImage = "billet-sidecar-next"
)

// Programs are the paths of the binaries that regions run.
type Programs struct {
	Billet, Sidecar, Game string
	// GameArgs make Game play the example game, if it is a program that does more.
	GameArgs []string
	// NextSidecar is another version of Sidecar, for a controller that has been upgraded. It may be empty.
	NextSidecar string
}

// Images lets a node.Pool run the sidecar and the example game.
func (p Programs) Images() map[string]node.Program {
	sidecarArgs := []string{"--health-address=" + ports.Loopback, "--health-port=8080"}
	return map[string]node.Program{
		SidecarImage:     {Path: p.Sidecar, Args: sidecarArgs},
		NextSidecarImage: {Path: p.NextSidecar, Args: sidecarArgs},
		GameImage:        {Path: p.Game, Args: p.GameArgs, Env: []string{"HOST=" + ports.Loopback}},
	}
}
