// Package plan checks policy files without a cluster, and shows where they would send traffic.
package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/textfile"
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
}

// Files is what was read.
type Files struct {
	Policies []*resource
	// Warnings tell of what was passed over, or is allowed but doubtful.
	Warnings []string

	input    Input
	problems []error
	// places holds where each policy was first defined, and counts how many each namespace has.
	places map[string]string
	counts map[string]int
}

// Read checks the files as the API server and the allocator would. Its errors give file and line.
func Read(input Input) (*Files, error) {
	f := &Files{input: input, places: map[string]string{}, counts: map[string]int{}}
	var seen []string
	for _, given := range input.Paths {
		for _, path := range f.expand(given) {
			if !slices.Contains(seen, path) {
				seen = append(seen, path)
				f.readFile(path)
			}
		}
	}
	if len(f.problems) > maxProblems {
		f.problems = append(f.problems[:maxProblems], errors.New("and more"))
	}
	if len(f.problems) == 0 && len(f.Policies) == 0 {
		return nil, errors.New(strings.Join(append([]string{"no " + policyKind + " is in " + strings.Join(input.Paths, ", ")}, f.Warnings...), "\n"))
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

var syntaxLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func (f *Files) readFile(path string) {
	text, err := textfile.ReadArgument(path, f.input.Stdin)
	if err != nil {
		f.problems = append(f.problems, err)
		return
	}
	if path == "-" {
		path = "standard input"
	}
	// Joining files leaves their byte-order marks at the starts of lines.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	if json.Valid(text) {
		text = jsonString.ReplaceAllFunc(text, requote)
	}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); len(f.problems) <= maxProblems; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			f.problems = append(f.problems, syntaxError(path, text, err))
			return
		}
		f.readObject(&decoder{file: path, problems: &f.problems}, document.Content[0], 0)
	}
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// requote rewrites a JSON string without the escapes that the YAML parser lacks: \/ and surrogate pairs.
func requote(quoted []byte) []byte {
	var text string
	_ = json.Unmarshal(quoted, &text) // the file is valid JSON
	return strconv.AppendQuote(nil, text)
}

// slips are what pasting leaves in a file. The parser notices them late, and does not name them.
var slips = []struct {
	pattern *regexp.Regexp
	cure    string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`), "a no-break space; type a plain one"},
	{regexp.MustCompile(`(?m)^[ \t]*(//|/\*)`), "a comment that JSON and YAML lack; remove it"},
	{regexp.MustCompile(`(?m)^ *\t+ *[\w-]`), "a tab; indent with spaces, not tabs"},
}

func syntaxError(path string, text []byte, err error) error {
	cause, line := err.Error(), "1"
	if match := syntaxLine.FindStringSubmatch(cause); match != nil {
		cause, line = cause[len(match[0]):], cmp.Or(match[1], line)
	}
	cure := "check the indentation, quotes and brackets around there"
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			cure = fmt.Sprintf("line %d has %s", 1+bytes.Count(text[:at[0]], []byte("\n")), slip.cure)
			break
		}
	}
	return fmt.Errorf("%s:%s: not YAML or JSON: %s; %s", path, line, cause, cure)
}

// readObject reads a policy or a list of them, and passes over other kinds.
func (f *Files) readObject(d *decoder, node *yaml.Node, depth int) {
	if node = d.resolve(node); node == nil {
		return
	}
	if depth > maxDepth {
		d.fail(node.Line, "", "lists are nested more than %d deep; flatten them", maxDepth)
		return
	}
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			f.readObject(d, item, depth+1)
		}
		return
	}
	before := len(f.problems)
	members := d.members(node, "")
	if len(f.problems) > before {
		return
	}
	kind, version := d.word(members, "kind"), d.word(members, "apiVersion")
	switch {
	case kind == "List" || kind == policyKind+"List":
		for _, m := range members {
			if m.name == "items" {
				f.readObject(d, m.value, depth+1)
			} else if known := []string{"apiVersion", "items", "kind", "metadata"}; !slices.Contains(known, m.name) {
				d.unknown(m, "", known)
			}
		}
	case kind == policyKind && version == multiclusterv1.GroupVersion.String():
		f.readPolicy(d, node)
	case kind == "" || version == "":
		d.fail(node.Line, "", "an object needs apiVersion and kind, spelled so; a policy's are %s and %s", multiclusterv1.GroupVersion, policyKind)
	case strings.EqualFold(kind, policyKind) || strings.HasPrefix(strings.ToLower(version), "multicluster.agones"):
		d.fail(node.Line, "", "%q of %q is unknown; a policy is %s of %s", kind, version, policyKind, multiclusterv1.GroupVersion)
	default:
		f.warnf("%s:%d: a %s is not a policy, and was passed over", d.file, node.Line, kind)
	}
}
