package drain

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// Line writes the command for a shell. flags choose its contexts, and each begins with a space.
// It has no --force, which a person must decide on each time.
func (c Command) Line(flags string) string {
	verb, args := "drain", " -A"
	if c.Undrain {
		verb = "undrain"
	}
	if c.Namespace != "" {
		args = " -n " + c.Namespace
	}
	if c.Region {
		args = " --region" + args
	}
	if len(c.Policies) > 0 {
		args += " --policy " + display.Word(strings.Join(c.Policies, ","))
	}
	if c.Weight > 0 {
		args += " --weight " + strconv.FormatInt(c.Weight, 10)
	}
	if c.AllowJoins {
		args += " --allow-joins"
	}
	if strings.HasPrefix(c.Name, "-") {
		return "billet " + verb + args + flags + " -- " + display.Word(c.Name)
	}
	return "billet " + verb + " " + display.Word(c.Name) + args + flags
}

// Undo returns the commands that reverse a drain's edits, and leave drained what it found drained.
// finished says that the edits are all that it meant to make.
func (c Command) Undo(edits []Edit, finished bool) []Command {
	var drained, opened, closed []Edit
	exact := finished
	for _, e := range edits {
		switch {
		case e.From > 0:
			drained = append(drained, e)
		case e.Changes() && e.AllowJoins:
			opened = append(opened, e)
		case e.Changes():
			closed = append(closed, e)
		}
		// An undrain would also restore this policy, or clear its joins.
		if e.From == 0 && (formerWeight(e.resource) > 0 || e.AllowJoins) {
			exact = false
		}
	}
	undrain := Command{Target: c.Target, Namespace: c.Namespace, Undrain: true}
	undo := undrain.narrowTo(drained)
	if exact && len(drained) > 0 {
		undo = []Command{undrain}
	}
	return slices.Concat(undo, Command{Target: c.Target}.narrowTo(opened), Command{Target: c.Target, AllowJoins: true}.narrowTo(closed))
}

// narrowTo returns the command once for each namespace of the edits, naming their policies.
func (c Command) narrowTo(edits []Edit) (commands []Command) {
	policies := map[string][]string{}
	for _, e := range edits {
		policies[e.Namespace] = append(policies[e.Namespace], e.Policy)
	}
	for _, namespace := range slices.Sorted(maps.Keys(policies)) {
		c.Namespace, c.Policies = namespace, distinct(policies[namespace])
		commands = append(commands, c)
	}
	return commands
}

// Left is a policy that a command did not reach, though its author may have meant it.
type Left struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	Cluster   string `json:"cluster"`
	Region    string `json:"region"`
	Weight    int64  `json:"weight"`
}

// Leaves looks among every namespace's policies for those that lead to one of the edited clusters, or to a cluster or
// region of the command's name, and that the command would have changed. It returns them, and commands that change just them.
func (c Command) Leaves(all []*resource, edits []Edit) (left []Left, cover []Command) {
	rows := status.FromPolicies(all)
	edited := func(row status.Row) bool {
		return slices.ContainsFunc(edits, func(e Edit) bool { return is(row)(e.resource) })
	}
	clusters := status.Clusters(slices.DeleteFunc(slices.Clone(rows), func(row status.Row) bool { return !edited(row) }))
	var open []*resource
	for _, row := range rows {
		p := all[slices.IndexFunc(all, is(row))]
		related := slices.Contains(clusters, row.Cluster) || strings.EqualFold(row.Cluster, c.Name) || strings.EqualFold(row.Region, c.Name)
		if related && !edited(row) && c.wouldChange(p) {
			left, open = append(left, Left{row.Namespace, row.Policy, row.Cluster, row.Region, row.Weight}), append(open, p)
		}
	}
	if len(left) == 0 {
		return nil, nil
	}
	for _, wider := range []Command{c.widen(c.Region, c.Namespace), c.widen(true, c.Namespace), c.widen(c.Region, ""), c.widen(true, "")} {
		if wider.changesJust(open, all, edits) {
			return left, []Command{wider}
		}
	}
	for _, l := range left {
		one := c.widen(false, l.Namespace)
		one.Name, one.Policies = l.Cluster, []string{l.Policy}
		cover = append(cover, one)
	}
	return left, cover
}

func (c Command) widen(region bool, namespace string) Command {
	return Command{Target: Target{Name: c.Name, Region: region}, Namespace: namespace, Undrain: c.Undrain, AllowJoins: c.AllowJoins}
}

func (c Command) wouldChange(p *resource) bool {
	if c.Undrain {
		return p.Spec.Weight == 0 && formerWeight(p) > 0
	}
	return p.Spec.Weight > 0
}

// changesJust reports whether the command, once the edits are made, would change these policies and no others.
func (c Command) changesJust(these, all []*resource, edits []Edit) bool {
	inScope := slices.DeleteFunc(slices.Clone(all), func(p *resource) bool { return c.Namespace != "" && p.Namespace != c.Namespace })
	named, _ := c.find(inScope) // it then changes none
	named = slices.DeleteFunc(named, func(p *resource) bool {
		if slices.ContainsFunc(edits, func(e Edit) bool { return e.Namespace == p.Namespace && e.Policy == p.Name }) {
			return true
		}
		return !c.wouldChange(p) && !c.decideOne(p).Changes()
	})
	return slices.Equal(named, these)
}
