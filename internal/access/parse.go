package access

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/yamlfile"
)

const (
	maxRules = 1000
	maxRate  = 1_000_000
)

var namespacePattern = regexp.MustCompile(`^[a-z0-9*-]{1,63}$`)

// Parse reads the text of a rules file. Several YAML documents add up, in order.
func Parse(text []byte) (*Rules, error) {
	documents, err := yamlfile.Parse(text)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, errors.New(`the file is empty; to refuse everyone, write "rules: []"`)
	}
	parsed := &Rules{}
	for _, document := range documents {
		top, err := members(document, "rules")
		if err != nil {
			return nil, err
		}
		list := top["rules"]
		if list == nil || list.Kind != yaml.SequenceNode {
			return nil, errorAt(document, `rules must be a list; to refuse everyone, write "rules: []"`)
		}
		for _, node := range list.Content {
			if len(parsed.rules) == maxRules {
				return nil, errorAt(node, "more than %d rules; combine some, or use * in names", maxRules)
			}
			rule, err := parseRule(node)
			if err != nil {
				return nil, err
			}
			parsed.rules = append(parsed.rules, rule)
		}
	}
	return parsed, nil
}

func parseRule(node *yaml.Node) (*rule, error) {
	fields, err := members(node, "identities", "role", "namespaces", "targetNamespaces", "verbs", "rate", "burst")
	if err != nil {
		return nil, err
	}
	identities, identitiesErr := words(node, "identities", fields)
	namespaces, namespacesErr := namespaceWords(node, "namespaces", fields)
	verbWords, verbsErr := words(node, "verbs", fields)
	if err := errors.Join(identitiesErr, namespacesErr, verbsErr); err != nil {
		return nil, err
	}
	r := &rule{line: node.Line, firstIdentity: identities[0], everyNamespace: slices.Contains(namespaces, "*")}
	if targets := fields["targetNamespaces"]; targets != nil && targets.Kind == yaml.SequenceNode && len(targets.Content) == 0 {
		r.targets = Targets{}
	} else if targets != nil {
		if r.targets, err = namespaceWords(node, "targetNamespaces", fields); err != nil {
			return nil, err
		}
	}
	if r.identities, err = glob(identities); err != nil {
		return nil, errorAt(fields["identities"], "too many identities: %v", err)
	}
	if r.namespaces, err = glob(namespaces); err != nil {
		return nil, errorAt(fields["namespaces"], "too many namespaces: %v", err)
	}
	for _, word := range verbWords {
		if word == "*" {
			r.verbs = append(r.verbs, verbs...)
			r.makesRegions = r.makesRegions || !slices.Contains(identities, "*")
			continue
		}
		verb, err := oneOf(fields["verbs"], "verb", word, verbs)
		if err != nil {
			return nil, err
		}
		r.verbs = append(r.verbs, verb)
		r.makesRegions = r.makesRegions || verb == Peer
	}
	if role := fields["role"]; role != nil {
		if r.role, err = oneOf(role, "role", role.Value, []certs.Role{certs.Region, certs.Matchmaker}); err != nil {
			return nil, err
		}
	}
	return r, r.parseRate(fields["rate"], fields["burst"])
}

func (r *rule) parseRate(rate, burst *yaml.Node) (err error) {
	if rate != nil {
		r.rate, err = strconv.ParseFloat(strings.TrimSpace(rate.Value), 64)
		if valid := r.rate > 0 && r.rate <= maxRate; err != nil || !valid {
			return errorAt(rate, "rate must be a number of calls a second, above 0 and up to %d; for no limit, leave it out", maxRate)
		}
		r.burst = int(math.Ceil(r.rate))
	}
	if burst != nil {
		r.burst, err = strconv.Atoi(strings.TrimSpace(burst.Value))
		if rate == nil || err != nil || r.burst < 1 || r.burst > maxRate {
			return errorAt(burst, "burst must be a whole number from 1 to %d, beside a rate", maxRate)
		}
	}
	return nil
}

// members returns a mapping's values by their proper names.
func members(node *yaml.Node, names ...string) (map[string]*yaml.Node, error) {
	if node.Kind != yaml.MappingNode {
		return nil, errorAt(node, "expected the fields %s", strings.Join(names, ", "))
	}
	values := map[string]*yaml.Node{}
	for key, value := range yamlfile.Fields(node) {
		name, err := oneOf(key, "field", key.Value, names)
		if err != nil {
			return nil, err
		}
		if values[name] != nil {
			return nil, errorAt(key, "%s is given twice; keep one, or start a new rule with a dash", name)
		}
		values[name] = value
	}
	return values, nil
}

// words reads a required list of names. One name may stand for a list of one.
func words(rule *yaml.Node, name string, fields map[string]*yaml.Node) ([]string, error) {
	node := fields[name]
	if node == nil {
		return nil, errorAt(rule, `the rule has no %s; list some, or write ["*"] for all`, name)
	}
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode && len(node.Content) > 0 {
		items = node.Content
	} else if strings.Contains(node.Value, ",") {
		return nil, errorAt(node, "%s has a comma; list several as [a, b]", name)
	}
	var list []string
	for _, item := range items {
		word := strings.TrimSpace(item.Value)
		if word == "" || yamlfile.IsNull(item) {
			return nil, errorAt(item, `%s must be a list of names, or ["*"] for all`, name)
		}
		list = append(list, word)
	}
	return list, nil
}

func namespaceWords(rule *yaml.Node, name string, fields map[string]*yaml.Node) ([]string, error) {
	namespaces, err := words(rule, name, fields)
	for i := range namespaces {
		if namespaces[i] = strings.ToLower(namespaces[i]); !namespacePattern.MatchString(namespaces[i]) {
			return nil, errorAt(fields[name], "%s cannot be a namespace; list several as [a, b]", spelling.Quote(namespaces[i]))
		}
	}
	return namespaces, err
}

func oneOf[T ~string](node *yaml.Node, kind, given string, known []T) (T, error) {
	names := make([]string, len(known))
	for i, name := range known {
		names[i] = string(name)
	}
	if i := spelling.Find(given, names); i >= 0 {
		return known[i], nil
	}
	return "", errorAt(node, "unknown %s %s; %s", kind, spelling.Quote(given), spelling.Hint(given, names))
}

// glob matches any of the patterns, in which * stands for any text.
func glob(patterns []string) (*regexp.Regexp, error) {
	quoted := make([]string, len(patterns))
	for i, pattern := range patterns {
		quoted[i] = strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
	}
	return regexp.Compile("^(?s:" + strings.Join(quoted, "|") + ")$")
}

func errorAt(node *yaml.Node, format string, args ...any) error {
	return yamlfile.Errorf(node.Line, format, args...)
}
