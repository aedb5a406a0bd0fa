package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

var exampleLine = regexp.MustCompile(`(?m)^(?: *|\$ |.*\| )billet ([^#>|\n]*)`)

// requireParses holds each billet command in a text to the real verbs, flags and arguments.
func requireParses(t *testing.T, text string) {
	t.Helper()
	examples := exampleLine.FindAllStringSubmatch(text, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		cmd, args, err := newRoot().Find(strings.Fields(example[1]))
		require.NoError(t, err, example[0])
		require.NoError(t, cmd.ParseFlags(args), example[0])
		require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), example[0])
		require.NoError(t, cmd.ValidateRequiredFlags(), example[0])
		require.NoError(t, cmd.ValidateFlagGroups(), example[0])
	}
}

func TestEachOperatorVerbHasExamplesThatParse(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		t.Run(cmd.CommandPath(), func(t *testing.T) { requireParses(t, cmd.Example) })
		for _, child := range cmd.Commands() {
			if child.GroupID != "" || cmd.HasParent() {
				check(child)
			}
		}
	}
	check(newRoot())
}

func TestTheManualsCommandsParse(t *testing.T) {
	for _, page := range []string{"cli.md", "trust.md"} {
		text, err := os.ReadFile("../../../docs/" + page)
		require.NoError(t, err)
		requireParses(t, string(text))
	}
}
