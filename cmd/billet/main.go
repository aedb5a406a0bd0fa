// Command billet runs the allocator and the controllers, and holds the operator's verbs.
package main

import (
	"os"

	"github.com/billet-project/billet/cmd/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
