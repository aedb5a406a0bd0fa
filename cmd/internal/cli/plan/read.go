// Package plan checks files of policies and FleetRollouts without a cluster, and shows where they would send traffic and releases.
package plan

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/internal/textfile"
	"github.com/billet-project/billet/internal/yamlfile"
)

const (
	policyKind = "GameServerAllocationPolicy"
	// maxPolicies is the allocator's limit for one namespace.
	maxPolicies = 1000
	maxProblems = 50
)

type resource = multiclusterv1.GameServerAllocationPolicy

// Input says what to read.
type Input struct {
	// Paths are files, directories, or "-" for Stdin.
	Paths     []string
	Stdin     io.Reader
	Recursive bool
	// Namespace is for policies that name none. With Strict, one that names another is an error.
	Namespace string
	Strict    bool
	// ClusterName is that of the cluster that the files are for, which a wave may name though no policy does.
	ClusterName string
	// Live, if set, returns a cluster's policies, against which waves are checked if the files have none.
	Live func(namespace string) []*resource
}

// Files is what was read.
type Files struct {
	Policies []*resource
	// Warnings tell of what was passed over, or is allowed but doubtful.
	Warnings []string

	input    Input
	rollouts []rolloutFile
	problems []error
	// places holds where each resource was first defined, and counts how many policies each namespace has.
	places  map[string]string
	counts  map[string]int
	sources map[*resource]object
}

// Read checks the files as the API server and the allocator would. Its errors give file and line.
func Read(input Input) (*Files, error) {
	f := &Files{input: input, places: map[string]string{}, counts: map[string]int{}, sources: map[*resource]object{}}
	var seen []string
	for _, given := range input.Paths {
		for _, path := range f.expand(given) {
			if !slices.Contains(seen, path) {
				seen = append(seen, path)
				f.readFile(path)
			}
		}
	}
	if len(f.problems) == 0 { // a policy that could not be read would make its cluster look unknown
		f.checkClusters()
		f.checkWaves()
	}
	if len(f.problems) > maxProblems {
		f.problems = append(f.problems[:maxProblems], errors.New("and more"))
	}
	if len(f.problems) == 0 && len(f.Policies)+len(f.rollouts) == 0 {
		none := "no " + policyKind + " is in " + strings.Join(input.Paths, ", ")
		return nil, errors.New(strings.Join(append([]string{none}, f.Warnings...), "\n"))
	}
	return f, errors.Join(f.problems...)
}

func (f *Files) warnf(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

func (f *Files) expand(given string) (paths []string) {
	if info, err := os.Stat(given); given == "-" || err != nil || !info.IsDir() {
		return []string{filepath.Clean(given)}
	}
	// The separator makes a link to a directory count as the directory.
	root := filepath.Clean(given) + string(filepath.Separator)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := strings.ToLower(entry.Name())
		switch hidden := strings.HasPrefix(name, "."); {
		case entry.IsDir() && (hidden || !f.input.Recursive):
			if !hidden {
				f.warnf("%s was not read; pass -R for subdirectories", path)
			}
			return fs.SkipDir
		case entry.IsDir(), hidden, strings.HasPrefix(name, "kustomization."):
		case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)):
			paths = append(paths, path)
		case strings.Contains(name, ".yaml.") || strings.Contains(name, ".yml."):
			f.warnf("%s was not read, since its name does not end in .yaml, .yml or .json", path)
		}
		return nil
	})
	if err != nil {
		f.problems = append(f.problems, err)
	}
	return paths
}

func (f *Files) readFile(path string) {
	text, err := textfile.ReadArgument(path, f.input.Stdin)
	if err != nil {
		f.problems = append(f.problems, err)
		return
	}
	if path == "-" {
		path = "standard input"
	}
	documents, err := yamlfile.Parse(text)
	if err != nil {
		object{file: path, problems: &f.problems}.report(err)
	}
	for _, document := range documents {
		f.readObject(path, document)
	}
}

// readObject reads a policy, a FleetRollout or a list of them, and passes over other kinds.
func (f *Files) readObject(file string, node *yaml.Node) {
	o := object{file: file, node: node, problems: &f.problems}
	kind, version := o.text("kind"), o.text("apiVersion")
	switch {
	case yamlfile.IsNull(node), len(f.problems) > maxProblems:
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			f.readObject(file, item)
		}
	case node.Kind != yaml.MappingNode:
		o.failAt("", "found %s where fields belong; write them as name: value, with a space after the colon", yamlfile.Describe(node))
	case kind == "List" || kind == policyKind+"List" || kind == rolloutKind+"List":
		for name, value := range yamlfile.Fields(node) {
			if name.Value == "items" {
				f.readObject(file, value)
			} else if known := []string{"apiVersion", "items", "kind", "metadata"}; !slices.Contains(known, name.Value) {
				o.unknown(name, "", known)
			}
		}
	case kind == policyKind && version == multiclusterv1.GroupVersion.String():
		f.readPolicy(o)
	case kind == rolloutKind && version == rolloutv1.GroupVersion.String():
		f.readRollout(o)
	case kind == "" || version == "":
		o.failAt("", "an object needs apiVersion and kind, spelled so; a policy's are %s and %s", multiclusterv1.GroupVersion, policyKind)
	case strings.EqualFold(kind, policyKind) || strings.HasPrefix(strings.ToLower(version), "multicluster.agones"):
		o.failAt("", "%q of %q is unknown; a policy is %s of %s", kind, version, policyKind, multiclusterv1.GroupVersion)
	case strings.EqualFold(strings.TrimSpace(kind), rolloutKind) || strings.HasPrefix(strings.ToLower(version), rolloutv1.GroupVersion.Group):
		o.failAt("", "%q of %q is unknown; a rollout is %s of %s", kind, version, rolloutKind, rolloutv1.GroupVersion)
	default:
		f.warnf("%s:%d: a %s is not a policy, and was passed over", file, node.Line, kind)
	}
}

// object is one resource in a file, and where its problems go.
type object struct {
	file     string
	node     *yaml.Node
	problems *[]error
}

func (o object) has(path string) bool {
	_, found := yamlfile.Find(o.node, path)
	return found
}

func (o object) text(path string) string {
	if node, found := yamlfile.Find(o.node, path); found {
		return node.Value
	}
	return ""
}

// line is a field's line or, if it was not given, that of the nearest one around it.
func (o object) line(path string) int {
	node, _ := yamlfile.Find(o.node, path)
	return node.Line
}

func (o object) failAt(path, format string, args ...any) { o.fail(o.line(path), path, format, args...) }

func (o object) fail(line int, path, format string, args ...any) {
	o.report(crdschema.Errorf(line, path, format, args...))
}

// report writes a mistake's place as file:line, which editors can follow.
func (o object) report(err error) {
	if mistake, ok := errors.AsType[*yamlfile.Error](err); ok {
		err = fmt.Errorf("%s:%d: %s", o.file, mistake.Line, mistake.Problem)
	}
	if len(*o.problems) <= maxProblems {
		*o.problems = append(*o.problems, err)
	}
}
