package simulate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/textfile"
	"github.com/billet-project/billet/internal/yamlfile"
)

const (
	autoscalerKind = "FleetAutoscaler"
	maxAutoscalers = 256
)

// An API server writes these fields, and they decide nothing.
var ignored = []string{"status", "metadata.managedFields", "metadata.creationTimestamp", "metadata.deletionTimestamp"}

// Autoscaler is a checked policy, and what the report calls it.
type Autoscaler struct {
	Name   string
	Policy *autoscalingv1.Policy

	file string
	line int
}

// ReadAutoscalers reads files, or stdin for "-". It passes over other kinds, and refuses what the API server or the controller would.
func ReadAutoscalers(paths []string, stdin io.Reader) ([]Autoscaler, error) {
	var all []Autoscaler
	seen := map[string]bool{}
	for _, path := range paths {
		if path = filepath.Clean(path); seen[path] {
			continue
		}
		seen[path] = true
		if info, err := os.Stat(path); path != "-" && err == nil && info.IsDir() {
			return nil, fmt.Errorf("%s is a directory; name its files, as in -f %s", path, filepath.Join(path, "*.yaml"))
		}
		text, err := textfile.ReadArgument(path, stdin)
		if err != nil {
			return nil, err
		}
		documents, err := yamlfile.Parse(text)
		if err == nil {
			all, err = appendAutoscalers(all, fileName(path), documents...)
		}
		if mistake, ok := errors.AsType[*yamlfile.Error](err); ok {
			return nil, fmt.Errorf("%s:%d: %s", fileName(path), mistake.Line, mistake.Problem)
		} else if err != nil {
			return nil, err
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("no %s is in %s; give a file that has one", autoscalerKind, strings.Join(paths, ", "))
	}
	tellApart(all)
	return all, nil
}

func fileName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

func appendAutoscalers(all []Autoscaler, file string, nodes ...*yaml.Node) (_ []Autoscaler, err error) {
	for _, node := range nodes {
		kind, version, ours := textAt(node, "kind"), textAt(node, "apiVersion"), autoscalingv1.GroupVersion.String()
		switch {
		case yamlfile.IsNull(node):
		case node.Kind == yaml.SequenceNode:
			all, err = appendAutoscalers(all, file, node.Content...)
		case kind == "" || version == "":
			err = failAt(node, "", "an object needs apiVersion and kind, spelled so; an autoscaler's are %s and %s", ours, autoscalerKind)
		case kind == "List" || kind == autoscalerKind+"List":
			for name, value := range yamlfile.Fields(node) {
				if known := []string{"apiVersion", "items", "kind", "metadata"}; !slices.Contains(known, name.Value) {
					return nil, crdschema.UnknownField(name, "", known)
				} else if name.Value == "items" && err == nil {
					all, err = appendAutoscalers(all, file, value)
				}
			}
		case kind == autoscalerKind && version == ours:
			if len(all) == maxAutoscalers {
				return nil, failAt(node, "", "more than %d autoscalers are given; compare fewer at once", maxAutoscalers)
			}
			all = append(all, Autoscaler{Name: textAt(node, "metadata.name"), file: file, line: node.Line})
			all[len(all)-1].Policy, err = decode(node)
		case strings.EqualFold(kind, autoscalerKind) || strings.HasPrefix(strings.ToLower(version), "autoscaling.agones"):
			err = failAt(node, "", "%s of %s is unknown; an autoscaler is %s of %s",
				spelling.Quote(kind), spelling.Quote(version), autoscalerKind, ours)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func decode(node *yaml.Node) (*autoscalingv1.Policy, error) {
	body, err := yamlfile.ToJSON(node, ignored...)
	if err != nil {
		return nil, err
	}
	if err := crdschema.Check(node, autoscalerSchema()); err != nil {
		return nil, err
	}
	var autoscaler autoscalingv1.FleetAutoscaler
	unknown, err := kjson.UnmarshalStrict(body.Text, &autoscaler, kjson.DisallowUnknownFields)
	if err != nil {
		return nil, body.Explain(err)
	}
	if len(unknown) > 0 { // in metadata, which the schema leaves open
		return nil, failAt(node, "metadata", "%v; correct it or remove it", unknown[0])
	}
	if autoscaler.Name == "" {
		return nil, failAt(node, "metadata.name", "is required; add it")
	}
	return &autoscaler.Spec.Policy, checkPolicy(node, &autoscaler.Spec.Policy)
}

// tellApart adds the file, and then the line, to names that repeat. Variants of one autoscaler usually share its name.
func tellApart(all []Autoscaler) {
	named, inFile := map[string]int{}, map[[2]string]int{}
	for _, a := range all {
		named[a.Name]++
		inFile[[2]string{a.Name, a.file}]++
	}
	for i, a := range all {
		if inFile[[2]string{a.Name, a.file}] > 1 {
			all[i].Name = fmt.Sprintf("%s (%s:%d)", a.Name, a.file, a.line)
		} else if named[a.Name] > 1 {
			all[i].Name = fmt.Sprintf("%s (%s)", a.Name, a.file)
		}
	}
}

func textAt(object *yaml.Node, path string) string {
	if node, found := yamlfile.Find(object, path); found {
		return node.Value
	}
	return ""
}

// failAt gives the line of a field or, if that was left out, of the nearest one around it.
func failAt(object *yaml.Node, path, format string, args ...any) error {
	node, _ := yamlfile.Find(object, path)
	return crdschema.Errorf(node.Line, path, format, args...)
}
