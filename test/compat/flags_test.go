//go:build compat

package compat

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// command is a binary, or one of its verbs.
type command struct {
	binary string
	verb   []string
}

func (c command) String() string {
	return strings.Join(append([]string{filepath.Base(c.binary)}, c.verb...), " ")
}

// say returns what the command prints, given only this environment. Callers pass arguments that stop it before it acts.
func (c command) say(t *testing.T, env []string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, c.binary, slices.Concat(c.verb, args)...)
	process.Env = append([]string{}, env...)
	output, _ := process.CombinedOutput() // most are meant to fail
	require.NotEmpty(t, output, "%s", process)
	return string(output)
}

// help returns what follows the command's name in its usage. A verb that does not exist gets its parent's, which is not found.
func (c command) help(t *testing.T) (text string, found bool) {
	t.Helper()
	_, usage, _ := strings.Cut(c.say(t, nil, "--help"), "Usage")
	_, text, found = strings.Cut(usage, " "+c.String())
	return text, found
}

var (
	verbInHelp = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z][a-z]`)
	flagInHelp = regexp.MustCompile(`(?m)^  (?:-(\w),|   ) --([a-z0-9-]+)(?: ([^ \[]+))?(\[=)?`)
	variable   = regexp.MustCompile(`os\.(?:Getenv|LookupEnv)\("(\w+)"\)`)
)

// samples are values that only a flag of that type, or of a wider one, accepts.
var samples = map[string]string{
	"string": "any text", "strings": "one,two", "stringArray": `a="b",c`, "duration": "1m30s", "quantity": "32Mi", "json|yaml": "yaml",
	"int": "-70000", "int32": "-70000", "uint16": "65535", "uint32": "70000", "float": "0.5", "float32": "0.5",
}

// flag is one line of a command's help. A switch has no kind, or a value that may be left out.
type flag struct {
	name, shorthand, kind string
	isSwitch              bool
}

// usage is a released command, and the flags that its help lists.
type usage struct {
	command
	flags []flag
}

// usages follows a command's help down through all its verbs.
func usages(t *testing.T, c command) []usage {
	t.Helper()
	help, found := c.help(t)
	require.True(t, found, "%s has no help", c)
	all := []usage{{command: c}}
	for _, line := range flagInHelp.FindAllStringSubmatch(help, -1) {
		f := flag{name: line[2], shorthand: line[1], kind: line[3], isSwitch: line[3] == "" || line[4] != ""}
		require.True(t, f.kind == "" || samples[f.kind] != "", "%s --%s: add a sample of the type %s", c, f.name, f.kind)
		if f.name != "help" {
			all[0].flags = append(all[0].flags, f)
		}
	}
	for _, line := range verbInHelp.FindAllStringSubmatch(help, -1) {
		all = append(all, usages(t, command{c.binary, slices.Concat(c.verb, line[1:])})...)
	}
	return all
}

// spellings returns command lines that between them give every flag in every form. A switch ends its
// line, so that it shows if it has come to need a value.
func (u usage) spellings() [][]string {
	var valued []string
	var switches [][]string
	for _, f := range u.flags {
		names := []string{"--" + f.name}
		if f.shorthand != "" {
			names = append(names, "-"+f.shorthand)
		}
		for _, name := range names {
			if f.isSwitch {
				valued, switches = append(valued, name+"=false"), append(switches, []string{name})
			} else {
				valued = append(valued, name, samples[f.kind])
			}
		}
	}
	return append(switches, valued)
}

// refusals says what another binary does not accept of a released usage.
func (u usage) refusals(t *testing.T, binary string) (refusals []string) {
	t.Helper()
	c := command{binary, u.verb}
	if _, found := c.help(t); !found {
		return []string{fmt.Sprintf("%s: the verb is gone", u)}
	}
	for _, args := range u.spellings() {
		// Parsing stops at the first mistake, so a complaint about this flag shows that all before it were accepted.
		if said := c.say(t, nil, slices.Concat(args, []string{"--last", "--beyond"})...); !strings.Contains(said, "unknown flag: --last") {
			refusals = append(refusals, fmt.Sprintf("%s: %s", u, said))
		}
	}
	return refusals
}

// variablesRead finds the environment variables that a binary is seen to read, by giving them values that it repeats:
// as a default in its help, or in a complaint. The candidates are the flags' own variables, and those named.
func (u usage) variablesRead(t *testing.T, binary string, named []string) (seen []string) {
	t.Helper()
	probe := func(arg string, names ...string) {
		var env []string
		for _, name := range names {
			env = append(env, fmt.Sprintf(`%s=<%s>"`, name, strings.ToLower(name))) // the quote spoils a list too
		}
		said := command{binary, u.verb}.say(t, env, arg)
		for _, name := range names {
			if strings.Contains(said, "<"+strings.ToLower(name)+">") {
				seen = append(seen, name)
			}
		}
	}
	probe("--help", named...)
	// The commands that read flags from variables all have a log level, and refuse a bad one before they open anything.
	if slices.ContainsFunc(u.flags, func(f flag) bool { return f.name == "log-level" }) {
		var own []string
		for _, f := range u.flags {
			own = append(own, strings.ToUpper(strings.ReplaceAll(f.name, "-", "_")))
		}
		probe("--log-level=none-such", own...)
		for _, name := range named {
			probe("--log-level=none-such", name)
		}
	}
	return seen
}

