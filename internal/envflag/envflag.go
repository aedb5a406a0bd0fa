// Package envflag lets environment variables stand in for flags, as Agones's programs do.
package envflag

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// Apply sets each flag that the command line left out from its variable: --grpc-port from GRPC_PORT.
func Apply(flags *pflag.FlagSet) error {
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(name))
		// KUBECONFIG may list several files, which client-go's own loading rules handle.
		if flag.Changed || value == "" || flag.Name == "help" || flag.Name == "kubeconfig" {
			return
		}
		// Kubernetes gives every Pod HTTP_PORT=tcp://… if its namespace has a Service named "http".
		if strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://") {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			problems = append(problems, fmt.Errorf("environment variable %s: %w", name, err))
		}
	})
	return errors.Join(problems...)
}
