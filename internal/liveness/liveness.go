// Package liveness says whether the game in a Pod is alive. The pool offers only live games and the controller
// never ends one, so no caller is sent to a server that is about to be ended for the state of its game.
package liveness

const (
	// VersionAnnotation holds the version of Billet that made a Pod, unless its game is meant to restart. Controllers
	// of the first release put it on every Pod, and end any restarted game that has it, even during a match.
	VersionAnnotation = "billet.dev/version"
	// ReadyContainerAnnotation is where Agones without sidecar containers noted the container that became Ready.
	ReadyContainerAnnotation = "agones.dev/ready-container-id"
	// SidecarName names the SDK's container, Billet's or Agones's.
	SidecarName = "agones-gameserver-sidecar"
)

// Condition is what a game is still good for.
type Condition int

const (
	// Over ends the server in any state.
	Over Condition = iota
	// Retiring keeps a match or a reservation, but is never offered again. An unclaimed server is replaced.
	Retiring
	// Restarting is not offered until it runs again.
	Restarting
	// Alive may be offered.
	Alive
)

// PodStatus is the part of a Pod's status that matters here, under Kubernetes's own JSON names.
type PodStatus struct {
	Phase      string      `json:"phase"`
	Containers []Container `json:"containerStatuses"`
}

// Container is the status of an ordinary container, not an init container.
type Container struct {
	Name      string `json:"name"`
	ID        string `json:"containerID"`
	State     State  `json:"state"`
	LastState State  `json:"lastState"`
}

// State has neither field set while a container waits.
type State struct {
	Running    *struct{} `json:"running"`
	Terminated *struct{} `json:"terminated"`
}

// Pod is what a Pod says of its game.
type Pod struct {
	// Container names the game's container. If it is empty, any might be the game's.
	Container   string
	Annotations map[string]string
	Deleting    bool
	Status      PodStatus
}

// Game is a Pod reduced to what is worth keeping for every server.
type Game struct {
	finished, deleting bool
	// down means that it has exited and does not run now.
	down bool
	// restarted means that it has exited and runs again, as containerID.
	restarted   bool
	containerID string
	// runsOnce means that the Pod has VersionAnnotation.
	runsOnce bool
	// ordinarySidecar marks a Pod of Agones without sidecar containers.
	ordinarySidecar bool
}

// Game keeps the few facts about the Pod that Condition needs.
func (p Pod) Game() Game {
	game := Game{finished: p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed", deleting: p.Deleting}
	_, game.runsOnce = p.Annotations[VersionAnnotation]
	for _, c := range p.Status.Containers {
		game.ordinarySidecar = game.ordinarySidecar || c.Name == SidecarName
		exited := c.State.Terminated != nil || c.LastState.Terminated != nil
		switch {
		case !exited, p.Container != "" && c.Name != p.Container:
		case c.State.Running == nil:
			game.down = true
		default:
			game.restarted, game.containerID = true, c.ID
		}
	}
	return game
}

// Server holds the facts from outside the Pod's status that Condition needs.
type Server struct {
	// CalledReady is true from RequestReady on.
	CalledReady bool
	// ReadyContainer is the GameServer's ReadyContainerAnnotation.
	ReadyContainer string
	// Restarts is whether the restart policy covers the game's latest exit. It never decides whether a game is Alive.
	Restarts bool
}

// Condition judges the game.
func (g Game) Condition(server Server) Condition {
	// Agones without sidecar containers gave every Pod the policy Always, and allowed restarts only before Ready.
	pastRestarts := server.CalledReady && (g.ordinarySidecar || server.ReadyContainer != "")
	restartedSinceReady := g.restarted && server.CalledReady && server.ReadyContainer != "" && server.ReadyContainer != g.containerID
	unfitToRunAgain := g.runsOnce && (g.down || g.restarted)
	switch {
	case g.finished, restartedSinceReady:
		return Over
	case g.down && (g.deleting || pastRestarts || !server.Restarts):
		return Over
	case unfitToRunAgain && !server.Restarts:
		return Over
	case unfitToRunAgain, g.deleting:
		return Retiring
	case g.down:
		return Restarting
	}
	return Alive
}

// Offered reports whether the game of a Ready or Allocated server is Alive.
func (g Game) Offered(readyContainer string) bool {
	return g.Condition(Server{CalledReady: true, ReadyContainer: readyContainer}) == Alive
}
