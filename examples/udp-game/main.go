// Command udp-game is the smallest useful game server: it answers each UDP packet.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/billet-project/billet/examples/udp-game/game"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := game.Run(ctx, game.OptionsFrom(os.Getenv))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "udp-game:", err)
		os.Exit(1)
	}
}
