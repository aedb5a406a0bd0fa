//go:build compat

package compat

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// goBreaks returns apidiff's incompatible changes between two copies of a module. It leaves internal packages out by itself.
func goBreaks(t *testing.T, before, after string) (breaks []string) {
	t.Helper()
	apidiff := run(t, today(t, "tools"), "go", "tool", "-n", "apidiff")
	module, exports := run(t, before, "go", "list", "-m"), filepath.Join(t.TempDir(), "exports")
	run(t, before, apidiff, "-m", "-w", exports, module)
	harmless := harmlessChanges(t, before, module)
	for line := range strings.Lines(run(t, after, apidiff, "-m", "-incompatible", exports, module)) {
		change := strings.TrimPrefix(strings.TrimSpace(line), "- ")
		if !slices.ContainsFunc(harmless, func(pattern *regexp.Regexp) bool { return pattern.MatchString(change) }) {
			breaks = append(breaks, change)
		}
	}
	return breaks
}

var clientInterface = regexp.MustCompile(`(?m)^type (\w+Client) interface \{`)

// harmlessChanges match what apidiff says of a new RPC, which adds a method to a generated client's interface,
// and of packages that nobody can import: commands, and folders of tests.
func harmlessChanges(t *testing.T, dir, module string) (patterns []*regexp.Regexp) {
	t.Helper()
	for line := range strings.Lines(run(t, dir, "go", "list", "-f", `{{.ImportPath}} {{.Name}} {{join .GoFiles " "}}`, "./...")) {
		words := strings.Fields(line)
		path, name, files := words[0], words[1], words[2:]
		folder := "." + strings.TrimPrefix(path, module)
		if name == "main" || len(files) == 0 {
			patterns = append(patterns, regexp.MustCompile(`^(package `+regexp.QuoteMeta(path)+`:|`+regexp.QuoteMeta(folder)+`\.)`))
		}
		for _, file := range files {
			if !strings.HasSuffix(file, "_grpc.pb.go") {
				continue
			}
			for _, found := range clientInterface.FindAllStringSubmatch(read(t, filepath.Join(dir, folder, file)), -1) {
				patterns = append(patterns, regexp.MustCompile(`^`+regexp.QuoteMeta(folder+"."+found[1])+`\.\w+: added$`))
			}
		}
	}
	return patterns
}

func TestGoAPI(t *testing.T) {
	t.Parallel()
	breaks := goBreaks(t, released(t, "."), today(t, "."))
	require.Empty(t, strings.Join(breaks, "\n"), "programs written against the release would not compile")
}

func TestGoBreaksAreFound(t *testing.T) {
	t.Parallel()
	before, after := t.TempDir(), t.TempDir()
	for file, versions := range map[string][2]string{
		"go.mod": {"module example.com/m\ngo 1.26", "module example.com/m\ngo 1.26"},
		"api/api_grpc.pb.go": {
			"package api\ntype GameClient interface { Kept(); Dropped() }",
			"package api\ntype GameClient interface { Kept(); NewRPC() }",
		},
		"api/api.go": {
			"package api\ntype OwnClient interface { Own() }\ntype Options struct { Size int }",
			"package api\ntype OwnClient interface { Own(); More() }\ntype Options struct { Size uint; Extra bool }",
		},
		"gone/gone.go":     {"package gone", ""},
		"internal/x/x.go":  {"package x\nfunc Old() {}", "package x"},
		"cmd/tool/main.go": {"package main\nfunc Old() {}\nfunc main() {}", "package main\nfunc main() {}"},
	} {
		write(t, filepath.Join(before, file), versions[0])
		if versions[1] != "" {
			write(t, filepath.Join(after, file), versions[1])
		}
	}
	require.ElementsMatch(t, []string{
		"./api.GameClient.Dropped: removed",
		"./api.OwnClient.More: added",
		"./api.Options.Size: changed from int to uint",
		"package example.com/m/gone: removed",
	}, goBreaks(t, before, after))
}