// namedVariables are those that the released source spells out.
func namedVariables(t *testing.T) (names []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(released(t, "."), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, found := range variable.FindAllStringSubmatch(read(t, path), -1) {
				names = append(names, found[1])
			}
		}
		return err
	}))
	slices.Sort(names)
	return slices.Compact(names)
}

func TestFlags(t *testing.T) {
	t.Parallel()
	release, current, named := releasedPrograms(t), sandboxtest.Programs(t), namedVariables(t)
	for before, after := range map[string]string{release.Billet: current.Billet, release.Sidecar: current.Sidecar} {
		var flags int
		var variables []string
		all := usages(t, command{binary: before})
		for _, u := range all {
			assert.Empty(t, u.refusals(t, after))
			if wanted := u.variablesRead(t, before, named); len(wanted) > 0 {
				assert.Subset(t, u.variablesRead(t, after, named), wanted, "%s no longer reads a variable", u)
				variables = append(variables, wanted...)
			}
			flags += len(u.flags)
		}
		t.Logf("%s: %d commands, %d flags, %d variables", filepath.Base(before), len(all), flags, len(variables))
		require.NotZero(t, flags)
		require.NotEmpty(t, variables)
	}
}

// The released binary plays today's, and is asked for what it never had.
func TestFlagBreaksAreFound(t *testing.T) {
	t.Parallel()
	billet := releasedPrograms(t).Billet
	allocator := command{billet, []string{"allocator"}}
	for want, u := range map[string]usage{
		"the verb is gone":       {command: command{billet, []string{"trust", "forget"}}},
		"unknown flag: --colour": {allocator, []flag{{name: "colour", kind: "string"}}},
		"unknown shorthand":      {allocator, []flag{{name: "cluster-name", shorthand: "c", kind: "string"}}},
		"invalid argument":       {allocator, []flag{{name: "grpc-port", kind: "duration"}}},
		"unknown flag: --beyond": {allocator, []flag{{name: "cluster-name", isSwitch: true}}},
	} {
		assert.Contains(t, strings.Join(u.refusals(t, billet), "\n"), want)
	}

	u := usage{allocator, []flag{{name: "log-level"}, {name: "grpc-port"}, {name: "namespaces"}, {name: "colour"}}}
	assert.Equal(t, []string{"GRPC_PORT", "NAMESPACES"}, u.variablesRead(t, billet, []string{"BILLET_ENDPOINT"}))
	u = usage{command: command{billet, []string{"lookup"}}}
	assert.Equal(t, []string{"BILLET_ENDPOINT"}, u.variablesRead(t, billet, []string{"BILLET_ENDPOINT", "BILLET_COLOUR"}))
}
